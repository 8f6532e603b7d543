"""Large files that are made once and mapped into memory, so that a node's processes share them.

A file is named by the digest of its bytes, and only once it is whole. A process holds a shared lock
on each file that it uses or writes, and no locked file is ever removed.
"""

import fcntl
import hashlib
import itertools
import json
import mmap
import os
import shutil
import sys
import tempfile
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from sweeper.errors import InputError
from sweeper.record.locations import users_cache
from sweeper.runtime import heartbeat

_KEPT_S = 30 * 24 * 3600
_SILENT_WAIT_S = 3
_SHARE_OF_DISK = 0.1
"""The most that files which nobody is using may take."""


def data_folder(folder: Path | str | None = None) -> Path:
    """The folder given, else SWEEPER_DATA, else one in the user's cache."""
    return Path(folder or os.environ.get("SWEEPER_DATA") or users_cache()).expanduser()


def cache_folder() -> Path:
    """Below the data folder, unless that is read-only, as a shared one may be."""
    scratch = Path(tempfile.gettempdir(), f"sweeper-{os.getuid()}")
    for folder in (each / "decoded" for each in (data_folder(), users_cache(), scratch)):
        with suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if folder.stat().st_uid == os.getuid() and os.access(folder, os.W_OK):
                return folder.absolute()
    raise InputError(f"Can't write to {data_folder()}. Set SWEEPER_DATA to another folder.")


class CachedFile:
    """It is pickled as its name. In another process, `obtain` finds or fetches the bytes."""

    def __init__(self, origin: Path, size: int) -> None:
        """`origin` is its path on the node that made it."""
        self.origin, self.size = origin, size
        self._map: mmap.mmap | None = None
        _known.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return CachedFile, (self.origin, self.size)

    @property
    def content(self) -> mmap.mmap:
        if not self.is_here():
            raise InputError(f"{self.origin} was removed while in use. Run the sweep again.")
        assert self._map
        return self._map

    def is_here(self) -> bool:
        """From the first time that it is, it stays mapped and locked."""
        if self._map is None:
            path = cache_folder() / self.origin.name
            with _locked("folder"), suppress(FileNotFoundError), path.open("rb") as file:
                if os.fstat(file.fileno()).st_size == self.size:
                    _mark_in_use(file.fileno())
                    self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                    path.touch()
        return self._map is not None


_known: weakref.WeakSet[CachedFile] = weakref.WeakSet()


class Writer:
    """A file that is being made. Unless it is finished, nothing is left of it."""

    def __init__(self, expected_size: int = 0) -> None:
        self._folder, self._digest, self.size = cache_folder(), hashlib.sha256(), 0
        self._discard: Callable[[], Any] = lambda: None
        with self._explaining(), _locked("folder"):
            _make_room(self._folder, expected_size)
            self._file, self._path = tempfile.mkstemp(".partial", dir=self._folder)
            self._discard = weakref.finalize(self, _remove, self._file, self._path)
            _mark_in_use(self._file)

    def write(self, content: Any) -> None:
        rest = memoryview(content).cast("B")
        self._digest.update(rest)
        self.size += len(rest)
        with self._explaining():
            while rest:
                rest = rest[os.write(self._file, rest) :]

    def read(self, start: int, size: int) -> bytes:
        return os.pread(self._file, size, start)

    def finish(self) -> CachedFile:
        cached = CachedFile(self._folder / self._digest.hexdigest(), self.size)
        with self._explaining():
            if not cached.is_here():
                os.fsync(self._file)
                Path(self._path).replace(cached.origin)
                cached.is_here()
        self._discard()
        return cached

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._discard()
            raise InputError(
                f"Can't keep decoded data in {self._folder}: {error.strerror or error}. Make "
                "room, set SWEEPER_DATA to a larger disk, or give the set a smaller `size`."
            ) from None


def _remove(file: int, path: str) -> None:
    Path(path).unlink(missing_ok=True)
    os.close(file)


def _mark_in_use(file: int) -> None:
    with suppress(OSError):  # Where there are no locks, `_make_room` finds nothing to remove.
        fcntl.flock(file, fcntl.LOCK_SH)


def obtain(fetch: Callable[[CachedFile], Iterable[bytes]]) -> None:
    """Of the files that this process has been told of, one worker fetches each for its node."""
    for cached in [each for each in _known if not each.is_here()]:
        with _locked(cached.origin.name):
            if not cached.is_here():
                writer = Writer(cached.size)
                for piece in fetch(cached):
                    writer.write(piece)
                copy = writer.finish()
                if copy.origin.name != cached.origin.name or not cached.is_here():
                    raise InputError(f"{cached.origin} is damaged. Delete it, and run again.")


@contextmanager
def notes(key: str) -> Iterator[dict[str, Any]]:
    """What was noted under a key, to read or to fill. A second process waits for the first."""
    with _locked(key):
        path, found = cache_folder() / f"{key}.json", {}
        with suppress(OSError, ValueError):
            found = json.loads(path.read_bytes())
        yield found
        with suppress(OSError):  # Notes that are lost or cut short are made again.
            path.write_text(json.dumps(found))


@contextmanager
def _locked(name: str) -> Iterator[None]:
    lock = FileLock(cache_folder() / f"{name}.lock")
    for seconds in itertools.count():
        with suppress(Timeout):
            lock.acquire(timeout=1)
            break
        if seconds == _SILENT_WAIT_S:
            print("Waiting for another sweep that is decoding the same data.", file=sys.stderr)
        heartbeat.beat("waiting for the data")
    try:
        yield
    finally:
        lock.release()


def _make_room(folder: Path, needed: int) -> None:
    """Removes what killed processes left and, from the longest unused, what is old or too much."""
    files = []
    for path in folder.iterdir():
        with suppress(OSError), path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            files.append((path.stat(), path))
    disk, idle = shutil.disk_usage(folder), sum(stat.st_size for stat, _ in files)
    if needed > disk.free + idle:
        raise OSError(f"they need {needed / 2**30:,.1f} GiB, and {disk.free / 2**30:,.1f} is free")
    allowed = min(_SHARE_OF_DISK * disk.total, disk.free + idle - needed)
    files.sort(key=lambda each: (each[1].suffix != ".partial", each[0].st_mtime))
    for stat, path in files:
        is_old = time.time() - stat.st_mtime > _KEPT_S
        if path.suffix == ".partial" or is_old or (idle > allowed and stat.st_size):
            path.unlink(missing_ok=True)
            idle -= stat.st_size
