"""How far a sweep has come. Its driver says so in one line, in its log and in its folder."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from sweeper.record.snapshot import Snapshot
from sweeper.text import wording

OUTLOOK_FILE = "progress"
_LINE = re.compile(
    r"^[\d: ]*Progress: (\d+) of (\d+) trials(?:, (about|at least) ([\d.]+) (s|min|h) left)?\.$",
    re.MULTILINE,
)
_SECONDS = {"s": 1, "min": 60, "h": 3600}
_FRESH_S = 120


@dataclass(frozen=True)
class Outlook:
    done: int | None = None
    total: int | None = None
    """With the confirmations that are still to come."""
    seconds_left: float | None = None
    """None unless the sweep runs, and each arm has been timed."""
    may_grow: bool = False
    """Whether a margin is yet to decide on further trials."""

    @property
    def trials(self) -> str:
        return " of ".join(str(count) for count in (self.done, self.total) if count is not None)

    @property
    def left(self) -> str:
        if self.seconds_left is None:
            return ""
        return f"{'at least' if self.may_grow else 'about'} {wording.duration(self.seconds_left)}"

    def __str__(self) -> str:
        return f"Progress: {self.trials} trials{self.left and f', {self.left} left'}."

    @classmethod
    def last_in(cls, log: str, is_running: bool) -> Self:
        for done, total, manner, amount, unit in _LINE.findall(log)[-1:]:
            left = float(amount) * _SECONDS[unit] if amount and is_running else None
            return cls(int(done), int(total), left, manner == "at least")
        return cls()


def standing_of(stored: Snapshot, folder: Path) -> tuple[str, Outlook]:
    """A sweep's state, which a killed driver could not record, and its outlook."""
    state, said = stored.header.state, Outlook()
    done = sum(trial.is_over for trial in stored.trials)
    if state == "running":
        with suppress(Timeout, OSError), FileLock(folder / "lock", timeout=0):
            state = "interrupted"
    with suppress(OSError):
        is_fresh = time.time() - (folder / OUTLOOK_FILE).stat().st_mtime < _FRESH_S
        said = Outlook.last_in((folder / OUTLOOK_FILE).read_text(), is_fresh and state == "running")
    total = done if state == "finished" else said.total and max(said.total, done)
    return state, replace(said, done=done, total=total)
