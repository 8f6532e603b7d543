"""What each listed value of a searched option was worth, by an additive fit to all the configs."""

import numpy as np
import scipy

from scripts.findings.contest import difference_text
from sweeper.errors import InputError
from sweeper.record.snapshot import Snapshot
from sweeper.spec.space import Choice
from sweeper.stats.spread import ALPHA
from sweeper.text import wording
from sweeper.verdict.intervals import Interval
from sweeper.verdict.searches import is_association, terms_of


def worth_of_values(snapshot: Snapshot, name: str) -> dict[str, str]:
    """Against the option's first value. Intervals are corrected for their number (Bonferroni)."""
    sweep = snapshot.sweep
    if is_association(sweep):
        raise InputError("options: the configs must be drawn blindly, and none pruned.")
    metric = sweep.selectable(name, "columns")
    fitted: dict[str, tuple[float, float, int]] = {}
    for contestant, space in sweep.contestants.items():
        configs = snapshot.ranking(contestant)
        if len(configs) < len(snapshot.configs_of(contestant)):
            raise InputError(f"options: {contestant} lost configs, so the rest would flatter it.")
        levels, curves = {}, [np.ones((len(configs), 1))]
        for key, axis in space.searched.items():
            values = [config.first.point[key] for config in configs]
            if not isinstance(axis, Choice):
                curves.append(terms_of(axis, values))
                continue
            for value in axis.values[1:]:
                subject = f"{contestant} {key}={wording.option_value(value)}"
                levels[subject] = [each == value for each in values]
        design = np.column_stack([*levels.values(), *curves])
        scores = np.array([config.mean(metric) for config in configs])
        fitted |= dict(zip(levels, _fit(design, scores), strict=False))
    column = {}
    for subject, (change, error, freedom) in fitted.items():
        reach = error * scipy.special.stdtrit(freedom, 1 - ALPHA / 2 / len(fitted))
        column[subject] = difference_text(Interval(change, change - reach, change + reach), metric)
    return column


def _fit(design: np.ndarray, scores: np.ndarray) -> list[tuple[float, float, int]]:
    """Each weight, its standard error and that error's degrees of freedom.

    Poor configs scatter more than good ones, so each config brings its own variance (HC3).
    """
    solver = np.linalg.pinv(design)
    weights, leverages = solver @ scores, np.einsum("ij,ji->i", design, solver)
    if np.linalg.matrix_rank(design) < len(weights) or np.isclose(leverages, 1).any():
        raise InputError("options: some value was tried too seldom to tell what it is worth.")
    residuals = (scores - design @ weights) / (1 - leverages)
    errors = np.sqrt(solver**2 @ residuals**2)
    freedom = len(scores) - len(weights)
    return [(weight, error, freedom) for weight, error in zip(weights, errors, strict=True)]
