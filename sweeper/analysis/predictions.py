"""What trials predicted for each scored image."""

import io
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import PREDICTIONS, Trial, predictions_file


@dataclass(frozen=True)
class Predictions:
    """One trial on one scored set."""

    trial: Trial
    predicted: np.ndarray
    """[N, K]: the top K classes, best first."""
    labels: np.ndarray
    """[N, K]."""
    source: np.ndarray
    """[N]: the object that each image was made from."""
    groups: dict[str, np.ndarray]

    @property
    def is_right(self) -> np.ndarray:
        return matches(self.predicted, self.labels)


def matches(predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """[N]: whether the K predicted classes are the K labels, in any order."""
    return (np.sort(predicted, axis=1) == np.sort(labels, axis=1)).all(axis=1)


def read_predictions(snapshot: Snapshot, trials: Iterable[Trial], metric: str) -> list[Predictions]:
    """Of those of the trials that stored any for the metric."""
    found = []
    for trial in trials:
        scored_later = predictions_file(metric.partition("/")[2])
        name = scored_later if scored_later in trial.files else PREDICTIONS
        if metric not in trial.metrics or name not in trial.files:
            continue
        with np.load(io.BytesIO(snapshot.read(trial, name))) as stored:
            arrays = {
                key.removeprefix(f"{metric}/"): stored[key]
                for key in stored
                if key.startswith(f"{metric}/")
            }
        if arrays:
            predicted, labels, source = map(arrays.pop, ("predicted", "labels", "source"))
            groups = {key.removeprefix("group/"): values for key, values in arrays.items()}
            found.append(Predictions(trial, predicted, labels, source, groups))
    return found


def share_right(runs: list[Predictions]) -> np.ndarray:
    """[N]: the share of the runs that get each image right."""
    return np.mean([run.is_right for run in runs], axis=0)
