"""An append-only file of JSON entries, each on a line of its own behind its checksum."""

import json
import os
import re
import zlib
from collections.abc import Iterator
from math import inf
from pathlib import Path
from typing import Any

from sweeper.record.trials import UNFINISHED, Trial


def read_lines(path: Path) -> Iterator[tuple[bytes, dict[str, Any] | None]]:
    """Each line, with its entry if it is whole."""
    with path.open("rb") as file:
        for line in (line for chunk in file for line in chunk.splitlines()):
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
    write_file(draft, b"".join(map(_line, entries)))
    draft.replace(path)
    sync_folder(path.parent)


def write_file(path: Path, content: bytes, durable: bool = True) -> None:
    """As a new file, since the old one may have a second name among MLflow's artifacts."""
    path.unlink(missing_ok=True)
    with path.open("wb") as file:
        file.write(content)
        if durable:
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


_OPENING = re.compile(rb'"(?:contestant|arm)":"([^"\[]*).*?","number":(\d+),.*?"state":"(\w+)"')
_END = re.compile(rb'"ended":(\d+\.\d+)')
_ROUNDING_S = 0.001


class Damage:
    """Which finished trials a journal's damaged lines could have held.

    That is what tells a damaged journal, whose lost work is redone, from an old backup that happens
    to be damaged too, which must overwrite nothing.
    """

    def __init__(self, copy: Path) -> None:
        """`copy` is of the journal before its repair."""
        self._named: set[str] = set()
        self._gaps: list[tuple[float, float]] = []
        """From the last time before damaged lines to the first time after them."""
        self._whole: set[str] = set()
        latest, gap_start = -inf, None
        for line, entry in read_lines(copy) if copy.exists() else ():
            if entry is None and line:
                gap_start = latest
                self._read_remains(line)
            elif entry and "trial" in entry:
                if (trial := Trial.from_json(entry["trial"])).ended:
                    self._whole.add(trial.key)
                if (time := trial.ended or trial.started) > latest:
                    if gap_start is not None:
                        self._gaps.append((gap_start, time))
                    latest, gap_start = time, None

    def explains(self, key: str, ended: float) -> bool:
        """Whether the record of this trial's end was among those that were lost."""
        in_gap = any(start - _ROUNDING_S <= ended <= end for start, end in self._gaps)
        return key not in self._whole and (key in self._named or in_gap)

    def _read_remains(self, line: bytes) -> None:
        for arm, number, state in _OPENING.findall(line):
            if state.decode() not in UNFINISHED:
                self._named.add(f"{arm.decode(errors='replace')}-{int(number)}")
        self._gaps += [(float(time), float(time)) for time in _END.findall(line)]
