"""The `search` block of a spec."""

import re
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from sweeper.spec.options import Options
from sweeper.spec.samplers import SAMPLERS, SamplerName

Design = Literal["full", "one_at_a_time"]
MOST_REPEATED = 1000
"""Searches of a contestant, or seeds that a margin gives a winner."""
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
    sampler: SamplerName = "tpe"
    trials: PositiveInt = 20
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
