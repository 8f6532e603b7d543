"""A trial's own folder, which travels as an archive since nodes may share no file system."""

import io
import os
import tarfile
import time
from contextlib import suppress
from pathlib import Path

MOST_BYTES = 256 * 2**20
_MOST_FILES = 10_000
_REST_S, _PATIENCE_S = 0.5, 10
_SPACING = 10
"""Saving takes at most about one part in this many of a trial's time."""

_Listing = dict[Path, tuple[int, int]]


class Folder:
    def __init__(self, path: Path, archive: bytes | None) -> None:
        self.path, self.notice = path, ""
        path.mkdir()
        if archive:
            _unpack(archive, path)
        self._saved = self._listing()
        self._next_save = self._clean_at = time.monotonic()

    def checkpoint(self, is_paused: bool) -> bytes | None:
        """The archive, if something has changed and this is a good moment.

        Unless the program `is_paused`, it may be halfway through a file, so the folder must first
        have been at rest. One that never rests is taken as it is, as a crash would leave it.
        """
        now = time.monotonic()
        if now < self._next_save:
            return None
        if (listing := self._listing()) == self._saved:
            self._clean_at = now
            return None
        newest = max((written for _, written in listing.values()), default=0) / 1e9
        if not (is_paused or time.time() - newest > _REST_S or now - self._clean_at > _PATIENCE_S):
            return None
        self._saved, archive = listing, self.archive()
        self._next_save = self._clean_at = now + _SPACING * (time.monotonic() - now)
        return archive

    def archive(self) -> bytes | None:
        listing = self._listing()
        if len(listing) > _MOST_FILES or sum(size for size, _ in listing.values()) > MOST_BYTES:
            self.notice = (
                f"Its folder holds more than {MOST_BYTES // 2**20} MiB or {_MOST_FILES:,} files, "
                "so it is not saved. Keep only the latest checkpoint there."
            )
            return None
        if not listing:
            return None
        content = io.BytesIO()
        try:
            with tarfile.open(fileobj=content, mode="w", dereference=True) as files:
                for path in listing:
                    files.add(path, path.relative_to(self.path))
        except OSError:  # The program has just removed or shortened a file.
            self._saved = {}
            return None
        return content.getvalue()

    def _listing(self) -> _Listing:
        """Each file's size and time of writing."""
        listing = {}
        for folder, _, names in os.walk(self.path):
            for path in filter(Path.is_file, (Path(folder, name) for name in names)):
                with suppress(OSError):
                    status = path.stat()
                    listing[path] = status.st_size, status.st_mtime_ns
        return listing


def _unpack(archive: bytes, folder: Path) -> None:
    """Plain files alone, with their times, by which programs find their latest checkpoint."""
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        for member in files:
            path = folder / member.name
            if member.isfile() and path.resolve().is_relative_to(folder.resolve()):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(files.extractfile(member).read())  # type: ignore[union-attr]
                path.chmod(member.mode & 0o755)
                os.utime(path, (member.mtime, member.mtime))
