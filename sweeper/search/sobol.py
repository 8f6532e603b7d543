"""Evenly spread points, the same for all contestants in each option that they share.

An option's value depends only on the seed, the option and the step, so nothing has to be stored
for a restart. Optuna's QMCSampler counts its own steps and scrambles all dimensions together, so
contestants with different options would get different points from it.
"""

import random
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache, reduce
from itertools import chain
from operator import xor
from pathlib import Path

import numpy as np
import scipy

from sweeper.search.encoding import value_at
from sweeper.spec.seeds import derive_seed
from sweeper.spec.space import Point, Space
from sweeper.spec.sweep import Sweep

_DIGITS = 30
_TABLE = Path(scipy.__file__).parent / "stats/_sobol_direction_numbers.npz"
_STAND_INS = 8
"""How many other values of some options are offered before more options are given up."""


def by_sharing(contestants: Mapping[str, Space]) -> list[str]:
    """The searched options: the learning rate first, and then those that most contestants share.

    This is their order in the sequence, whose first dimensions are the most evenly combined.
    """
    counts = Counter(key for space in contestants.values() for key in space.searched)
    return sorted(counts, key=lambda key: (key != "training.lr", -counts[key], key))


class SobolPoints:
    def __init__(self, sweep: Sweep, contestant: str) -> None:
        self._seed, self._axes = sweep.search.seed, sweep.contestants[contestant].searched
        # An option keeps its dimension when a rerun adds arms or options.
        orders = map(by_sharing, (*sweep.earlier_contestants, sweep.contestants))
        self._dimensions = list(dict.fromkeys(chain(*orders)))
        self._keys = [key for key in by_sharing(sweep.contestants) if key in self._axes]

    def offers(self, step: int) -> Iterator[Point]:
        """The step's point, and then stand-ins for when that is a repeat or can't be built.

        They give up the least shared options first, which keeps the contestant in step.
        """
        shares = {key: self._share(key, step) for key in self._keys}
        yield self._point(shares)
        rng = random.Random(derive_seed(self._seed, "qmc", "stand-ins", step))
        for kept in reversed(range(len(self._keys))):
            key, *less_shared = self._keys[kept:]
            for turn in range(1, _STAND_INS):
                yield self._point(shares | {key: (shares[key] + turn / _STAND_INS) % 1})
            for _ in range(_STAND_INS * len(less_shared)):
                yield self._point(shares | {other: rng.random() for other in (key, *less_shared)})

    def _point(self, shares: dict[str, float]) -> Point:
        return {key: value_at(axis, shares[key]) for key, axis in self._axes.items()}

    def _share(self, key: str, step: int) -> float:
        """Owen's scrambling: a coin flips each binary digit, with a coin for each prefix."""
        digits = f"{_unscrambled(self._dimensions.index(key), step):0{_DIGITS}b}"
        coins = (derive_seed(self._seed, "qmc", key, digits[:at]) % 2 for at in range(_DIGITS))
        return sum((int(digits[at]) ^ coin) / 2 ** (at + 1) for at, coin in enumerate(coins))


def _unscrambled(dimension: int, step: int) -> int:
    """The digits of `scipy.stats.qmc.Sobol`, which takes a second to import."""
    if not _TABLE.exists():  # SciPy doesn't promise to keep it there.
        sequence = scipy.stats.qmc.Sobol(dimension + 1, scramble=False, bits=_DIGITS)
        return int(sequence.random_base2(step.bit_length())[step, dimension] * 2**_DIGITS)
    gray = step ^ step >> 1
    return reduce(xor, (n for at, n in enumerate(_directions(dimension)) if gray >> at & 1), 0)


@cache
def _directions(dimension: int) -> list[int]:
    """Joe and Kuo's direction numbers, from the table that comes with SciPy."""
    numbers = [1] * _DIGITS
    if dimension:
        with np.load(_TABLE) as table:
            polynomial, first = int(table["poly"][dimension]), table["vinit"][dimension].tolist()
        degree = polynomial.bit_length() - 1
        numbers = first[:degree]
        while len(numbers) < _DIGITS:
            backs = (back for back in range(1, degree + 1) if polynomial >> degree - back & 1)
            numbers.append(reduce(xor, (numbers[-n] << n for n in backs), numbers[-degree]))
    return [number << _DIGITS - 1 - at for at, number in enumerate(numbers)]
