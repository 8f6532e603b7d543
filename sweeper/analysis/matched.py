"""Robustness at equal clean accuracy, read off the learning curves.

Shifted accuracy rises with clean accuracy, so a model can look robust by being trained further.
"""

from itertools import pairwise

import pandas as pd

from sweeper.analysis.evidence import gather
from sweeper.analysis.intervals import mean_interval
from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import Trial

CLEAN = "val/clean"

Track = list[tuple[float, float]]
"""Clean and shifted accuracy at each evaluation."""


def track(trial: Trial, metric: str) -> Track:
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


def matched_accuracy(snapshot: Snapshot, metric: str) -> pd.DataFrame:
    """A row (clean, arm, mean, low, high, seeds) for each arm at each level shared by two or more.

    The levels are each arm's own ceiling: the highest clean accuracy that all its seeds reach. An
    arm counts at a level only if all its seeds pass through it, since a subset would be biased.
    """
    tracks = {
        each.arm: [track(trial, metric) for trial in each.complete()] for each in gather(snapshot)
    }
    tracks = {arm: seeds for arm, seeds in tracks.items() if seeds and all(seeds)}
    ceilings = {min(max(points)[0] for points in seeds) for seeds in tracks.values()}
    rows = []
    for level in sorted(ceilings, reverse=True):
        at_level = []
        for arm, seeds in tracks.items():
            scores = [y for points in seeds if (y := shifted_at(points, level)) is not None]
            if len(scores) == len(seeds):
                at_level.append((level, arm, *mean_interval(scores).clipped(metric), len(scores)))
        if len(at_level) > 1:
            rows += at_level
    return pd.DataFrame(rows, columns=["clean", "arm", "mean", "low", "high", "seeds"])
