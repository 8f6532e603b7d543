"""A metric, with what was declared of it. Its name says only which split it is measured on."""

import math
from typing import Literal, Self

from sweeper.spec.options import Options

SPLITS = ("val", "test")
Goal = Literal["min", "max"]
Unit = Literal["share", "seconds", "count", "number"]


class Metric(str):
    """It is its own name, and so serves as a key of a trial's metrics."""

    goal: Goal | None
    """Nothing is chosen or judged by a metric that has none."""
    unit: Unit
    """A share runs from 0 to 1. It is shown in per cent, and its gaps in points."""
    least: float
    worst: float | None
    """What a seed that diverged counts as, if anything."""
    note: str
    """What a reader must know wherever it is shown, such as `zero-shot`."""
    is_brief: bool
    """Whether it belongs in a short table."""

    def __new__(
        cls,
        name: str,
        goal: Goal | None = None,
        unit: Unit = "number",
        *,
        least: float | None = None,
        worst: float | None = None,
        note: str = "",
        is_brief: bool = False,
    ) -> Self:
        metric = super().__new__(cls, name)
        metric.goal, metric.unit, metric.note, metric.is_brief = goal, unit, note, is_brief
        metric.least = (-math.inf if unit == "number" else 0) if least is None else least
        metric.worst = float(goal == "min") if unit == "share" and goal and worst is None else worst
        return metric

    @property
    def is_minimised(self) -> bool:
        return self.goal == "min"

    @property
    def is_share(self) -> bool:
        return self.unit == "share"

    @property
    def label(self) -> str:
        """As people should see it."""
        return f"{self} ({self.note})" if self.note else str(self)

    def renamed(self, name: str) -> "Metric":
        twin = Metric(name)
        vars(twin).update(vars(self))
        return twin


class Declaration(Options):
    """An entry of a spec's `metrics`."""

    goal: Goal
    unit: Unit = "number"
    pattern: str | None = None
    """Finds its values in a program's output."""


SECONDS = Metric("cost/seconds", "min", "seconds")
"""Of training. Every trainer reports it."""
SCORING_SECONDS = Metric("cost/scoring_seconds", "min", "seconds")
"""Where a trainer reports it, it counts towards `search.trial_timeout` too."""
PARAMS = Metric("cost/params", "min", "count")
"""Where a trainer reports it, it breaks ties, and `search.max_params` limits it."""


def split_of(metric: str) -> str:
    return metric.partition("/")[0]


def in_split(metric: str, split: str) -> str:
    return f"{split}/{metric.partition('/')[2]}"


def is_scored(metric: str) -> bool:
    """Whether it is measured on held-out data."""
    return metric.startswith(("val/", "test/"))
