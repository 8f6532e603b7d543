"""Confidence intervals over seeds and searches."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, variance
from typing import NamedTuple

import numpy as np

from sweeper.spec.contrasts import Weights
from sweeper.spec.metrics import Metric
from sweeper.stats.measurement import Contrast, Measurement, reaches_together, sharing_variance
from sweeper.stats.spread import Spread


class Interval(NamedTuple):
    """An estimate and its 95% interval, whose ends are NaN where the data give none."""

    estimate: float = math.nan
    low: float = math.nan
    high: float = math.nan

    @property
    def is_known(self) -> bool:
        return not math.isnan(self.low)

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0

    @classmethod
    def around(cls, estimate: float, reach: float) -> "Interval":
        return cls(estimate, estimate - reach, estimate + reach)

    def is_within(self, margin: float | None) -> bool:
        return margin is not None and -margin < self.low and self.high < margin

    def clipped(self, metric: Metric, weights: Iterable[float] = (1,)) -> "Interval":
        """To the values that this weighted sum of the metric's means can have."""
        signs = list(weights)
        taken, added = sum(w for w in signs if w < 0), sum(w for w in signs if w > 0)
        if metric.is_share:
            least, most = round(taken, 9), round(added, 9)
        else:
            least, most = -math.inf if taken else added * metric.least, math.inf
        return Interval(self.estimate, *np.clip([self.low, self.high], least, most).tolist())

    def negated(self) -> "Interval":
        return Interval(-self.estimate, -self.high, -self.low)


def standard_deviation(scores: Sequence[float]) -> float:
    return math.sqrt(variance(scores)) if len(scores) > 1 else math.nan


def average(scores: Sequence[float]) -> float:
    return fmean(scores) if scores else math.nan


def over_seeds(scores: Mapping[str, Sequence[float]]) -> dict[str, Measurement]:
    """Of configs that no search chose. Those without a score are left out."""
    return sharing_variance(
        {
            name: Measurement(fmean(own), 1, len(own), Spread.within([own]))
            for name, own in scores.items()
            if own
        }
    )


def interval_of(
    weights: Weights, measured: Mapping[str, Measurement], metric: Metric, comparisons: int = 1
) -> Interval:
    """With Bonferroni's correction, if it is one of several comparisons."""
    contrast = Contrast(weights, measured)
    return _interval(contrast, contrast.reach(comparisons), metric, weights)


def own_intervals(
    alone: Mapping[str, Measurement], metric: Metric, can_be_negative: bool = False
) -> dict[str, Interval]:
    """Each contestant's own interval."""
    measured, signs = sharing_variance(alone), (1, -1) if can_be_negative else (1,)
    means = {name: Contrast({name: 1}, measured) for name in measured}
    return {
        name: Interval.around(mean.estimate, mean.reach()).clipped(metric, signs)
        for name, mean in means.items()
    }


def intervals_together(
    comparisons: Sequence[Weights],
    measured: Mapping[str, Measurement],
    metric: Metric,
    count: int | None = None,
) -> list[Interval]:
    """Corrected for each other, or for `count` comparisons among which they were picked."""
    contrasts = [Contrast(weights, measured) for weights in comparisons]
    reaches = reaches_together(contrasts, count or len(contrasts))
    return [
        _interval(contrast, reach, metric, weights)
        for contrast, reach, weights in zip(contrasts, reaches, comparisons, strict=True)
    ]


def _interval(contrast: Contrast, reach: float, metric: Metric, weights: Weights) -> Interval:
    interval = Interval.around(contrast.estimate, reach).clipped(metric, weights.values())
    # A gap that is only known to be at least this large may be a difference, but never a small one.
    is_open = contrast.is_understated and not interval.excludes_zero
    return Interval(contrast.estimate) if is_open else interval
