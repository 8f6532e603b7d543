"""Finds the jobs that have hung or overrun, and says now and then which ones are running."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from sweeper.spec.metrics import SCORING_SECONDS, SECONDS
from sweeper.spec.search import Search
from sweeper.text import wording
from sweeper.trainer import Assignment

_LONGEST_TICK_S = 5
"""A driver that was itself held up for longer can't blame its workers for that time."""
_LOOKS_PER_STALL = 20
_ROLL_CALL_S, _MOST_NAMED = 60, 8


@dataclass(frozen=True)
class Heartbeat:
    """What a worker last said of itself."""

    beats: int = 0
    doing: str = "starting"
    frame: str = ""
    """The line of the user's own code that it was in."""
    node: str = ""
    host: str = ""
    log: str = ""

    @property
    def whereabouts(self) -> str:
        return f"{self.doing} ({self.frame})" if self.frame else self.doing


@dataclass
class _Watched:
    listen: Callable[[], Heartbeat]
    began: float
    allowance: float | None
    heard_at: float
    looked_at: float
    beats: int | None = None


class Watchdog:
    def __init__(
        self,
        search: Search,
        say_in_log: Callable[[str], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._search, self._say, self._clock = search, say_in_log, clock
        self._jobs: dict[str, _Watched] = {}
        self._ticked_at = clock()
        self._now = self._called_at = 0.0

    def add(self, job: Assignment, listen: Callable[[], Heartbeat]) -> None:
        allowance = None if job.trial.is_over else self._search.trial_timeout
        if allowance and job.trial.checkpoint:  # Being interrupted wins a trial no time.
            allowance -= sum(job.trial.metrics.get(name, 0) for name in (SECONDS, SCORING_SECONDS))
        self._jobs[job.trial.key] = _Watched(listen, self._now, allowance, self._now, self._now)

    def remove(self, job: Assignment) -> None:
        del self._jobs[job.trial.key]

    def tick(self) -> dict[str, str]:
        """Call often. Returns why each job that must be ended must, by its trial's key."""
        before, self._ticked_at = self._ticked_at, self._clock()
        self._now += min(self._ticked_at - before, _LONGEST_TICK_S)
        self._call_the_roll()
        return {key: fault for key, job in self._jobs.items() if (fault := self._fault(job))}

    def _fault(self, job: _Watched) -> str | None:
        timeout, patience = self._search.trial_timeout, self._search.stall_timeout
        if timeout and job.allowance is not None and self._now - job.began > job.allowance:
            return (
                f"it ran past search.trial_timeout ({wording.duration(timeout)}) while "
                f"{job.listen().whereabouts}"
            )
        if patience is None or self._now - job.looked_at < patience / _LOOKS_PER_STALL:
            return None
        heartbeat, job.looked_at = job.listen(), self._now
        if heartbeat.beats != job.beats:
            job.beats, job.heard_at = heartbeat.beats, self._now
        if self._now - job.heard_at <= patience:
            return None
        return (
            f"it made no progress for {wording.duration(patience)} while {heartbeat.whereabouts}. "
            "If it is only slow, raise search.stall_timeout."
        )

    def _call_the_roll(self) -> None:
        oldest = next(iter(self._jobs.values()), None)
        if oldest is None or self._now - max(self._called_at, oldest.began) < _ROLL_CALL_S:
            return
        self._called_at = self._now
        named = [
            f"{key} for {wording.duration(self._now - job.began)}, {job.listen().doing}"
            for key, job in list(self._jobs.items())[:_MOST_NAMED]
        ]
        others = [f"{len(self._jobs) - len(named)} more"] * (len(self._jobs) > len(named))
        self._say(f"Running: {'; '.join(named + others)}.")
