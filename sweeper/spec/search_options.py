"""The `search` block of a spec."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from sweeper.options import Options
from sweeper.spec.samplers import SAMPLERS, SamplerName

_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def _as_seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not re.fullmatch(r"(\s*\d+(\.\d+)?\s*(s|min|m|h|d))+\s*", value):
        raise ValueError(f"{value!r} is not a duration. Give seconds, or write 90s, 45m or 1h30m.")
    parts = re.findall(r"([\d.]+)\s*([a-z]+)", value)
    return sum(float(amount) * _SECONDS[unit] for amount, unit in parts)


class Search(Options):
    sampler: SamplerName = "tpe"
    trials: PositiveInt = 20
    pruner: Literal["asha", "median", "none"] = "asha"
    repeats: PositiveInt = 1
    confirm: int = Field(3, ge=0)
    keep: NonNegativeInt | Literal["all"] = 5
    seed: int = 0
    max_params: PositiveInt | None = None
    time_limit: Annotated[PositiveFloat, BeforeValidator(_as_seconds)] | None = None
    max_failures: int = Field(10, ge=0)

    @property
    def runs_in_full(self) -> bool:
        return SAMPLERS[self.sampler].listing is not None
