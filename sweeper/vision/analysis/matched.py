"""Robustness at equal clean accuracy, read off the learning curves.

Shifted accuracy rises with clean accuracy, so a model can look robust by being trained further.
"""

from functools import partial
from itertools import pairwise

import pandas as pd

from sweeper.record.precision import measure_figure
from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import Trial
from sweeper.spec.metrics import Metric
from sweeper.verdict.intervals import own_intervals

CLEAN = Metric("val/clean", "max", "share")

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
    """A row (clean, arm, mean, low, high, seeds) for each arm at each level shared by two or more.

    The levels are each arm's own ceiling: the highest clean accuracy that all its seeds reach. An
    arm counts at a level only if all its seeds pass through it, since a subset would be biased.
    """
    gathered = snapshot.evidence
    tracks = {arm: [track(t, metric) for t in each.complete()] for arm, each in gathered.items()}
    tracks = {arm: seeds for arm, seeds in tracks.items() if seeds and all(seeds)}
    ceilings = {min(max(points)[0] for points in seeds) for seeds in tracks.values()}

    def read_off(level: float, trial: Trial) -> float | None:
        return shifted_at(track(trial, metric), level) if trial.state == "complete" else None

    rows = []
    for level in sorted(ceilings, reverse=True):
        measured = {
            arm: found
            for arm, seeds in tracks.items()
            if all(shifted_at(points, level) is not None for points in seeds)
            and (found := measure_figure(gathered[arm], partial(read_off, level)))
        }
        if len(measured) > 1:
            intervals = own_intervals(measured, metric).items()
            rows += [(level, arm, *interval, len(tracks[arm])) for arm, interval in intervals]
    return pd.DataFrame(rows, columns=["clean", "arm", "mean", "low", "high", "seeds"])
