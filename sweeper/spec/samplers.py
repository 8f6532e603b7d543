"""The samplers that `search.sampler` can name."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from sweeper.spec.space import Point, Space

GRACE_CONFIGS = 4
"""A contestant's first configs are never pruned: there is too little to compare them with."""


class Sampler(NamedTuple):
    """Lists every point to try, or has Optuna draw them, or else follows a Sobol sequence."""

    listing: Callable[[Space], Iterator[Point]] | None = None
    drawing: Callable[[Any, int], Any] | None = None
    """From `optuna.samplers` and a seed."""
    start: str | None = None
    """For a sampler that learns, the one that stands in until there are results to learn from."""

    @property
    def learns(self) -> bool:
        return self.start is not None


SAMPLERS = {
    "tpe": Sampler(
        drawing=lambda optuna, seed: optuna.TPESampler(seed=seed, n_startup_trials=0),
        start="random",
    ),
    "gp": Sampler(
        drawing=lambda optuna, seed: optuna.GPSampler(seed=seed, n_startup_trials=0),
        start="qmc",
    ),
    "qmc": Sampler(),
    "random": Sampler(drawing=lambda optuna, seed: optuna.RandomSampler(seed)),
    "grid": Sampler(listing=Space.grid),
    "ablation": Sampler(listing=Space.ablations),
}
if TYPE_CHECKING:
    SamplerName = str
else:
    SamplerName = Literal[*SAMPLERS]


def blind_configs(trials: int) -> int:
    """How many configs must have ended before a sampler learns from them."""
    return min(10, max(3, trials // 3))


def default_parallel(sampler: str, trials: int) -> int | None:
    """How many of a contestant's configs may train at once, so that the sampler still learns."""
    limit = max(2, trials // 4)
    has_time_to_learn = blind_configs(trials) + limit <= trials
    return limit if SAMPLERS[sampler].learns and has_time_to_learn else None
