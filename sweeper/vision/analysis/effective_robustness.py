"""Effective robustness: shifted accuracy beyond what a model's clean accuracy predicts.

Across models, shifted accuracy tends to follow clean accuracy along a line, on logit scales (Taori
et al., 2020). Here the line is fitted to all the trials of the sweep that trained to the end.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import Trial
from sweeper.spec.metrics import Metric
from sweeper.vision.analysis.matched import CLEAN

MIN_TRIALS = 5
_MARGIN = 0.001
"""Keeps accuracies of 0 and 1 on the scale."""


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
