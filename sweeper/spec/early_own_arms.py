"""Arms with the user's model that release 1 stored, which go on as it read them.

It counted FLOPs without fused layers, and gave fewer keywords their annotated types.
"""

from typing import Any

from sweeper.spec.space import Choice, Range, Space, arm_of
from sweeper.spec.sweep import Sweep

_READINGS = [(0, None), ("none", None), (None, "off"), (None, 0), ("off", None), ("off", False)]
_READINGS += [("true", True), ("false", False)]


def as_first_read(sweep: Sweep, stored: Sweep) -> Sweep:
    early = {
        arm_of(name): space
        for name, space in stored.contestants.items()
        if space.is_users_own and not space.counts_every_product
    }
    arms = {
        name: _as_first_read(space, early[arm_of(name)]) if arm_of(name) in early else space
        for name, space in sweep.contestants.items()
    }
    return sweep.model_copy(update={"contestants": arms})


def _as_first_read(space: Space, stored: Space) -> Space:
    retyped = {
        key
        for key in (*space.fixed, *space.searched)
        if not key.startswith("training.") and _is_retyped(stored.axis(key), space.axis(key))
    }
    fixed = space.fixed | {key: value for key, value in stored.fixed.items() if key in retyped}
    searched = space.searched | {
        key: axis for key, axis in stored.searched.items() if key in retyped
    }
    return space.model_copy(
        update={"fixed": fixed, "searched": searched, "counts_every_product": False}
    )


def _is_retyped(before: Choice | Range | None, now: Choice | Range | None) -> bool:
    if isinstance(before, Choice) and isinstance(now, Choice):
        return before.count == now.count and all(map(_could_be, before.values, now.values))
    return isinstance(before, Range) and before == now  # Equal as 1 and 1.0 are.


def _could_be(before: Any, now: Any) -> bool:
    """Whether one written value may have been read in both ways."""
    return before == now or (before, now) in _READINGS
