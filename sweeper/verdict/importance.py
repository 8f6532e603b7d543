"""How much of the order of a contestant's configs each searched option explains."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import fdtrc

from sweeper.spec.samplers import SAMPLERS
from sweeper.spec.space import Choice, Range
from sweeper.spec.sweep import Sweep
from sweeper.stats.spread import ALPHA
from sweeper.verdict.tried import Tried
from sweeper.vision.metrics import is_minimised

# tests/analysis/test_importance_calibration.py is the evidence for these.
SAMPLERS_CHECKED = ("random", "qmc", "tpe")
MIN_CONFIGS, CONFIGS_PER_TERM = 20, 4
_DEGREE = 3
_STANDINGS = {"complete": 0, "pruned": 1, "diverged": 2}


class NoImportanceError(Exception):
    """Its text says why the options can't be ranked."""


def importance(sweep: Sweep, contestant: str, tried: Sequence[Tried]) -> dict[str, float]:
    """Shares that sum to 1, largest first, from an additive fit to the configs' ranks.

    An option whose part in the fit could be luck gets 0, and one that never varied is left out.
    """
    if sweep.search.sampler not in SAMPLERS_CHECKED:
        raise NoImportanceError(
            f"its ranking has not been checked under the {sweep.search.sampler} sampler"
        )
    judged = [each for each in tried if each.contestant == contestant and _has_standing(each)]
    terms = {
        key: _terms(axis, [each.point[key] for each in judged])
        for key, axis in sweep.contestants[contestant].searched.items()
        if len({repr(each.point[key]) for each in judged}) > 1
    }
    if len(terms) < 2:
        raise NoImportanceError("fewer than two options took several values")
    needed = max(MIN_CONFIGS, CONFIGS_PER_TERM * sum(own.shape[1] for own in terms.values()))
    if len(judged) < needed:
        raise NoImportanceError(f"ranking these options takes at least {needed} finished configs")
    ranks = _ranks(judged, sweep.objective)
    explained = {key: _explained(ranks, terms, key) for key in terms}
    if not (total := sum(explained.values())):
        raise NoImportanceError("no option stands out from the noise")
    return {key: explained[key] / total for key in sorted(terms, key=lambda key: -explained[key])}


def is_association(sweep: Sweep) -> bool:
    """Whether the choice of configs, or how long they trained, depended on earlier results."""
    return SAMPLERS[sweep.search.sampler].learns or sweep.search.pruner != "none"


def _has_standing(config: Tried) -> bool:
    return config.state == "diverged" or not math.isnan(config.score)


def _ranks(configs: list[Tried], objective: str) -> np.ndarray:
    """Only the order counts, so that stopped configs can rank below complete ones."""
    sign = 1 if is_minimised(objective) else -1
    standings = [(_STANDINGS[c.state], np.nan_to_num(sign * round(c.score, 12))) for c in configs]
    _, places, ties = np.unique(standings, axis=0, return_inverse=True, return_counts=True)
    return (ties.cumsum() - ties / 2)[places.ravel()]


def _terms(axis: Choice | Range, values: list[Any]) -> np.ndarray:
    """[configs, terms]: a cubic for a range, and a level for each value of a choice."""
    names, codes = np.unique([repr(value) for value in values], return_inverse=True)
    if isinstance(axis, Choice) or len(names) <= _DEGREE:
        return np.eye(len(names))[codes, 1:]
    x = np.log(values) if axis.log else np.array(values, dtype=float)
    return np.vander((x - x.mean()) / x.std(), _DEGREE + 1)[:, :-1]


def _explained(ranks: np.ndarray, terms: dict[str, np.ndarray], key: str) -> float:
    """What the fit loses without this option, beyond what it would lose by chance."""
    left, used = _fit(ranks, list(terms.values()))
    left_without, used_without = _fit(ranks, [terms[other] for other in terms if other != key])
    gain, spent, spare = left_without - left, used - used_without, len(ranks) - used
    noise = max(left / spare, 1e-9)
    if not spent or fdtrc(spent, spare, max(0, gain) / spent / noise) > ALPHA / len(terms):
        return 0.0
    return gain - spent * noise


def _fit(ranks: np.ndarray, terms: list[np.ndarray]) -> tuple[float, int]:
    """The squared error of least squares, and the degrees of freedom that it used."""
    design = np.column_stack([np.ones(len(ranks)), *terms])
    weights, _, used, _ = np.linalg.lstsq(design, ranks)
    return float(((ranks - design @ weights) ** 2).sum()), int(used)
