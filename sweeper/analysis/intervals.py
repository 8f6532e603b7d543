"""Confidence intervals: over seeds, and over the images that were scored."""

import math
from collections.abc import Sequence
from statistics import fmean, variance
from typing import NamedTuple

import numpy as np
from scipy import special

ALPHA = 0.05
_RESAMPLES = 10_000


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

    def negated(self) -> "Interval":
        return Interval(-self.estimate, -self.high, -self.low)


def standard_deviation(scores: Sequence[float]) -> float:
    return math.sqrt(variance(scores)) if len(scores) > 1 else math.nan


def mean_interval(scores: Sequence[float]) -> Interval:
    """Student's interval. Scores that are all equal say nothing of the spread, and give none."""
    if not scores:
        return Interval()
    if len(set(scores)) < 2:
        return Interval(fmean(scores))
    return _around(fmean(scores), variance(scores) / len(scores), len(scores) - 1, ALPHA)


def welch_interval(a: Sequence[float], b: Sequence[float], comparisons: int = 1) -> Interval:
    """The mean of `a` less that of `b`, widened so that `comparisons` intervals hold together."""
    if not a or not b:
        return Interval()
    difference = fmean(a) - fmean(b)
    if min(len(a), len(b)) < 2 or max(len(set(a)), len(set(b))) < 2:
        return Interval(difference)
    of_a, of_b = variance(a) / len(a), variance(b) / len(b)
    share = of_a / (of_a + of_b)
    freedom = 1 / (share**2 / (len(a) - 1) + (1 - share) ** 2 / (len(b) - 1))
    return _around(difference, of_a + of_b, freedom, ALPHA / comparisons)


def bootstrap_interval(values: np.ndarray, source: np.ndarray) -> Interval:
    """The mean of per-image `values` [N], resampling whole source objects with all their images."""
    _, objects = np.unique(source, return_inverse=True)
    totals = np.stack([np.bincount(objects, values).round(9), np.bincount(objects)], axis=1)
    # Objects with equal totals are interchangeable, and there are few kinds of them. Drawing how
    # many of each kind is the same bootstrap, at a cost that doesn't grow with the set.
    kinds, counts = np.unique(totals, axis=0, return_counts=True)
    drawn = np.random.default_rng(0).multinomial(len(totals), counts / len(totals), _RESAMPLES)
    sums, sizes = (drawn @ kinds).T
    low, high = np.quantile(sums / sizes, [ALPHA / 2, 1 - ALPHA / 2])
    return Interval(float(values.mean()), float(low), float(high))


def _around(estimate: float, its_variance: float, freedom: float, alpha: float) -> Interval:
    reach = float(special.stdtrit(freedom, 1 - alpha / 2)) * math.sqrt(its_variance)
    return Interval(estimate, estimate - reach, estimate + reach)
