"""Which classes each winner takes for which."""

import io
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import PROBES
from sweeper.vision.analysis.predictions import read_predictions
from sweeper.vision.problem import problem_of

Label = int | tuple[int, ...]
"""That of a pair is a sorted tuple."""
COLUMNS = ["contestant", "label", "predicted", "count"]


def count_confusions(snapshot: Snapshot, metric: str, with_names: bool = False) -> pd.DataFrame:
    """Summed over the seeds that measure each contestant. What never happened has no row."""
    names, rows = class_names(snapshot) if with_names else [], []
    for contestant, evidence in snapshot.evidence.items():
        counts = Counter[tuple[Label, Label]]()
        # One run at a time, since a group of large sets has millions of answers.
        for trial in evidence.complete(metric):
            for run in read_predictions(snapshot, [trial], metric):
                answers = np.hstack([np.sort(run.labels), np.sort(run.predicted)])
                for row, count in zip(*_counted(answers), strict=True):
                    half = len(row) // 2
                    counts[_label(row[:half]), _label(row[half:])] += count
        for pair in sorted(
            counts, key=lambda pair: [np.atleast_1d(each).tolist() for each in pair]
        ):
            shown = [name_of(each, names) for each in pair] if with_names else pair
            rows.append((contestant, *shown, counts[pair]))
    return pd.DataFrame(rows, columns=COLUMNS)


def class_names(snapshot: Snapshot) -> list[str]:
    """A sweep that didn't record them may have them among its probes, and else has numbers."""
    problem = problem_of(snapshot.sweep)
    if problem.class_names:
        return problem.class_names
    for trial in (trial for trial in snapshot.trials if PROBES in trial.files):
        return np.load(io.BytesIO(snapshot.read(trial, PROBES)))["class_names"].tolist()
    return list(map(str, range(problem.task.classes)))


def name_of(label: Label, names: Sequence[str]) -> str:
    return "+".join(names[each] for each in np.atleast_1d(label))


def _counted(answers: np.ndarray) -> tuple[list[list[int]], list[int]]:
    counts = pd.DataFrame(answers).value_counts(sort=False)
    return list(map(list, counts.index)), counts.tolist()


def _label(classes: list[int]) -> Label:
    """Beside pairs, a single object's other class is negative."""
    real = tuple(int(each) for each in classes if each >= 0)
    return real[0] if len(real) == 1 else real
