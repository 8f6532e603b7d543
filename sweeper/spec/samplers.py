"""The samplers that `search.sampler` can name."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from sweeper.spec.space import Arm, Point


class Sampler(NamedTuple):
    """Either lists every point to try, or has Optuna draw them."""

    listing: Callable[[Arm], Iterator[Point]] | None = None
    drawing: Callable[[Any, int, int], Any] | None = None
    """From `optuna.samplers`, a seed and the number of first draws that learn nothing."""
    learns: bool = False
    """Whether its draws depend on earlier results."""


SAMPLERS = {
    "tpe": Sampler(
        drawing=lambda optuna, seed, blind: optuna.TPESampler(seed=seed, n_startup_trials=blind),
        learns=True,
    ),
    "random": Sampler(drawing=lambda optuna, seed, blind: optuna.RandomSampler(seed)),
    "grid": Sampler(listing=Arm.grid),
    "ablation": Sampler(listing=Arm.ablations),
}
if TYPE_CHECKING:
    SamplerName = str
else:
    SamplerName = Literal[*SAMPLERS]


def default_parallel(sampler: str, trials: int) -> int | None:
    """How many of a contestant's configs may train at once, so that the sampler still learns."""
    return max(2, trials // 4) if SAMPLERS[sampler].learns else None
