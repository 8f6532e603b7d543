"""The user's files that travel with a job: code, and other files with relative paths."""

import os
import pickle
import shutil
import textwrap
from pathlib import Path
from typing import Any

from sweeper.cluster.request import OBJECTS_FILE
from sweeper.errors import InputError
from sweeper.spec.resolve import resolve, trainers_in
from sweeper.user_code.packaging import CodePackage
from sweeper.user_code.provenance import PresentCode, import_afresh
from sweeper.user_code.references import references_in, user_modules
from sweeper.user_code.tracebacks import is_users_file

MAX_BYTES = 95 * 2**20
"""Ray's dashboard takes no upload over 100 MiB."""
_LEFT_BEHIND = ("__pycache__", ".*")


def gather(spec: dict[str, Any]) -> dict[Path, Path | bytes]:
    """Each file's source or contents, by its place in the job's folder. Validates the spec too."""
    import_afresh(references_in(spec))
    paths = {
        path: key for each in trainers_in(spec) for path, key in each.local_paths(spec).items()
    }
    travelling = _travelling(paths)
    # The rest of the spec may depend on files that only the head can read.
    data = spec["data"] if isinstance(spec.get("data"), dict) else {}
    is_all_here = len(travelling) == len(paths) and not references_in(data.get("train"), "train")
    if is_all_here or not isinstance(spec.get("arms"), dict):
        resolve(spec)
    return files_of(references_in(spec), paths)


def files_of(references: set[str], paths: dict[Path, str]) -> dict[Path, Path | bytes]:
    """For this code and these paths, each of which comes with the key that names it."""
    code = CodePackage.of(references)
    roots = {Path(module.name): module for module in user_modules(code.modules)}
    for module in PresentCode(references).modules.values():
        # Such as one that is only imported inside a function.
        if module.path and is_users_file(str(module.path)):
            roots[Path(module.file)] = module.path
    roots |= {path: path for path in _travelling(paths)}
    files = {
        place / file.relative_to(root): file
        for place, root in roots.items()
        for file in _files_under(root)
    }
    pickled = {Path(OBJECTS_FILE): pickle.dumps(code)} if code.objects else {}
    size = sum(file.stat().st_size for file in files.values()) + sum(map(len, pickled.values()))
    if size > MAX_BYTES:
        names = textwrap.shorten(", ".join(map(str, [*roots, *code.objects])), 300)
        raise InputError(
            f"{names}: {size / 2**20:,.0f} MiB is more than the "
            f"{MAX_BYTES // 2**20} MiB that can travel with a job. Copy large files to the head "
            "node and name them by an absolute path, and install large packages on the nodes."
        )
    return {**files, **pickled}


def pack(files: dict[Path, Path | bytes], folder: Path) -> None:
    for place, source in files.items():
        (folder / place).parent.mkdir(parents=True, exist_ok=True)
        try:
            if isinstance(source, bytes):
                (folder / place).write_bytes(source)
            else:
                shutil.copy(source, folder / place)  # with its mode, since it may be a program
        except OSError as error:
            raise InputError(f"Can't send {place} with the job: {error.strerror}.") from None


def _travelling(paths: dict[Path, str]) -> list[Path]:
    relative = [path for path in paths if not path.is_absolute()]
    for path in relative:
        if ".." in path.parts or not path.exists():
            raise InputError(
                f"{paths[path]}: {path} is not in {Path.cwd()}. A relative path there travels "
                "with the job; an absolute one is read on the head node."
            )
    return relative


def _files_under(root: Path) -> list[Path]:
    """Hidden files stay behind, as they hold secrets and whole repositories."""
    ignored = shutil.ignore_patterns(*_LEFT_BEHIND)
    found = [root]
    for folder, folders, names in os.walk(root, followlinks=True):
        folders[:] = set(folders) - ignored(folder, folders)
        found += [Path(folder, name) for name in set(names) - ignored(folder, names)]
    return [path for path in found if path.is_file()]
