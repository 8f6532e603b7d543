"""The `search` block of a spec, and the samplers that it can name."""

import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from sweeper.spec.options import Options
from sweeper.spec.space import Point, Space

GRACE_CONFIGS = 4
"""A contestant's first configs are never pruned: there is too little to compare them with."""


class Sampler(NamedTuple):
    """Lists every point to try, or names one of Optuna's, or else is one of Sweeper's own."""

    listing: Callable[[Space], Iterator[Point]] | None = None
    drawing: Callable[[Any, int], Any] | None = None
    """From `optuna.samplers` and a seed."""
    start: str | None = None
    """For a sampler that learns, the one that stands in until there are results to learn from."""
    most_blind: int = 10
    recalls: int | None = None
    """How many configs it considers where `learn_from` gives no number."""

    def blind(self, trials: int) -> int:
        """How many configs must have ended before it learns from them."""
        return min(self.most_blind, blind_configs(trials))

    @property
    def learns(self) -> bool:
        return self.start is not None


SAMPLERS = {
    "tpe": Sampler(
        drawing=lambda optuna, seed: optuna.TPESampler(seed=seed, n_startup_trials=0),
        start="random",
    ),
    "gp": Sampler(start="qmc", most_blind=4, recalls=100),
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
    """The opening of a search, in which a sampler may not yet have learned anything."""
    return max(3, trials // 3)


def default_parallel(sampler: str, trials: int) -> int | None:
    """How many of a contestant's configs may train at once, so that the sampler still learns."""
    limit = max(2, trials // 4)
    has_time_to_learn = SAMPLERS[sampler].blind(trials) + limit <= trials
    return limit if SAMPLERS[sampler].learns and has_time_to_learn else None


Design = Literal["full", "one_at_a_time"]
MOST_REPEATED = 1000
"""Searches of a contestant, or seeds that a margin gives a winner."""
MOST_TIMED_TRIALS = 10_000
"""What `trials` is under a `training_time`, unless the spec gives both."""
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def _as_seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not re.fullmatch(r"(\s*\d+(\.\d+)?\s*(s|min|m|h|d))+\s*", value):
        raise ValueError(f"{value!r} is not a duration. Give seconds, or write 90s, 45m or 1h30m.")
    parts = re.findall(r"([\d.]+)\s*([a-z]+)", value)
    return sum(float(amount) * _SECONDS[unit] for amount, unit in parts)


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, dict) else value


class Search(Options):
    sampler: SamplerName = "gp"
    trials: PositiveInt = 20
    training_time: Annotated[PositiveFloat, BeforeValidator(_as_seconds)] | None = None
    """A search starts no further config once its trials have trained for so long in all."""
    searches: int = Field(1, ge=1, le=MOST_REPEATED)
    """How many independent searches each contestant gets, each with its own winner."""
    pruner: Literal["asha", "median", "none"] = "asha"
    prune_after: float = Field(0.25, ge=0.01, le=0.5)
    """The share of its training that every trial gets. Its default follows the schedule."""
    repeats: PositiveInt = 1
    confirm: int = Field(3, ge=0)
    keep: NonNegativeInt | Literal["all"] = 5
    seed: int = 0
    max_params: PositiveInt | None = None
    time_limit: Annotated[PositiveFloat, BeforeValidator(_as_seconds)] | None = None
    trial_timeout: Annotated[PositiveFloat, BeforeValidator(_as_seconds)] | None = None
    stall_timeout: Annotated[float, BeforeValidator(_as_seconds), Field(ge=5)] | None = 900.0
    """How long one step or batch may take before its trial counts as hung."""
    max_failures: int = Field(10, ge=0)
    parallel: PositiveInt | None = None
    """The most trials of one search at a time. Its default follows the sampler."""
    learn_from: int | None = Field(None, ge=50, le=1_000_000)
    """The most configs that the sampler considers for a proposal. Its default follows `trials`."""
    design: Design = "full"
    margin: PositiveFloat | None = None
    """The smallest gap in the sweep's score that matters."""
    max_confirm: int = Field(20, ge=2, le=MOST_REPEATED)
    """The most confirmations of each winner that a margin may call for."""
    max_searches: int = Field(5, ge=1, le=MOST_REPEATED)
    """The most searches that a margin may call for."""
    start_from: Annotated[tuple[dict[str, Any], ...], BeforeValidator(_as_list)] = ()

    @property
    def runs_in_full(self) -> bool:
        return SAMPLERS[self.sampler].listing is not None
