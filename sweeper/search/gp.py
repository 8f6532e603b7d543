"""The `gp` sampler: it ranks points by how much a Gaussian process expects them to improve.

Optuna's GPSampler needs torch, is slow, and takes a list of numbers for categories.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial
from scipy.special import ndtr
from threadpoolctl import ThreadpoolController

from sweeper.search.encoding import decode, distribution, encode
from sweeper.search.features import Features
from sweeper.search.process import Process
from sweeper.search.suggestion import Outcome, normal_scores
from sweeper.spec.space import Point, Space

_ROUNDS, _CANDIDATES, _LEADERS = 3, 96, 3
_BOLDNESS = 1.5
"""The model's doubt is enlarged by this factor, or it would settle on the first good region."""
_OFFERED = sorted({int(1.3**step) - 1 for step in range(22)})
"""The ranks that are offered in turn. They thin out, as the best are alike: if one is a repeat or
can't be built, then so are many."""


class GaussianSampler(optuna.samplers.BaseSampler):
    """Gives ever less promising points. It is handed the outcomes, since to enter a hundred in a
    study takes several times as long as to learn from them."""

    def __init__(self, space: Space) -> None:
        self._axes, self._features = space.searched, Features(space.searched)
        self._offered = np.empty(0)
        self._begun: set[bytes] = set()
        self._noted = 0

    def note(self, history: Sequence[Outcome]) -> None:
        """Every config so far. None is offered again, even if it is no longer learned from."""
        if points := [outcome.point for outcome in history[self._noted :]]:
            self._begun.update(_keys(self._features.places(points)))
        self._noted = len(history)

    def offers(self, outcomes: Sequence[Outcome], given: Point, seed: int) -> Iterator[Point]:
        """Points that have the `given` values and are not among the outcomes."""
        # Threads gain nothing at this size, and stall while trials keep the cores busy.
        with _thread_pools().limit(limits=1, user_api="blas"):
            places = _ranked(self._features, outcomes, self._begun, given, seed)
        self._offered = places[[rank for rank in _OFFERED if rank < len(places)]]
        study, distributions = optuna.create_study(sampler=self), self.infer_relative_search_space()
        for _ in self._offered:
            params = study.ask(distributions).params
            yield {key: decode(axis, params[key]) for key, axis in self._axes.items()} | given

    def infer_relative_search_space(self, *_: Any, **__: Any) -> dict[str, BaseDistribution]:
        return {key: distribution(axis) for key, axis in self._axes.items()}

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        point = self._features.point(self._offered[trial.number])
        return {key: encode(self._axes[key], value) for key, value in point.items()}

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, name: str, values: BaseDistribution
    ) -> Any:
        """Optuna asks again where rounding makes it doubt that a value lies on a step."""
        return self.sample_relative(study, trial, {})[name]


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _ranked(
    features: Features, outcomes: Sequence[Outcome], begun: set[bytes], given: Point, seed: int
) -> np.ndarray:
    """Untried places, best first: random ones, and a climb from the best results."""
    rng = np.random.default_rng(seed)
    tried = features.places([outcome.point for outcome in outcomes])
    has_ended = np.array([outcome.losses is not None for outcome in outcomes])
    scores = _scores([outcome.losses for outcome in outcomes if outcome.losses], rng)
    known = features.of(tried)
    hunches = known @ features.hunch
    surprises = scores - hunches[has_ended]
    surprises -= surprises.mean()
    process = Process(known[has_ended], surprises, features.blocks, features.weights)
    leaders = tried[has_ended][np.argsort(-process.fitted - hunches[has_ended])[:_LEADERS]]
    if not has_ended.all():
        process.expect(known[~has_ended])
    best = (process.fitted + np.concatenate([hunches[has_ended], hunches[~has_ended]])).max()

    fixed, seen = features.places([given]), set(_keys(tried))
    found, gains = np.empty((0, tried.shape[1])), np.empty(0)
    for turn in range(_ROUNDS):
        drawn = _near(leaders, features.counts > 0, rng)
        if not turn:
            drawn[::2] = rng.random(drawn[::2].shape)
        drawn = np.where(np.isnan(fixed), features.snapped(drawn), fixed)
        keys = enumerate(_keys(drawn))
        fresh = {key: at for at, key in keys if key not in seen and key not in begun}
        if fresh:
            seen, drawn = seen | fresh.keys(), drawn[list(fresh.values())]
            mean, doubt = process.predict(unknown := features.of(drawn))
            gain = _expected_gain(mean + unknown @ features.hunch - best, _BOLDNESS * doubt)
            found, gains = np.concatenate([found, drawn]), np.concatenate([gains, gain])
            leaders = found[[gains.argmax()]]
    return found[np.argsort(-gains, kind="stable")]


def _keys(places: np.ndarray) -> list[bytes]:
    return list(np.ascontiguousarray(places).view(f"V{places[0].nbytes}").ravel().tolist())


def _scores(losses: list[tuple[float, ...]], rng: np.random.Generator) -> np.ndarray:
    """Higher is better. Several objectives become one, by weights that differ for each proposal."""
    scores = normal_scores(losses)
    if scores.shape[1] > 1:
        # The worst of the weighted losses can aim at any part of the front, which a sum can't.
        weighted = ndtr(scores) * rng.dirichlet(np.ones(scores.shape[1]))
        scores = normal_scores((weighted.max(1) + 0.05 * weighted.sum(1))[:, None])
    return np.asarray(-scores[:, 0] / (scores.std() or 1))


def _near(leaders: np.ndarray, is_listed: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each with one or two options changed: to any value or, if continuous, often by a step."""
    places, rows = leaders[np.arange(_CANDIDATES) % len(leaders)], np.arange(_CANDIDATES)
    for changed in (rows, rows[rng.random(_CANDIDATES) < 0.5]):
        options = rng.integers(len(is_listed), size=len(changed))
        anywhere, size, coin = rng.random((3, len(changed)))
        stepped = places[changed, options] + rng.normal(0, 0.3 * 0.03**size)
        places[changed, options] = np.where(is_listed[options] | (coin < 0.3), anywhere, stepped)
    return places


def _expected_gain(lead: np.ndarray, doubt: np.ndarray) -> np.ndarray:
    z = lead / doubt
    return np.asarray(lead * ndtr(z) + doubt * np.exp(-z * z / 2) / np.sqrt(2 * np.pi))
