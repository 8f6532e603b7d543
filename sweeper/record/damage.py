"""Which finished trials a journal's damaged lines could have held.

That is what tells a damaged journal, whose lost work is redone, from an old backup that happens
to be damaged too, which must overwrite nothing.
"""

import re
from math import inf
from pathlib import Path

from sweeper.record.journal import read_lines
from sweeper.record.trials import UNFINISHED
from sweeper.spec.space import arm_of

_OPENING = re.compile(rb'"arm":"([^"\[]*).*?","number":(\d+),.*?"state":"(\w+)"')
_END = re.compile(rb'"ended":(\d+\.\d+)')
_ROUNDING_S = 0.001


class Damage:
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
            elif entry and (trial := entry.get("trial")):
                if trial["ended"]:
                    self._whole.add(f"{arm_of(trial['arm'])}-{trial['number']}")
                if (time := trial["ended"] or trial["started"]) > latest:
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
