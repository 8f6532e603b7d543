"""Where a contestant searches first after a rerun has widened its space.

Left to chance, a few more trials could all miss the new values. The winner would then no longer
lie at an edge, although nothing beyond it had been tried.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from sweeper.search.encoding import value_at
from sweeper.search.sobol import by_sharing
from sweeper.spec.space import Choice, Point, Range
from sweeper.spec.sweep import Sweep


def new_ground(sweep: Sweep, contestant: str) -> Iterator[Point]:
    """One option at a time, the most shared first: each added choice, and each added stretch."""
    spaces = [
        arms[contestant]
        for arms in (*sweep.earlier_contestants, sweep.contestants)
        if contestant in arms
    ]
    for before, after in pairwise(spaces):
        for key in by_sharing(sweep.contestants):
            old, new = before.axis(key), after.searched.get(key)
            if old and new:
                values = filter(spaces[-1].searched[key].holds, _added(old, new))
                yield from ({key: value} for value in values)


def _added(old: Choice | Range, new: Choice | Range) -> Iterator[Any]:
    if isinstance(new, Choice):
        yield from (value for value in new.values if not old.holds(value))
        return
    ends = old.values if isinstance(old, Choice) else [old.min, old.max]
    if all(map(new.holds, ends)):
        for low, high in ((max(ends), new.max), (new.min, min(ends))):
            middle = value_at(new.model_copy(update={"min": low, "max": high}), 0.5)
            # Between neighbouring whole numbers, the middle may be the old end.
            yield from [value for value in (middle, low, high) if value not in ends][:1]
