"""An option's values as Optuna takes them. A choice goes by position, as it may be a list."""

import math
from typing import Any

import numpy as np
from optuna import distributions

from sweeper.spec.space import Choice, Range


def distribution(axis: Choice | Range) -> distributions.BaseDistribution:
    if isinstance(axis, Choice):
        return distributions.CategoricalDistribution(list(range(len(axis.values))))
    high = _last(axis)
    if axis.whole:
        return distributions.IntDistribution(
            int(axis.min), int(high), axis.log, int(axis.step or 1)
        )
    return distributions.FloatDistribution(axis.min, high, axis.log, axis.step)


def encode(axis: Choice | Range, value: Any) -> Any:
    return list(map(repr, axis.values)).index(repr(value)) if isinstance(axis, Choice) else value


def decode(axis: Choice | Range, sampled: float) -> Any:
    if isinstance(axis, Choice):
        return axis.at(int(sampled))
    return axis.at(round((sampled - axis.min) / axis.step)) if axis.step else sampled


def value_at(axis: Choice | Range, share: float) -> Any:
    """The value that lies `share` of the way along the axis, for a share from 0 to 1."""
    if share == 1 and isinstance(axis, Range):
        return _last(axis)
    if isinstance(axis, Choice) or (axis.count < math.inf and not axis.log):
        return axis.at(int(share * axis.count))
    low, high = _ends(axis)
    value = low * (high / low) ** share if axis.log else low + (high - low) * share
    return min(max(round(value) if axis.whole else value, axis.min), axis.max)


def share_of(axis: Range, values: np.ndarray) -> np.ndarray:
    """How far along the axis each value lies."""
    if axis.count < math.inf and not axis.log:
        return ((values - axis.min) / (axis.step or 1) + 0.5) / axis.count
    low, high = _ends(axis)
    shares = (
        np.log(values / low) / math.log(high / low) if axis.log else (values - low) / (high - low)
    )
    return np.asarray(shares)


def _last(axis: Range) -> float:
    return axis.max if axis.count == math.inf else axis.at(int(axis.count) - 1)


def _ends(axis: Range) -> tuple[float, float]:
    """Each whole number has the stretch that rounds to it."""
    return (axis.min - 0.5, axis.max + 0.5) if axis.whole else (axis.min, axis.max)
