"""The user's code as it stands: its source, what each reference runs, and where it came from."""

import functools
import importlib.util
import marshal
import os
import platform
import subprocess
import sys
import types
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import metadata
from importlib.machinery import ModuleSpec
from pathlib import Path

import psutil

from sweeper.errors import InputError
from sweeper.user_code import scripts
from sweeper.user_code.importing import (
    SESSION,
    import_reference,
    run_contained,
    search_current_folder,
)
from sweeper.user_code.reach import CONTENTS, LocalModule, Reach
from sweeper.user_code.session_code import SESSION_FILE, SessionWalk, codes_in, instructions
from sweeper.user_code.syntax import ParsedFile

SUBMITTED_COMMIT = "SWEEPER_SUBMITTED_COMMIT"
"""Set for a job on a cluster, whose files have left their repository."""
_SEEN: dict[str, tuple[ModuleSpec | None, ParsedFile | None]] = {}
"""Each module's spec, which a reload replaces, and its file at that time, if that is known."""
_CLOCK_ERROR_S = 2
_CACHE_HEADER = 16


class PresentCode:
    def __init__(self, references: Iterable[str]) -> None:
        """Imports them first, since a file may tell Python where to look for others."""
        self.definitions: dict[str, dict[str, str]] = {}
        """By reference, as `Reach` gives them."""
        self.imports: dict[str, list[str]] = {}
        self.modules: dict[str, LocalModule] = {}
        self._libraries: set[str] = set()
        self._texts: dict[str, str] = {}
        self._scripts: dict[str, bytes] = {}
        search_current_folder()
        for reference in sorted(references):
            if scripts.is_script(reference):
                self._add_script(reference)
                continue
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
        self.stale = [module.file for module in self.modules.values() if _is_stale(module)]
        """The files that this process imported before they were edited."""

    def _add_script(self, reference: str) -> None:
        """A script may be in any language, so each of its files counts whole."""
        files = scripts.files_of(reference)
        self.definitions[reference] = {f"{f}:{CONTENTS}": scripts.digest(files[f]) for f in files}
        self.imports[reference] = sorted(files)
        self._scripts |= files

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
        return dict(sorted((files | self._scripts).items()))

    def packages(self) -> dict[str, str]:
        """The versions of those that the code itself imports."""
        installed = sorted(_installed().items())
        as_imported = {name: name.lower().replace("-", "_") for name, _ in installed}
        # Such as sklearn. Finding their packages is slow, so it is done only for these.
        others = self._libraries - {*as_imported.values(), *sys.stdlib_module_names, "sweeper"}
        renamed = {name for library in others for name in _providers().get(library, ())}
        return {k: v for k, v in installed if as_imported[k] in self._libraries or k in renamed}

    def commit(self) -> str:
        """Of the repository that holds the code, with `-dirty` if the code differs from it."""
        if SUBMITTED_COMMIT in os.environ:
            return os.environ[SUBMITTED_COMMIT]
        paths = [module.path for module in self.modules.values() if module.path]
        folder = paths[-1].parent if paths else Path.cwd()
        paths += [scripts.path_of(file, Path.cwd()) for file in self._scripts]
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
        _reload_all(code.modules.values())


def _is_stale(module: LocalModule) -> bool:
    """Whether its file was edited after this process imported it, as happens in a notebook."""
    live = sys.modules.get(module.name)
    if live is None or module.path is None:
        return False
    spec, parsed = _SEEN.get(module.name, (None, None))
    if spec is not live.__spec__:
        is_older = module.path.stat().st_mtime < psutil.Process().create_time() - _CLOCK_ERROR_S
        parsed = module.parsed if is_older or _has_same_code(live, module) else None
        _SEEN[module.name] = live.__spec__, parsed
    return not (parsed and parsed.is_like(module.parsed))


def _reload_all(modules: Iterable[LocalModule]) -> None:
    """All, since each may hold what it imported from another."""
    for module in modules:
        if module.path and (live := sys.modules.get(module.name)):
            # Python takes its cache for good if the file has the same size and the same second.
            Path(importlib.util.cache_from_source(str(module.path))).unlink(missing_ok=True)
            run_contained(module.file, module.name, importlib.reload, live)
            _SEEN[module.name] = live.__spec__, module.parsed


def _has_same_code(live: types.ModuleType, module: LocalModule) -> bool:
    """All that can be known of a module that the user imported before Sweeper saw its file."""
    try:
        compiled = compile(module.source, str(module.path), "exec", dont_inherit=True)
    except SyntaxError:
        return False
    # Python's cache tells of an edit to a constant or a default too, which no function shows.
    with suppress(OSError, EOFError, ValueError):
        cache = Path(importlib.util.cache_from_source(str(module.path))).read_bytes()
        imported = compiled if sys.dont_write_bytecode else marshal.loads(cache[_CACHE_HEADER:])
        if imported != compiled and _doings([imported]) != _doings([compiled]):
            return False
    written = set(codes_in(compiled))
    codes = (each.__code__ for each in _functions(live))
    moved = [code for code in codes if code.co_filename == live.__file__ and code not in written]
    return not moved or _doings(moved) <= _doings(written)


def _doings(codes: Iterable[types.CodeType]) -> set[str]:
    return {repr(instructions(code)) for code in codes}


def _functions(live: types.ModuleType) -> Iterator[types.FunctionType]:
    for value in list(vars(live).values()):
        members = vars(value).values() if isinstance(value, type) else [value]
        yield from (each for each in members if isinstance(each, types.FunctionType))


def _git(folder: Path, *arguments: str) -> str:
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)


_providers = functools.cache(metadata.packages_distributions)


@functools.cache
def _installed() -> dict[str, str]:
    found = (each.metadata for each in reversed(list(metadata.distributions())))
    return {each["Name"]: each["Version"] for each in found if "Name" in each}
