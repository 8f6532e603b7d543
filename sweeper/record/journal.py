"""An append-only file of JSON entries, each on a line of its own behind its checksum."""

import json
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def read_lines(path: Path) -> Iterator[tuple[bytes, dict[str, Any] | None]]:
    """Each line, with its entry if it is whole."""
    for line in path.read_bytes().splitlines():
        checksum, _, text = line.partition(b" ")
        yield line, json.loads(text) if checksum == b"%08x" % zlib.crc32(text) else None


def read_journal(path: Path) -> tuple[list[dict[str, Any]], list[int]]:
    """The whole entries, and the numbers of the damaged lines."""
    entries, damaged = [], []
    for number, (line, entry) in enumerate(read_lines(path), start=1):
        if entry is not None:
            entries.append(entry)
        elif line:
            damaged.append(number)
    return entries, damaged


def append_entry(path: Path, entry: dict[str, Any], durable: bool = True) -> None:
    with path.open("ab") as file:
        file.write(_line(entry))
        if durable:
            file.flush()
            os.fsync(file.fileno())


def rewrite_journal(path: Path, entries: list[dict[str, Any]]) -> None:
    draft = path.with_suffix(".draft")
    write_durably(draft, b"".join(map(_line, entries)))
    draft.replace(path)
    sync_folder(path.parent)


def write_durably(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _line(entry: dict[str, Any]) -> bytes:
    # The line break comes first, so that a torn line never runs into the next.
    text = json.dumps(entry, separators=(",", ":")).encode()
    return b"\n%08x %s" % (zlib.crc32(text), text)
