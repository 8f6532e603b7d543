"""What a sampler that learns is told of the configs so far, and what it then suggests."""

import math
import random
from bisect import insort
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import optuna
from optuna.samplers import BaseSampler
from optuna.trial import TrialState
from scipy.special import ndtri

from sweeper.record.selection import Candidate
from sweeper.search.encoding import decode, distribution, encode
from sweeper.spec.metrics import Metric
from sweeper.spec.space import Point, Space

_IMITATED = 0.1
"""TPE draws near this best share of the results, whatever their scores."""


@dataclass(frozen=True)
class Outcome:
    point: Point
    losses: tuple[float, ...] | None = None
    """One for each objective, lower being better. None while the config trains."""

    @classmethod
    def of(cls, point: Point, config: Candidate, objectives: Sequence[Metric]) -> Self:
        """A pruned config counts by its last score."""
        if all(trial.state in ("complete", "pruned") for trial in config.search):
            return cls(point, tuple(map(config.loss, objectives)))
        return cls.lost(point, objectives)

    @classmethod
    def lost(cls, point: Point, objectives: Sequence[str]) -> Self:
        """It failed, diverged or can't be built. Told nothing, a sampler would keep going back."""
        return cls(point, (math.inf,) * len(objectives))


def can_learn(outcomes: Sequence[Outcome], wanted: int) -> bool:
    """Whether there are enough results, and so many with a score that no lost one is imitated."""
    ended = [outcome.losses for outcome in outcomes if outcome.losses]
    scored = sum(math.inf not in losses for losses in ended)
    return len(ended) >= wanted and scored >= _IMITATED * len(ended)


def suggest_point(
    sampler: BaseSampler, space: Space, objectives: int, outcomes: Sequence[Outcome], given: Point
) -> Point:
    """A point that has the `given` values."""
    axes = space.searched
    distributions = {key: distribution(axis) for key, axis in axes.items()}

    def encoded(point: Point) -> Point:
        return {key: encode(axes[key], value) for key, value in point.items()}

    # A new result moves every rank, so Optuna is told everything afresh.
    study = optuna.create_study(sampler=sampler, directions=["minimize"] * objectives)
    losses = [outcome.losses for outcome in outcomes if outcome.losses]
    scores = iter(normal_scores(losses).tolist())
    for outcome in outcomes:
        trial = optuna.trial.create_trial(
            state=TrialState.COMPLETE if outcome.losses else TrialState.RUNNING,
            values=next(scores) if outcome.losses else None,
            params=encoded(outcome.point),
            distributions=distributions,
        )
        study.add_trial(trial)
    study.enqueue_trial(encoded(given))
    params = study.ask(distributions).params
    return {key: decode(axis, params[key]) for key, axis in axes.items()} | given


def normal_scores(losses: Sequence[tuple[float, ...]] | np.ndarray) -> np.ndarray:
    """From ranks, so that one hopeless config does not hide the small gaps between good ones."""
    # Ties share their middle rank. SciPy's `rankdata` would take a tenth of a proposal's time.
    doubled = [
        ordered.searchsorted(column, "left") + ordered.searchsorted(column, "right")
        for column, ordered in zip(np.transpose(losses), np.sort(losses, axis=0).T, strict=True)
    ]
    return np.asarray(ndtri(np.transpose(doubled) / (2 * len(losses))))


_BEST_SHARE = 0.1


class History:
    def __init__(self, objectives: int) -> None:
        self.outcomes: list[Outcome] = []
        """In the order in which the configs began."""
        self._rankings: list[list[tuple[float, int]]] = [[] for _ in range(objectives)]

    def end(self, ordinal: int, outcome: Outcome) -> None:
        assert outcome.losses
        earlier, self.outcomes[ordinal] = self.outcomes[ordinal].losses, outcome
        for at, ranking in enumerate(self._rankings):
            if earlier:
                ranking.remove((earlier[at], ordinal))
            insort(ranking, (outcome.losses[at], ordinal))

    def at_most(self, limit: int | None, seed: int) -> list[Outcome]:
        """The best by each objective, which a sampler imitates, and a sample of the others."""
        if limit is None or len(self.outcomes) <= limit:
            return list(self.outcomes)
        best = max(1, int(limit * min(_BEST_SHARE, 0.5 / len(self._rankings))))
        chosen = {ordinal for ranking in self._rankings for _, ordinal in ranking[:best]}
        drawn = random.Random(seed).sample(range(len(self.outcomes)), limit)
        others = [ordinal for ordinal in drawn if ordinal not in chosen][: limit - len(chosen)]
        return [self.outcomes[ordinal] for ordinal in sorted([*chosen, *others])]
