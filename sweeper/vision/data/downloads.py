"""Finding published files in the data folder, and downloading them into it."""

import gzip
import hashlib
import os
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

from filelock import FileLock

from sweeper.errors import InputError
from sweeper.runtime.cache import data_folder as data_folder

_TIMEOUT_SECONDS = 20
_READ_ERRORS = (OSError, EOFError, ValueError, zlib.error, zipfile.BadZipFile, tarfile.TarError)


@dataclass(frozen=True)
class File:
    name: str
    md5: str | None = None
    """Without a published checksum a file is never downloaded."""
    other_names: tuple[str, ...] = ()
    """What it is called once unpacked."""


@dataclass(frozen=True)
class Published:
    """The files of a public data set. Downloads go to the sub-folder `name` of the data folder."""

    name: str
    url: str
    files: Mapping[str, File] = field(repr=False)
    other_folders: tuple[str, ...] = ()
    has_own_file_names: bool = True
    """False where files lying loose in the data folder would more likely be another set's."""

    def find(self, key: str, folder: Path) -> Path | None:
        places = [folder / place for place in (self.name, *self.other_folders)]
        if self.has_own_file_names or folder.name in (self.name, *self.other_folders):
            places.append(folder)
        file = self.files[key]
        paths = (place / name for place in places for name in (file.name, *file.other_names))
        return next((path for path in paths if path.is_file()), None)

    def is_ready(self, folder: Path) -> bool:
        return all(self.find(key, folder) for key in self.files)

    def get(self, key: str, folder: Path) -> Path:
        """Where the file is, after downloading it if need be."""
        return self.find(key, folder) or self._download(self.files[key], folder)

    def check_obtainable(self, folder: Path) -> None:
        """Raise if a file is missing and would not be downloaded."""
        for key, file in self.files.items():
            if not self.find(key, folder):
                self._checksum(file, folder)

    def _checksum(self, file: File, folder: Path) -> str:
        """Of a file that may be downloaded."""
        if file.md5 is None:
            raise self._missing(file, folder, "has no published checksum to download it by")
        if os.environ.get("SWEEPER_MIRROR") == "off":
            raise self._missing(file, folder, "SWEEPER_MIRROR=off forbids downloading it")
        return file.md5

    def _download(self, file: File, folder: Path) -> Path:
        md5, mirror = self._checksum(file, folder), os.environ.get("SWEEPER_MIRROR")
        url = f"{mirror.rstrip('/')}/{self.name}/{file.name}" if mirror else self.url + file.name
        target = folder / self.name / file.name
        try:
            _download(url, target, md5)
        except EOFError:
            raise InputError(
                f"{self.name}: the download of {url} was cut short, and nothing of it was kept. "
                "Run the command again."
            ) from None
        except (OSError, ValueError) as error:
            raise self._missing(file, folder, f"downloading {url} failed ({error})") from None
        return target

    def _missing(self, file: File, folder: Path, reason: str) -> InputError:
        names = ", ".join(file.name for file in self.files.values())
        return InputError(
            f"{self.name}: {file.name} is not in {folder}, and {reason}. Put {names} from "
            f"{self.url} in {folder / self.name}, or set SWEEPER_DATA to the folder that has them."
        )


def _download(url: str, target: Path, md5: str) -> None:
    """The file gets its name only once whole and checked; other processes wait, then reuse it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.parent / ".lock"):
        if target.is_file():
            return
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            received = Path(scratch, target.name)
            _receive(url, received)
            with received.open("rb") as file:
                digest = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
            if digest.hexdigest() != md5:
                raise ValueError("it has the wrong checksum")
            received.replace(target)


def _receive(url: str, path: Path) -> None:
    # Only now, since training needs none of them and a GPU machine may lack them.
    import requests
    import rich.console
    import rich.progress
    import urllib3

    if url.startswith("file:"):
        shutil.copyfile(url2pathname(urlparse(url).path), path)
        return
    # Some hosts turn away Python's own user agent. The checksum is of the file as it is sent.
    headers = {"User-Agent": "sweeper", "Accept-Encoding": "identity"}
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        response.raise_for_status()
        size = int(response.headers.get("Content-Length", 0))
        console = rich.console.Console(stderr=True)
        shown = rich.progress.wrap_file(
            response.raw,
            size,
            description=path.name,
            console=console,
            disable=not console.is_terminal,
        )
        try:
            with shown as content, path.open("wb") as file:
                shutil.copyfileobj(content, file)
        except urllib3.exceptions.HTTPError:
            raise EOFError from None


@contextmanager
def reading(
    path: Path | str, way_out: str = "Replace it, or delete it to download it again."
) -> Iterator[None]:
    """Turns a failure to read or parse `path` into an InputError that names it."""
    try:
        yield
    except InputError:
        raise
    except _READ_ERRORS as error:
        reason = str(error) if str(error).endswith((".", "?")) else f"{error}."
        raise InputError(f"Can't use {path}: {reason} {way_out}".rstrip()) from None


def unpacked_bytes(path: Path) -> bytes:
    """Goes by content, since browsers unpack a .gz and keep its name."""
    content = path.read_bytes()
    return gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
