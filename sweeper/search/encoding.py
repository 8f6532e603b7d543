"""An option's values as Optuna takes them. A choice goes by position, as it may be a list."""

import math
from typing import Any

from optuna import distributions

from sweeper.spec.space import Choice, Range


def distribution(axis: Choice | Range) -> distributions.BaseDistribution:
    if isinstance(axis, Choice):
        return distributions.CategoricalDistribution(list(range(len(axis.values))))
    high = axis.max if axis.count == math.inf else axis.at(int(axis.count) - 1)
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
