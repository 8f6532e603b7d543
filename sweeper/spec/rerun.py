"""What may change when a sweep runs again: it may gain things to try, and never lose a trial."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from sweeper.errors import InputError
from sweeper.spec.resolve import resolve
from sweeper.spec.space import Choice, Range, Space, Varied
from sweeper.spec.sweep import Sweep
from sweeper.text import wording

LIMITS = (
    *("search.max_params", "search.max_failures"),
    *("search.time_limit", "search.trial_timeout", "search.stall_timeout"),
)
_FREE = (*LIMITS, "search.parallel", "search.learn_from", "data.curves")
MAY_RISE = (
    *("search.trials", "search.training_time", "search.searches", "search.confirm"),
    *("search.max_confirm", "search.max_searches"),
)
_BLOCKS = ("data", "metrics", "search")
_MAY_BE_SET = ("search.margin", "search.start_from")


class _Change(NamedTuple):
    description: str
    extends: bool
    """Or else it makes trials incomparable."""


def check_continues(stored: Sweep, new: Sweep) -> list[str]:
    """How `new` extends the contest, if it does. Raises InputError if it changes anything else."""
    changes = list(_changes(stored, new))
    if refused := [change.description for change in changes if not change.extends]:
        listed = "".join(f"\n  {change}" for change in refused)
        raise InputError(
            f"{new.name!r} already has trials, and these changes would not continue it:{listed}\n"
            "Undo them, or start a new sweep with `--set name=NEW`, or delete this one and start "
            "again with `sweeper run --fresh`. A sweep may gain an arm, a "
            "varied value, a setting if it has settings, or values to search around those that it "
            "has. It may also raise search.trials, search.searches, search.confirm or a "
            "search.training_time that it began with, and change its resources and limits."
        )
    return [change.description for change in changes]


def covers(wider: Choice | Range | None, axis: Choice | Range | None) -> bool:
    """Whether every value of `axis` is one of `wider`."""
    if wider is None or axis is None:
        return wider is axis
    if isinstance(axis, Choice):
        return all(map(wider.holds, axis.values))
    if axis.count > wider.count:
        return False
    if isinstance(wider, Choice):
        return all(wider.holds(axis.at(position)) for position in range(int(axis.count)))
    if axis.count == float("inf"):
        return wider.min <= axis.min and axis.max <= wider.max
    return all(wider.holds(axis.at(position)) for position in (0, 1, int(axis.count) - 1))


def _changes(stored: Sweep, new: Sweep) -> Iterator[_Change]:
    models = {name: new.arm(name).target for name in new.arm_names}
    replaced = [
        f"arms.{name}.{stored.arm(name).kind}: {model} -> {models[name]}"
        if name in models
        else f"arms.{name}: removed"
        for name in stored.arm_names
        if (model := stored.arm(name).target) != models.get(name)
    ]
    # Checked first, since a module that only the workspace names must never be imported.
    if replaced:
        yield from (_Change(description, False) for description in replaced)
        return
    lacks_options = any(_keys(new.arm(name)) - _keys(stored.arm(name)) for name in stored.arm_names)
    if lacks_options and stored.user_code <= new.user_code:
        # A user's model may have gained a keyword. Resolving again gives that its default.
        stored = resolve(stored.as_spec())
    yield from dict.fromkeys(_changes_by_setting(stored, new))
    for name in new.arm_names:
        if name in stored.arm_names:
            yield from _changed_options(name, stored.arm(name), new.arm(name), new)
        else:
            yield _Change(f"arms.{name}: added", True)


def _changes_by_setting(stored: Sweep, new: Sweep) -> Iterator[_Change]:
    before, after = stored.by_setting(), new.by_setting()
    for name in before | after:
        if name in before and name in after:
            yield from _changed_keys(_flat(before[name]), _flat(after[name]))
        elif name:
            change = "added" if name in after else "removed"
            yield _Change(f"the setting {name}: {change}", name in after and bool(stored.settings))


def _changed_keys(before: dict[str, Any], after: dict[str, Any]) -> Iterator[_Change]:
    for key in before | after:
        old, now = before.get(key), after.get(key)
        is_newly_declared = key.startswith("metrics.") and old is None
        if old != now and key not in _FREE and not is_newly_declared:
            extends = (
                (key in MAY_RISE and old is not None and now is not None and now > old)
                or (key in _MAY_BE_SET and (bool(now) or key == "search.start_from"))
                or (key, now) == ("search.design", "full")
            )
            yield _Change(f"{key}: {json.dumps(old)} -> {json.dumps(now)}", extends)


def _changed_options(name: str, before: Space, after: Space, sweep: Sweep) -> Iterator[_Change]:
    for key in dict.fromkeys([*after.as_written(), *before.as_written()]):
        old, now = before.axis(key), after.axis(key)
        is_alike = (
            old is not None
            and now is not None
            and isinstance(old, Varied) == isinstance(now, Varied)
        )
        has_base = isinstance(old, Varied) or sweep.search.sampler == "ablation"
        fits = is_alike and covers(now, old) and not (has_base and _base(old) != _base(now))
        if not (fits and covers(old, now)):
            shown = [_shown(arm, key, briefly=fits) for arm in (before, after)]
            yield _Change(f"arms.{name}.{key}: {' -> '.join(shown)}", fits)


def _base(axis: Choice | Range | None) -> str:
    return repr(axis and axis.at(0))


def _shown(space: Space, key: str, briefly: bool) -> str:
    axis = space.axis(key)
    if briefly and axis:
        return wording.axis_values(axis)
    return json.dumps(space.fixed[key] if key in space.fixed else axis and axis.as_spec())


def _keys(space: Space) -> set[str]:
    return space.fixed.keys() | space.searched.keys()


def _flat(sweep: Sweep) -> dict[str, Any]:
    spec = sweep.as_spec()
    settings = {f"{part}.{k}": v for part in _BLOCKS for k, v in spec.get(part, {}).items()}
    return {"objective": sweep.objectives} | settings
