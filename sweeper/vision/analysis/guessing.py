"""What a model scores if it has learned nothing."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import Trial
from sweeper.vision.analysis.predictions import read_predictions
from sweeper.vision.metrics import set_of
from sweeper.vision.problem import problem_of

_LUCKY = 1.96
"""Standard errors."""
_UNEVEN = 1.5
"""How many times its share the commonest class may have before it is worth naming."""


class Guessing(NamedTuple):
    accuracy: float
    with_luck: float
    """What it may reach on one sample of images."""
    manner: str


def best_guess(snapshot: Snapshot, trials: Sequence[Trial], metric: str) -> Guessing:
    """From the labels that one of the trials was scored on, or else from the number of classes."""
    sweep = snapshot.sweep
    objects = (
        2
        if set_of(metric) in problem_of(sweep).zero_shot_sets
        else problem_of(sweep).task.labels_per_image
    )
    even = 1 / max(1, math.comb(problem_of(sweep).task.classes, objects))
    runs = (run for trial in trials for run in read_predictions(snapshot, [trial], metric))
    if (run := next(runs, None)) is None:
        return Guessing(even, even, "chance")
    labels = np.sort(run.labels, axis=1)
    shares = {
        name: np.unique(labels[rows], axis=0, return_counts=True)[1].max() / len(labels[rows])
        for name, rows in run.sets.items()
    }
    share = float(run.combine(shares))
    luck = _LUCKY * math.sqrt(share * (1 - share) / len(np.unique(run.source)))
    manner = "always naming the commonest class" if share > _UNEVEN * even else "chance"
    return Guessing(share, share + luck, manner)
