"""Which of a contestant's trials stop early.

The rules decide as Optuna's SuccessiveHalvingPruner and MedianPruner do. Those go through all the
trials for each decision, so these keep the rivals' scores sorted instead.
"""

from bisect import insort
from collections import defaultdict
from dataclasses import dataclass, field

from sweeper.record.selection import Candidate
from sweeper.record.trials import Evaluation
from sweeper.spec.search import GRACE_CONFIGS
from sweeper.spec.sweep import Sweep

_FEWEST_FOR_MEDIAN = 2


@dataclass
class _Course:
    """Of one config in training."""

    ordinal: int
    scores: dict[int, float] = field(default_factory=dict)
    """By percent of training."""
    rungs: int = 0


class _Halving:
    """A config goes on from a rung if it is in the better half of those that have reached it."""

    def __init__(self, first_percent: int) -> None:
        self._first_percent = first_percent
        self._rungs: dict[int, list[float]] = defaultdict(list)

    def is_behind(self, course: _Course, percent: int) -> bool:
        score = course.scores[percent]
        while percent >= self._first_percent * 2**course.rungs:
            rivals = self._rungs[course.rungs]
            course.rungs += 1
            insort(rivals, score)
            if score < rivals[-max(1, len(rivals) // 2)]:
                return True
        return False

    def finished(self, course: _Course) -> None:
        """Its scores were entered as it reached each rung."""


class _Median:
    """A config goes on if its best score is at least the median of finished ones at that point."""

    def __init__(self, first_percent: int) -> None:
        self._first_percent, self._finished = first_percent, 0
        self._scores: dict[int, list[float]] = defaultdict(list)

    def is_behind(self, course: _Course, percent: int) -> bool:
        rivals = self._scores[percent]
        if percent < self._first_percent or self._finished < _FEWEST_FOR_MEDIAN or not rivals:
            return False
        low, high = rivals[(len(rivals) - 1) // 2], rivals[len(rivals) // 2]
        return max(course.scores.values()) < high - (high - low) / 2

    def finished(self, course: _Course) -> None:
        self._finished += 1
        for percent, score in course.scores.items():
            insort(self._scores[percent], score)


class Pruner:
    def __init__(self, sweep: Sweep) -> None:
        search = sweep.search
        self._objective, self._is_on = sweep.objective, search.pruner != "none"
        percent = round(100 * search.prune_after)
        self._rule = _Median(percent) if search.pruner == "median" else _Halving(percent)
        self._open: dict[str, _Course] = {}
        self._begun = 0

    def begin(self, config_id: str) -> None:
        if self._is_on:
            self._open[config_id] = _Course(self._begun)
            self._begun += 1

    def should_prune(self, config_id: str, evaluation: Evaluation) -> bool:
        """Progress is a share of training, so that batch sizes and epochs may differ."""
        course = self._open.get(config_id)
        if course is None or evaluation.percent <= max(course.scores, default=-1):
            return False
        course.scores[evaluation.percent] = evaluation.metrics[self._objective]
        # Asked even within the grace, as that is what enters a trial in the rungs.
        return self._rule.is_behind(course, evaluation.percent) and course.ordinal >= GRACE_CONFIGS

    def end(self, config: Candidate) -> None:
        course = self._open.pop(config.first.config_id, None)
        # A diverged trial's early scores count towards the median.
        if course and (config.is_complete(repeats=1) or config.first.state == "diverged"):
            self._rule.finished(course)
