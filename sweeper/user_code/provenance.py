"""The user's code as it stands: its source, what each reference runs, and where it came from."""

import functools
import os
import platform
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from sweeper.errors import InputError
from sweeper.user_code.importing import SESSION, import_reference, search_current_folder
from sweeper.user_code.reach import LocalModule, Reach
from sweeper.user_code.session_code import SESSION_FILE, SessionWalk
from sweeper.user_code.staleness import is_stale, reload_all

SUBMITTED_COMMIT = "SWEEPER_SUBMITTED_COMMIT"
"""Set for a job on a cluster, whose files have left their repository."""


class PresentCode:
    def __init__(self, references: Iterable[str]) -> None:
        """Imports them first, since a file may tell Python where to look for others."""
        self.definitions: dict[str, dict[str, str]] = {}
        """By reference, as `Reach` gives them."""
        self.imports: dict[str, list[str]] = {}
        self.modules: dict[str, LocalModule] = {}
        self._libraries: set[str] = set()
        self._texts: dict[str, str] = {}
        search_current_folder()
        for reference in sorted(references):
            target, reach = None, Reach()
            with suppress(InputError):  # What it lacks then shows among its definitions.
                target = import_reference(reference)
            module, _, name = reference.partition(":")
            if module != SESSION:
                reach.add((*module.split("."), *name.split(".")))
            elif target is not None:
                walk = SessionWalk(reach)
                walk.add(name, target)
                self._texts |= walk.texts
            self.definitions[reference] = dict(sorted(reach.definitions.items()))
            self.imports[reference] = sorted(m.file for m in reach.modules.values() if m.path)
            self.modules |= reach.modules
            self._libraries |= reach.libraries
        self.stale = [module.file for module in self.modules.values() if is_stale(module)]
        """The files that this process imported before they were edited."""

    @functools.cached_property
    def files(self) -> dict[str, bytes]:
        """All that is kept: the modules, the session's definitions, and the packages' versions."""
        listed = "".join(f"{name}=={version}\n" for name, version in sorted(_installed().items()))
        texts = {
            SESSION_FILE: "\n\n".join(self._texts.values()),
            "requirements.txt": f"# Python {platform.python_version()}\n{listed}",
        }
        files = {module.file: module.source for module in self.modules.values() if module.path}
        files |= {file: text.encode() for file, text in texts.items() if text}
        return dict(sorted(files.items()))

    def packages(self) -> dict[str, str]:
        """The versions of those that the code itself imports."""
        installed = sorted(_installed().items())
        return {k: v for k, v in installed if k.lower().replace("-", "_") in self._libraries}

    def commit(self) -> str:
        """Of the repository that holds the code, with `-dirty` if the code differs from it."""
        if SUBMITTED_COMMIT in os.environ:
            return os.environ[SUBMITTED_COMMIT]
        paths = [module.path for module in self.modules.values() if module.path]
        folder = paths[-1].parent if paths else Path.cwd()
        with suppress(OSError, subprocess.CalledProcessError):
            root, commit = _git(folder, "rev-parse", "--show-toplevel", "HEAD").splitlines()
            inside = [str(path) for path in map(Path.resolve, paths) if path.is_relative_to(root)]
            return commit + "-dirty" * bool(_git(folder, "status", "--short", "--", *inside))
        return ""


def import_afresh(references: set[str]) -> None:
    """Make this process hold what the files hold, as the workers will."""
    if stale := PresentCode(filter(lambda name: name.startswith(f"{SESSION}:"), references)).stale:
        raise InputError(
            f"{stale[0]} was edited after this session imported it, and what the session defines "
            "still uses the old one. Restart Python, or reload it and define those things again."
        )
    code = PresentCode(references)
    if code.stale:
        reload_all(code.modules.values())


def _git(folder: Path, *arguments: str) -> str:
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)


@functools.cache
def _installed() -> dict[str, str]:
    found = (each.metadata for each in reversed(list(metadata.distributions())))
    return {each["Name"]: each["Version"] for each in found if "Name" in each}
