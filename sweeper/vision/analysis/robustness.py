"""Robustness beyond clean accuracy.

Shifted accuracy rises with clean accuracy, so a model can look robust by being trained further.
Matched accuracy reads the learning curves at equal clean accuracy. Effective robustness (Taori et
al., 2020) is the height above a line that is fitted, on logit scales, to all the complete trials.
"""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from sweeper.record.precision import measure_figure
from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import Trial
from sweeper.spec.metrics import Metric
from sweeper.verdict.intervals import own_intervals

CLEAN = Metric("val/clean", "max", "share")

MIN_TRIALS = 5
_MARGIN = 0.001
"""Keeps accuracies of 0 and 1 on the scale."""

Track = list[tuple[float, float]]
"""Clean and shifted accuracy at each evaluation."""


def track(trial: Trial, metric: Metric) -> Track:
    points = (evaluation.metrics for evaluation in trial.curve)
    return [(point[CLEAN], point[metric]) for point in points if point.keys() >= {CLEAN, metric}]


def shifted_at(points: Track, level: float) -> float | None:
    """Where the track first reaches `level`; None if it starts above it or never gets there."""
    if not points or points[0][0] > level:
        return None
    for (x0, y0), (x1, y1) in pairwise([points[0], *points]):
        if x1 >= level:
            return y1 if x1 == level else y0 + (y1 - y0) * (level - x0) / (x1 - x0)
    return None


def matched_accuracy(snapshot: Snapshot, metric: Metric) -> pd.DataFrame:
    """A row (clean, arm, mean, low, high, seeds) at each level that two or more contestants share.

    Each level is the highest clean accuracy that all the seeds of one winner reach. A contestant
    counts at a level only if all its seeds pass through it, since a subset would be biased.
    """
    tracks = {
        name: [track(t, metric) for t in each.complete()]
        for name, each in snapshot.evidence.items()
    }
    tracks = {name: seeds for name, seeds in tracks.items() if seeds and all(seeds)}
    ceilings = {min(max(points)[0] for points in seeds) for seeds in tracks.values()}

    def read_off(level: float, trial: Trial) -> float | None:
        return shifted_at(track(trial, metric), level) if trial.state == "complete" else None

    rows = []
    for level in sorted(ceilings, reverse=True):
        measured = {
            name: found
            for name, seeds in tracks.items()
            if all(shifted_at(points, level) is not None for points in seeds)
            and (found := measure_figure(snapshot.evidence[name], partial(read_off, level)))
        }
        if len(measured) > 1:
            intervals = own_intervals(measured, metric).items()
            rows += [(level, name, *interval, len(tracks[name])) for name, interval in intervals]
    return pd.DataFrame(rows, columns=["clean", "arm", "mean", "low", "high", "seeds"])


@dataclass(frozen=True)
class Trend:
    metric: Metric
    trials: list[Trial]
    slope: float
    intercept: float

    def expected(self, clean: ArrayLike) -> np.ndarray:
        return expit(self.intercept + self.slope * _scaled(clean))

    def height(self, trial: Trial) -> float:
        """Of the trial's shifted accuracy above the line."""
        return trial.metrics[self.metric] - float(self.expected(trial.metrics[CLEAN]))


def trend(snapshot: Snapshot, metric: Metric) -> Trend | None:
    """Of a validation accuracy. None where too few trials, or too alike, would decide the line."""
    trials = [t for t in snapshot.trials if t.state == "complete" and metric in t.metrics]
    clean, shifted = (_scaled([t.metrics[name] for t in trials]) for name in (CLEAN, metric))
    if len(trials) < MIN_TRIALS or len(set(clean)) < 3:
        return None
    slope, intercept = np.polyfit(clean, shifted, 1)
    return Trend(metric, trials, float(slope), float(intercept))


def _scaled(accuracy: ArrayLike) -> np.ndarray:
    return logit(np.clip(accuracy, _MARGIN, 1 - _MARGIN))
