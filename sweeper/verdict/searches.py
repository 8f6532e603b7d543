"""What the searches tried, what a smaller budget would have found, and which options mattered."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import scipy

from sweeper.record.selection import Candidate, as_loss, ranked
from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import State
from sweeper.spec.metrics import Metric
from sweeper.spec.search import SAMPLERS
from sweeper.spec.space import Choice, Point, Range
from sweeper.spec.sweep import Sweep
from sweeper.stats.spread import ALPHA

_MOSTLY_KNOWN = 0.95
# tests/analysis/test_importance_calibration.py is the evidence for these.
SAMPLERS_CHECKED = ("random", "qmc", "tpe", "gp")
MIN_CONFIGS, CONFIGS_PER_TERM = 20, 4
_DEGREE = 3
_STANDINGS = {"complete": 0, "pruned": 1, "diverged": 2}


class Tried(NamedTuple):
    contestant: str
    config_id: str
    point: Point
    state: State
    score: float
    """The objective, over the search's seeds. A pruned config has its last; a lost one has NaN."""
    is_winner: bool


def configs_tried(snapshot: Snapshot) -> list[Tried]:
    """In the order in which they began."""
    sweep, tried = snapshot.sweep, []
    winners = {
        each.first.key for contestant in sweep.contestants for each in snapshot.winners(contestant)
    }
    for config in snapshot.candidates:
        first, state = config.first, state_of(config, sweep.search.repeats)
        is_scored = state in ("complete", "pruned") and config.has(sweep.objective)
        score = config.mean(sweep.objective) if is_scored else math.nan
        is_winner = first.key in winners
        tried.append(Tried(first.contestant, first.config_id, first.point, state, score, is_winner))
    return tried


def state_of(config: Candidate, repeats: int) -> State:
    """That of its worst seed."""
    if config.is_complete(repeats):
        return "complete"
    states = {trial.state for trial in config.search}
    worst_first: tuple[State, ...] = ("diverged", "pruned", "failed", "interrupted")
    return next((state for state in worst_first if state in states), "running")


def expected_best(snapshot: Snapshot, contestant: str) -> list[float]:
    """For a sampler that doesn't learn: the mean best objective over all sets of 1, 2, ... configs.

    The final score of a pruned or lost config is unknown. So a count is NaN while over one in
    twenty of its sets holds no other, and such a set is left out of the mean.
    """
    sweep, searches = snapshot.sweep, _ended(snapshot, contestant)
    configs = [config for search in searches for config in search]
    best_first = ranked(configs, sweep.objective, sweep.search.repeats)
    scores = np.array([config.mean(sweep.objective) for config in best_first])
    behind = len(configs) - np.arange(len(scores) + 1)
    none_better, curve = np.ones(len(behind)), []
    for drawn in range(max(map(len, searches), default=0)):
        none_better *= np.maximum(0, behind - drawn) / (len(configs) - drawn)
        wins = -np.diff(none_better)
        curve.append(float(wins @ scores / wins.sum()) if wins.sum() >= _MOSTLY_KNOWN else math.nan)
    return curve


def best_so_far(snapshot: Snapshot, contestant: str) -> list[float]:
    """After each config in turn, on average over the searches; NaN until each has a score."""
    objective, repeats = snapshot.sweep.objective, snapshot.sweep.search.repeats
    better = np.fmin if objective.is_minimised else np.fmax
    histories = [
        better.accumulate([c.mean(objective) if c.is_complete(repeats) else math.nan for c in each])
        for each in _ended(snapshot, contestant)
    ]
    return [fmean(bests) for bests in zip(*histories, strict=False)]


def _ended(snapshot: Snapshot, contestant: str) -> list[list[Candidate]]:
    searches: dict[int, list[Candidate]] = {}
    for config in snapshot.configs_of(contestant):
        if all(trial.is_over for trial in config.search):
            searches.setdefault(config.first.search, []).append(config)
    return list(searches.values())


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
        key: terms_of(axis, [each.point[key] for each in judged])
        for key, axis in sweep.contestants[contestant].searched.items()
        if len({repr(each.point[key]) for each in judged}) > 1
    }
    if len(terms) < 2:
        raise NoImportanceError("fewer than two options took several values")
    needed = max(MIN_CONFIGS, CONFIGS_PER_TERM * sum(own.shape[1] for own in terms.values()))
    if len(judged) < needed:
        raise NoImportanceError(f"ranking these options takes at least {needed} finished configs")
    if sweep.search.sampler == "gp":
        # Its only poor configs may be its first, which are never pruned and would rank too high.
        judged = [c._replace(state="complete") if c.state == "pruned" else c for c in judged]
    ranks = _ranks(judged, sweep.objective)
    explained = {key: _explained(ranks, terms, key) for key in terms}
    if not (total := sum(explained.values())):
        why = ", as gp seldom tries poor values, whereas qmc does" * (sweep.search.sampler == "gp")
        raise NoImportanceError(f"no option stands out from the noise{why}")
    return {key: explained[key] / total for key in sorted(terms, key=lambda key: -explained[key])}


def is_association(sweep: Sweep) -> bool:
    """Whether the choice of configs, or how long they trained, depended on earlier results."""
    return SAMPLERS[sweep.search.sampler].learns or sweep.search.pruner != "none"


def _has_standing(config: Tried) -> bool:
    return config.state == "diverged" or not math.isnan(config.score)


def _ranks(configs: list[Tried], objective: Metric) -> np.ndarray:
    """Only the order counts, so that stopped configs can rank below complete ones."""
    standings = [(_STANDINGS[c.state], np.nan_to_num(as_loss(c.score, objective))) for c in configs]
    _, places, ties = np.unique(standings, axis=0, return_inverse=True, return_counts=True)
    return (ties.cumsum() - ties / 2)[places.ravel()]


def terms_of(axis: Choice | Range, values: list[Any]) -> np.ndarray:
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
    if not spent or scipy.special.fdtrc(spent, spare, max(0, gain) / spent / noise) > ALPHA / len(
        terms
    ):
        return 0.0
    return gain - spent * noise


def _fit(ranks: np.ndarray, terms: list[np.ndarray]) -> tuple[float, int]:
    """The squared error of least squares, and the degrees of freedom that it used."""
    design = np.column_stack([np.ones(len(ranks)), *terms])
    weights, _, used, _ = np.linalg.lstsq(design, ranks)
    return float(((ranks - design @ weights) ** 2).sum()), int(used)
