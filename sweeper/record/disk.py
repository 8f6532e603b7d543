"""Measuring a workspace's files, and removing them so that a kill leaves no half of a folder."""

import os
import shutil
import stat
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from sweeper.record.journal import sync_folder


def size_of(paths: Iterable[Path]) -> int:
    """The bytes of these files and folders. A file that has several names counts once."""
    files = (status for path in paths for status in _files_in(path))
    return sum({(each.st_dev, each.st_ino): each.st_size for each in files}.values())


def _files_in(path: Path) -> Iterator[os.stat_result]:
    """Symbolic links are not followed."""
    with suppress(OSError):  # a running sweep's files come and go
        status = path.lstat()
        if stat.S_ISREG(status.st_mode):
            yield status
        elif stat.S_ISDIR(status.st_mode):
            for child in path.iterdir():
                yield from _files_in(child)


def trash_of(home: Path) -> Path:
    """Among the sweeps, and so on their file system. No sweep can have its name."""
    return home / "sweeps" / ".trash"


def discard(path: Path, home: Path) -> None:
    """In one step. It takes up room until the trash is emptied."""
    if os.path.lexists(path):
        trash_of(home).mkdir(exist_ok=True)
        path.rename(trash_of(home) / f"{path.name} {uuid.uuid4().hex}")
        sync_folder(path.parent)


def is_in_trash(name: str, home: Path) -> bool:
    return any(trash_of(home).glob(f"{name} *"))


def empty_trash(home: Path) -> None:
    shutil.rmtree(trash_of(home), ignore_errors=True)
