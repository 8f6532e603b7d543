"""How far a gap between trained models depends on which images happened to be scored."""

from collections.abc import Sequence

import numpy as np

from sweeper.stats.spread import ALPHA
from sweeper.verdict.intervals import Interval
from sweeper.vision.analysis.predictions import Predictions

_RESAMPLES = 10_000
_RESAMPLES_OF_SEVERAL_SETS, _AT_ONCE = 2000, 100


def gap_over_images(a: Sequence[Predictions] | None, b: Sequence[Predictions] | None) -> Interval:
    """The mean of the runs `a` minus that of `b`, all on the same images."""
    if not a or not b:
        return Interval()
    return gap_in_answers(a[0], [run.is_right for run in a], [run.is_right for run in b])


def gap_in_figure(a: Sequence[Predictions], b: Sequence[Predictions], metric: str) -> Interval:
    """The same for a metric that is no mean over images, from the bootstraps that the runs kept."""
    kept = [[run.resampled for run in runs if run.resampled is not None] for runs in (a, b)]
    if not (a and b) or sum(map(len, kept)) < len(a) + len(b):
        return Interval()
    gaps = np.mean(kept[0], axis=0) - np.mean(kept[1], axis=0)
    # Where most samples lack a class that the metric needs, the rest are no fair sample.
    if np.isfinite(gaps).mean() < 0.5:
        return Interval()
    low, high = np.quantile(gaps[np.isfinite(gaps)], [ALPHA / 2, 1 - ALPHA / 2])
    first, second = (np.mean([run.trial.metrics[metric] for run in runs]) for runs in (a, b))
    return Interval(float(first - second), float(low), float(high))


def gap_in_answers(
    images: Predictions, a: Sequence[np.ndarray], b: Sequence[np.ndarray]
) -> Interval:
    """The same for any answers [N] on these images, which say whether each is right.

    An object is drawn with all its copies, and a patient with all their images. Drawn one by one,
    75 copies of a digit would count as 75 digits. Where unrelated sets number their objects alike,
    those are drawn together too, which is still a valid bootstrap.
    """
    if len(images.sets) == 1:
        return bootstrap_interval(np.mean(a, axis=0) - np.mean(b, axis=0), images.unit)
    objects = np.unique(images.unit, return_inverse=True)[1]
    count = objects.max() + 1
    # [objects, 1 + runs, sets]: how many copies an object has, then how many each run gets right.
    totals = np.empty((count, 1 + len(a) + len(b), len(images.sets)), np.float32)
    for run, right in enumerate((np.ones(len(objects)), *a, *b)):
        for column, rows in enumerate(images.sets.values()):
            totals[:, run, column] = np.bincount(objects[rows], right[rows], count)

    def gaps(times_drawn: np.ndarray) -> np.ndarray:
        sums = np.tensordot(times_drawn.astype(np.float32), totals, 1).astype(float)
        with np.errstate(invalid="ignore"):
            accuracies = (sums[:, 1:] / sums[:, :1]).transpose(2, 0, 1)
        # The worst member is found afresh in each sample, and for each run, as the metric is.
        by_run = images.combine(dict(zip(images.sets, accuracies, strict=True)))
        return by_run[:, : len(a)].mean(axis=1) - by_run[:, len(a) :].mean(axis=1)

    random, evenly = np.random.default_rng(0), np.full(count, 1 / count)
    drawn = [
        gaps(random.multinomial(count, evenly, _AT_ONCE))
        for _ in range(_RESAMPLES_OF_SEVERAL_SETS // _AT_ONCE)
    ]
    low, high = np.nanquantile(drawn, [ALPHA / 2, 1 - ALPHA / 2])
    return Interval(float(gaps(np.ones((1, count)))[0]), float(low), float(high))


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
