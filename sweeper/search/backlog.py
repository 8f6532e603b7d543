"""Further work on trials that are over. To the dispatcher, a backlog stands for the scheduler."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence

from sweeper.errors import SweeperError
from sweeper.trainer import Assignment, Report

_MAX_DEATHS = 3
Stage = Sequence[Callable[[], Assignment]]
"""Each job is made only when it is due, since it holds a model's weights."""


class Backlog:
    def __init__(self, stages: Iterable[Stage], keep: Callable[[Assignment, Report], None]) -> None:
        """A stage is asked for once the one before it is done. Each job gives a single report."""
        self._stages, self._keep = iter(stages), keep
        self._due: deque[Callable[[], Assignment]] = deque()
        self._running = 0
        self._deaths: Counter[str] = Counter()

    @property
    def demand(self) -> int:
        return len(self._due) + self._running

    def is_finished(self) -> bool:
        while not self.demand and (stage := next(self._stages, None)) is not None:
            self._due += stage
        return not self.demand

    def next_job(self) -> Assignment | None:
        if self.is_finished() or not self._due:
            return None
        self._running += 1
        return self._due.popleft()()

    def report(self, job: Assignment, report: Report) -> bool:
        self._running -= 1
        if report.state == "failed":
            raise SweeperError(f"{job.trial.key}: {report.reason}")
        self._keep(job, report)
        return False

    def lost(self, job: Assignment, reason: str) -> None:
        self._deaths[job.trial.key] += 1
        if self._deaths[job.trial.key] >= _MAX_DEATHS:
            raise SweeperError(f"{job.trial.key}: its worker died {_MAX_DEATHS} times: {reason}")
        self._running -= 1
        self._due.append(lambda: job)

    def cut_off(self, job: Assignment, fault: str) -> None:
        self.report(job, Report("failed", fault))

    def is_overdue(self, job: Assignment) -> bool:
        return False

    def put_aside(self, job: Assignment, doing: str) -> None:
        self.lost(job, doing)
