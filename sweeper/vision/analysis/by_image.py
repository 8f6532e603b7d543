"""Results image by image: each run's answers, their agreement, and accuracy by viewpoint."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sweeper.record.evidence import Evidence
from sweeper.record.snapshot import Snapshot
from sweeper.spec.space import arm_of
from sweeper.vision.analysis.predictions import Predictions, read_predictions, share_right
from sweeper.vision.measures import probabilities_of
from sweeper.vision.problem import problem_of


@dataclass(frozen=True, eq=False)
class Agreement:
    """Both frames have a row for each image of a scored set, in its order."""

    images: pd.DataFrame
    """source, label, wrong (how many runs miss it) and mistaken_for (their commonest answer).
    The label of a pair is a tuple."""
    by_arm: pd.DataFrame
    """For each contestant, the share of its runs that get the image right."""
    runs: dict[str, int]

    @property
    def always_wrong(self) -> pd.DataFrame:
        return self.images[self.images["wrong"] == sum(self.runs.values())]

    def summary(self) -> pd.DataFrame:
        """By contestant, the shares of images that all, some and none of its runs get right."""
        always, never = self.by_arm == 1, self.by_arm == 0
        shares = {"all": always.mean(), "some": (~always & ~never).mean(), "none": never.mean()}
        return pd.DataFrame({"runs": self.runs, **shares}).rename_axis("arm").reset_index()


def agreement(runs: list[Predictions]) -> Agreement:
    """Of one or more runs on the same scored set."""
    by_contestant: dict[str, list[Predictions]] = {}
    for run in runs:
        by_contestant.setdefault(run.trial.contestant, []).append(run)
    is_wrong = ~np.stack([run.is_right for run in runs], axis=1)
    answers = np.sort(np.stack([run.predicted for run in runs], axis=1))  # [N, runs, K]
    mistaken_for: list[object] = [None] * len(is_wrong)
    for row in np.flatnonzero(is_wrong.any(axis=1)):
        mistakes = Counter(map(_as_label, answers[row, is_wrong[row]].tolist()))
        mistaken_for[row] = mistakes.most_common(1)[0][0]
    images = {
        "source": runs[0].source,
        "label": list(map(_as_label, np.sort(runs[0].labels).tolist())),
        "wrong": is_wrong.sum(axis=1),
        "mistaken_for": pd.Series(mistaken_for, dtype=object),
    }
    return Agreement(
        pd.DataFrame(images),
        pd.DataFrame({name: share_right(own) for name, own in by_contestant.items()}),
        {name: len(own) for name, own in by_contestant.items()},
    )


def prediction_frame(snapshot: Snapshot, runs: list[Predictions], split: str) -> pd.DataFrame:
    """A row for each run and image."""
    frames = [
        pd.DataFrame(
            {
                "run_id": snapshot.run_ids.get(run.trial.key),
                "arm": arm_of(run.trial.contestant),
                "image": np.arange(rows.stop - rows.start),
                "label": _as_labels(run.labels[rows]),
                "predicted": _as_labels(run.predicted[rows]),
                "confidence": run.confidence[rows],
                "set": f"{split}/{name}",
                "source": run.source[rows],
                "contestant": run.trial.contestant,
                "config_id": run.trial.config_id,
                "stage": run.trial.stage,
            }
            | _probability_columns(run, rows)
        )
        for run in runs
        for name, rows in run.sets.items()
    ]
    return pd.concat(frames, ignore_index=True)


def _probability_columns(run: Predictions, rows: slice) -> dict[str, np.ndarray]:
    by_class = () if run.log_odds is None else probabilities_of(run.log_odds[rows]).T
    return {f"probability_{number}": column for number, column in enumerate(by_class)}


def _as_labels(classes: np.ndarray) -> Any:
    """Pairs are sorted, so that a right answer equals its label."""
    named = classes[:, (classes >= 0).any(axis=0)]
    return named[:, 0] if named.shape[1] == 1 else list(map(tuple, np.sort(named).tolist()))


class Viewpoints(NamedTuple):
    """Both frames are by elevation (rows) and azimuth."""

    accuracy: pd.DataFrame
    familiar: pd.DataFrame


def viewpoint_accuracy(snapshot: Snapshot, evidence: Evidence) -> Viewpoints | None:
    """The winner's test accuracy from each viewpoint, where its images have any."""
    entries = problem_of(snapshot.sweep).suite.entries
    novel = [name for name, entry in entries.items() if entry["set"].startswith("novel-")]
    frames = [
        pd.DataFrame({**run.groups, "right": run.is_right, "familiar": name == "clean"})
        for name in ("clean", *novel)
        for run in read_predictions(snapshot, evidence.complete(), f"test/{name}")
        if run.groups.keys() >= {"azimuth", "elevation"}
    ]
    if not frames:
        return None
    cells = pd.concat(frames).pivot_table(["right", "familiar"], "elevation", "azimuth")
    return Viewpoints(cells["right"], cells["familiar"] > 0)


def _as_label(classes: list[int]) -> int | tuple[int, ...]:
    return classes[0] if len(classes) == 1 else tuple(classes)
