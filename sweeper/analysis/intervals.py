"""Confidence intervals: over seeds, and over the images that were scored."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean, variance
from typing import NamedTuple

import numpy as np

from sweeper.metrics import is_accuracy, is_calibration
from sweeper.record.precision import ALPHA, Term, half_width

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

    @classmethod
    def around(cls, estimate: float, reach: float) -> "Interval":
        return cls(estimate, estimate - reach, estimate + reach)

    def is_within(self, margin: float | None) -> bool:
        return margin is not None and -margin < self.low and self.high < margin

    def clipped(self, metric: str, weights: Iterable[float] = (1,)) -> "Interval":
        """To the values that this weighted sum of the metric's means can have."""
        signs = list(weights)
        taken, added = sum(w for w in signs if w < 0), sum(w for w in signs if w > 0)
        if is_accuracy(metric):
            least, most = round(taken, 9), round(added, 9)
        else:
            is_never_negative = metric.startswith("cost/") or is_calibration(metric)
            least, most = 0 if is_never_negative and not taken else -math.inf, math.inf
        return Interval(self.estimate, *np.clip([self.low, self.high], least, most).tolist())

    def negated(self) -> "Interval":
        return Interval(-self.estimate, -self.high, -self.low)


def standard_deviation(scores: Sequence[float]) -> float:
    return math.sqrt(variance(scores)) if len(scores) > 1 else math.nan


def mean_interval(scores: Sequence[float]) -> Interval:
    """Student's interval. Scores that are all equal say nothing of the spread, and give none."""
    return weighted_interval([(1, scores)])


def welch_interval(a: Sequence[float], b: Sequence[float], comparisons: int = 1) -> Interval:
    """The mean of `a` minus that of `b`."""
    return weighted_interval([(1, a), (-1, b)], comparisons)


def weighted_interval(
    samples: Sequence[tuple[float, Sequence[float]]], comparisons: int = 1
) -> Interval:
    """A weighted sum of means, widened so that `comparisons` intervals hold together."""
    if not all(scores for _, scores in samples):
        return Interval()
    estimate = sum(weight * fmean(scores) for weight, scores in samples)
    terms = [Term(weight, scores, len(scores)) for weight, scores in samples]
    return Interval.around(estimate, half_width(terms, comparisons))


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
