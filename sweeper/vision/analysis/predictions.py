"""What trials predicted for each scored image."""

import io
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import PREDICTIONS, Trial, predictions_file
from sweeper.spec.metrics import is_scored, split_of
from sweeper.vision.metrics import is_calibration, set_of
from sweeper.vision.problem import problem_of
from sweeper.vision.suite import Suite
from sweeper.vision.task import GROUP

_NO_CLASS = -1


@dataclass(frozen=True)
class Predictions:
    """One trial on one metric's images. Those of a group, or of levels, follow one another."""

    trial: Trial
    predicted: np.ndarray
    """[N, K]: the top K classes, best first. Beside pairs, a single object's second class is -1."""
    labels: np.ndarray
    """[N, K]."""
    source: np.ndarray
    """[N]: the object that each image was made from."""
    groups: dict[str, np.ndarray]
    confidence: np.ndarray
    """[N]: the calibrated probability of the top class; NaN where none was stored."""
    sets: dict[str, slice]
    """The rows of each single set, such as `noise/3`."""
    combine: Callable[[Mapping[str, np.ndarray]], np.ndarray]
    """The metric, from the accuracies on `sets`."""
    resampled: np.ndarray | None = None
    """For a metric that is no accuracy, its values in a bootstrap that all runs share."""
    guessed: np.ndarray | None = None
    """For a metric of the user's, what `measures.guessed` gave."""
    log_odds: np.ndarray | None = None
    """[N, classes], if they were kept and asked for."""
    group: np.ndarray | None = None
    """[N]: each image's group, such as its patient, or its source in a set without groups."""

    @property
    def unit(self) -> np.ndarray:
        """[N]: images with the same number are not independent, and are resampled together."""
        return self.source if self.group is None else self.group

    @property
    def is_right(self) -> np.ndarray:
        return matches(self.predicted, self.labels)

    def accuracy(self, is_right: np.ndarray | None = None) -> float:
        """The metric, for this run or for other answers [N] on the same images."""
        right = self.is_right if is_right is None else is_right
        return float(self.combine({name: right[rows].mean() for name, rows in self.sets.items()}))


def matches(predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """[N]: whether the K predicted classes are the K labels, in any order."""
    return (np.sort(predicted, axis=1) == np.sort(labels, axis=1)).all(axis=1)


def read_predictions(
    snapshot: Snapshot, trials: Iterable[Trial], metric: str, with_probabilities: bool = False
) -> list[Predictions]:
    """Of those of the trials that stored any for the metric."""
    suite, found = problem_of(snapshot.sweep).suite, []
    names = suite.behind(metric) if is_scored(metric) and not is_calibration(metric) else []
    further = {"log_odds": ""} if with_probabilities else {}
    if figure := suite.figure_of(metric):
        further |= {"resampled": f"/{figure}", "guessed": f"/{figure}"}
    for trial in trials:
        if names and metric in trial.metrics:
            sets = _read_sets(snapshot, suite, trial, split_of(metric), names, further)
            if len(sets) == len(names):
                found.append(_joined(trial, sets, partial(_combine, suite, metric)))
    return found


def share_right(runs: list[Predictions]) -> np.ndarray:
    """[N]: the share of the runs that get each image right."""
    return np.mean([run.is_right for run in runs], axis=0)


def _combine(suite: Suite, metric: str, accuracies: Mapping[str, np.ndarray]) -> np.ndarray:
    return suite.combine(metric, accuracies.__getitem__, partial(np.min, axis=0))


def _read_sets(
    snapshot: Snapshot,
    suite: Suite,
    trial: Trial,
    split: str,
    names: list[str],
    further: dict[str, str],
) -> dict[str, dict[str, np.ndarray]]:
    """`further` arrays are stored as `KEY/SPLIT/NAME` and an ending, and are read only if named."""
    files: dict[str, Mapping[str, np.ndarray]] = {}
    sets = {}
    for name in names:
        scored_later = predictions_file(suite.listed_as.get(set_of(f"{split}/{name}"), name))
        file = scored_later if scored_later in trial.files else PREDICTIONS
        if file in trial.files and file not in files:
            files[file] = np.load(io.BytesIO(snapshot.read(trial, file)))
        if arrays := _below(files.get(file, {}), f"{split}/{name}/"):
            like = arrays.pop("like", None)
            sets[name] = ({} if like is None else _below(files[file], f"{like}/")) | arrays
            for key, ending in further.items():
                if (stored := f"{key}/{split}/{name}{ending}") in files[file]:
                    sets[name][key] = files[file][stored]
    return sets


def _below(stored: Mapping[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    return {key.removeprefix(prefix): stored[key] for key in stored if key.startswith(prefix)}


def _joined(
    trial: Trial,
    sets: dict[str, dict[str, np.ndarray]],
    combine: Callable[[Mapping[str, np.ndarray]], np.ndarray],
) -> Predictions:
    members = list(sets.values())
    most = max(member["labels"].shape[1] for member in members)

    def classes(key: str) -> np.ndarray:
        margins = [((0, 0), (0, most - member[key].shape[1])) for member in members]
        padded = map(partial(np.pad, constant_values=_NO_CLASS), (p[key] for p in members), margins)
        return np.concatenate(list(padded))

    def column(key: str) -> np.ndarray:
        return np.concatenate([p.get(key, np.full(len(p["source"]), np.nan)) for p in members])

    def combined(key: str) -> np.ndarray | None:
        is_kept = all(key in p for p in members)
        return combine({name: p[key] for name, p in sets.items()}) if is_kept else None

    shared = [
        key for key in members[0] if key.startswith("group/") and all(key in p for p in members)
    ]
    ends = np.cumsum([len(member["source"]) for member in members]).tolist()
    return Predictions(
        trial,
        classes("predicted"),
        classes("labels"),
        column("source"),
        {key.removeprefix("group/"): column(key) for key in shared},
        column("confidence").astype(np.float32),
        dict(zip(sets, map(slice, [0, *ends], ends), strict=False)),
        combine,
        combined("resampled"),
        combined("guessed"),
        column("log_odds") if all("log_odds" in p for p in members) else None,
        np.concatenate([p.get(f"group/{GROUP}", p["source"]) for p in members]),
    )
