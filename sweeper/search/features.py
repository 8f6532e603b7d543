"""A space as a Gaussian process sees it. A place is a point as a share of each axis, 0 up to 1."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sweeper.search.encoding import share_of, value_at
from sweeper.spec.space import Choice, Point, Range

_MOST_LISTED = 64
"""A range with more values than this is treated as continuous."""
_BENDS = np.array([1, 0.5, 0.25])
"""A trend is likelier than a peak, and a peak than a wave."""
_LEGENDRE = np.array([[0, -0.5, 0], [1, 0, -1.5], [0, 1.5, 0], [0, 0, 2.5]]) * np.sqrt([3, 5, 7])
_CURVES = _LEGENDRE * _BENDS / np.sqrt(2 * _BENDS @ _BENDS)
"""The coefficients of those three shapes, as polynomials from -1 to 1."""
_QUIRK = 0.2
"""How far each of a list of numbers may lie off the curve through them. They may be mere codes."""


class _Option:
    def __init__(self, axis: Choice | Range) -> None:
        self.axis, self.count = axis, 0
        self.is_ordered = axis.count > 2 and (
            isinstance(axis, Range) or all(type(value) in (int, float) for value in axis.values)
        )
        if isinstance(axis, Range) and axis.count > _MOST_LISTED:
            return
        self.count = count = int(axis.count)
        self._values = list(map(axis.at, range(count)))
        self._table = (np.eye(count) - 1 / count) / np.sqrt(2 - 2 / count)
        if self.is_ordered and isinstance(axis, Range):
            self._table = _curves(share_of(axis, np.array(self._values)))
        elif self.is_ordered:
            # By rank, since people space a list by what they think an equal step.
            self._values.sort()
            ranks = (np.arange(count) + 0.5) / count
            self._table = np.column_stack([_curves(ranks), _QUIRK * self._table])
        self._positions = {repr(value): at for at, value in enumerate(self._values)}

    def shares(self, values: list[Any]) -> np.ndarray:
        if isinstance(self.axis, Choice):
            positions = np.array([self._positions[repr(value)] for value in values])
        elif self.count:
            positions = np.round((np.array(values) - self.axis.min) / (self.axis.step or 1))
        else:
            return share_of(self.axis, np.array(values, float))
        return (positions + 0.5) / self.count

    def value(self, share: float) -> Any:
        return self._values[int(share * self.count)] if self.count else value_at(self.axis, share)

    def features(self, shares: np.ndarray) -> np.ndarray:
        """Centred, and scaled so that two random values lie a squared distance of about 1 apart."""
        return self._table[(shares * self.count).astype(int)] if self.count else _curves(shares)


def _curves(shares: np.ndarray) -> np.ndarray:
    return np.asarray(np.vander(2 * shares - 1, len(_CURVES), increasing=True) @ _CURVES)


class Features:
    """A block for each option, and one for each group of options that take the same values.

    Such options are often one choice made for each layer, and what suits one tends to suit all.
    """

    def __init__(self, axes: Mapping[str, Choice | Range]) -> None:
        self._options = {key: _Option(axis) for key, axis in axes.items()}
        self.counts = np.array([option.count for option in self._options.values()])
        """How many values each option has, or 0 where it is continuous."""
        alike = defaultdict(list)
        for at, axis in enumerate(axes.values()):
            alike[repr(axis)].append(at)
        self._groups = [group for group in alike.values() if len(group) > 1]
        widths = [block.shape[1] for block in self._blocks(np.zeros((1, len(axes))))]
        self.blocks = np.repeat(np.arange(len(widths)), widths)
        self.weights = np.array([2.0] * len(axes) + [1.0] * len(self._groups)) / len(axes)
        self.hunch = np.zeros(len(self.blocks))
        """Times the features, the score to expect before any result. It falls towards the ends of
        each range, since people put a range around what they think good."""
        for at, option in enumerate(self._options.values()):
            if option.is_ordered:
                self.hunch[sum(widths[:at]) + 1] = -1 / _CURVES[2, 1] / np.sqrt(len(axes))

    def places(self, points: Sequence[Point]) -> np.ndarray:
        """NaN for the options that the points leave out."""
        places = np.full((len(points), len(self._options)), np.nan)
        for at, (key, option) in enumerate(self._options.items()):
            if key in points[0]:
                places[:, at] = option.shares([point[key] for point in points])
        return places

    def point(self, place: np.ndarray) -> Point:
        shares = zip(self._options.items(), place.tolist(), strict=True)
        return {key: option.value(share) for (key, option), share in shares}

    def snapped(self, places: np.ndarray) -> np.ndarray:
        """So that two places are equal where their points are."""
        places = places.clip(0, 1)
        positions = np.minimum(np.floor(places * self.counts), self.counts - 1)
        return np.where(self.counts > 0, (positions + 0.5) / np.maximum(self.counts, 1), places)

    def of(self, places: np.ndarray) -> np.ndarray:
        return np.concatenate(self._blocks(places), axis=1)

    def _blocks(self, places: np.ndarray) -> list[np.ndarray]:
        own = list(map(_Option.features, self._options.values(), places.T))
        return own + [np.sum([own[at] for at in g], 0) / np.sqrt(len(g)) for g in self._groups]
