"""Where the values of a searched option lie on an axis that runs from 0 to 1."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.ticker import MaxNLocator

from sweeper.spec.space import Choice, Range, distinct
from sweeper.text import wording

_MOST_TICKS = 5


class OptionScale:
    """Covers all that could have been tried. Listed values are evenly spaced."""

    def __init__(self, axes: Sequence[Choice | Range], tried: Sequence[Any]) -> None:
        ranges = [axis for axis in axes if isinstance(axis, Range)]
        listed = [value for axis in axes if isinstance(axis, Choice) for value in axis.values]
        values = distinct([*listed, *tried, *(end for r in ranges for end in (r.min, r.max))])
        are_numbers = all(type(value) in (int, float) for value in values)
        self._values = sorted(set(values)) if are_numbers else values
        self.is_continuous = bool(ranges) and are_numbers and len(self._values) > 1
        self.is_log = self.is_continuous and all(r.log for r in ranges) and min(values) > 0
        self._places = {self._name(v): (at + 0.5) / len(self) for at, v in enumerate(self._values)}

    def __len__(self) -> int:
        return len(self._values)

    def place(self, value: Any) -> float:
        if not self.is_continuous:
            return self._places[self._name(value)]
        ends = (self._values[0], value, self._values[-1])
        low, at, high = map(math.log, ends) if self.is_log else ends
        return (at - low) / (high - low)

    def label(self, option: str) -> str:
        return option.removeprefix("training.") + ", log scale" * self.is_log

    def ticks(self) -> tuple[list[float], list[str]]:
        if not self.is_continuous:
            return list(self._places.values()), list(map(wording.option_value, self._values))
        values = self._round_numbers()
        return list(map(self.place, values)), [f"{value:g}".replace("-", "−") for value in values]

    def _round_numbers(self) -> list[float]:
        low, high = self._values[0], self._values[-1]
        if self.is_log and high >= 10 * low:
            powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
            for leads in ((1, 2, 5), (1, 3), (1,)):
                found = [float(f"{lead}e{power}") for power in powers for lead in leads]
                if len(found := [each for each in found if low <= each <= high]) <= _MOST_TICKS:
                    break
            return found[:: math.ceil(len(found) / _MOST_TICKS)]
        is_whole = all(isinstance(value, int) for value in self._values)
        ticks = MaxNLocator(_MOST_TICKS, steps=[1, 2, 5, 10], integer=is_whole)
        return [each for each in ticks.tick_values(low, high) if low <= round(each, 12) <= high]

    @staticmethod
    def _name(value: Any) -> Any:
        """The same for 1 and 1.0, but not for True."""
        return value if type(value) in (int, float) else repr(value)
