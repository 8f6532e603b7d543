"""Which of a contestant's trials stop early.

The rules decide as Optuna's SuccessiveHalvingPruner and MedianPruner do. Those go through all the
trials for each decision, so these keep the rivals' scores sorted instead.
"""

import math
from bisect import insort
from collections import defaultdict
from dataclasses import dataclass, field

from sweeper.record.selection import Candidate
from sweeper.record.trials import RESTARTS, Evaluation
from sweeper.spec.search import GRACE_CONFIGS
from sweeper.spec.sweep import Sweep

_FEWEST_FOR_MEDIAN = 2
_MOST_UNEQUAL = 2
"""Where lengths differ by more than this factor, a step is not the same progress for all."""


@dataclass
class _Course:
    """Of one config in training."""

    ordinal: int
    scores: dict[int, float] = field(default_factory=dict)
    """By percent of training, and signed so that higher is better."""
    by_step: dict[int, float] = field(default_factory=dict)
    """The same, where the length of training is not known."""
    rungs: int = 0
    is_finished: bool = False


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
    """Progress is a share of training, so that batch sizes and epochs may differ.

    A program doesn't say how long it will train. Its steps are taken as shares of the longest
    finished trial, so none is pruned before one has finished.
    """

    def __init__(self, sweep: Sweep) -> None:
        self._search, self._objective = sweep.search, sweep.objective
        self._rule = self._new_rule()
        self._open: dict[str, _Course] = {}
        self._ended: list[_Course] = []
        """Those of unknown length."""
        self._begun, self._shortest, self._longest = 0, math.inf, 0

    def begin(self, config_id: str) -> None:
        if self._search.pruner != "none":
            self._open[config_id] = _Course(self._begun)
            self._begun += 1

    def should_prune(self, config_id: str, evaluation: Evaluation) -> bool:
        if RESTARTS in evaluation.metrics:
            self._open.pop(config_id, None)
        course = self._open.get(config_id)
        if course is None or self._objective not in evaluation.metrics:
            return False
        score = evaluation.metrics[self._objective] * (-1 if self._objective.is_minimised else 1)
        if evaluation.percent is not None:
            return self._is_behind(course, evaluation.percent, score)
        course.by_step[evaluation.step] = score
        if not self._longest:
            return False
        is_behind = self._is_behind(course, 100 * evaluation.step // self._longest, score)
        is_alike = self._longest <= _MOST_UNEQUAL * self._shortest
        return is_behind and is_alike and evaluation.step < self._shortest

    def end(self, config: Candidate) -> None:
        if (course := self._open.pop(config.first.config_id, None)) is None:
            return
        is_complete = config.is_complete(repeats=1)
        # A diverged trial's early scores count towards the median.
        course.is_finished = is_complete or config.first.state == "diverged"
        if course.is_finished:
            self._rule.finished(course)
        if course.by_step:
            self._ended.append(course)
        if course.by_step and is_complete:
            self._learn_length(max(course.by_step))

    def _new_rule(self) -> _Median | _Halving:
        percent = round(100 * self._search.prune_after)
        return _Median(percent) if self._search.pruner == "median" else _Halving(percent)

    def _is_behind(self, course: _Course, percent: int, score: float) -> bool:
        if percent <= max(course.scores, default=-1):
            return False
        course.scores[percent] = score
        # Asked even within the grace, as that is what enters a trial in the rungs.
        return self._rule.is_behind(course, percent) and course.ordinal >= GRACE_CONFIGS

    def _learn_length(self, steps: int) -> None:
        self._shortest = min(self._shortest, steps)
        if steps <= self._longest:
            return
        self._longest, self._rule = steps, self._new_rule()
        for course in (*self._ended, *self._open.values()):
            course.scores, course.rungs = {}, 0
            for step, score in course.by_step.items():
                self._is_behind(course, 100 * step // steps, score)
            if course.is_finished:
                self._rule.finished(course)
