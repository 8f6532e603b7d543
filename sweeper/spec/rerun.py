"""What may change when a sweep runs again: nothing that makes its trials incomparable."""

import json
from collections.abc import Iterator
from typing import Any

from sweeper.errors import InputError
from sweeper.spec.resolve import resolve
from sweeper.spec.space import Arm
from sweeper.spec.sweep import Sweep

_MAY_RISE = ("search.trials", "search.confirm")
FREE_TO_CHANGE = ("search.max_params", "search.time_limit", "search.max_failures")
_OF_PLACEMENT = ("search.parallel",)


def check_continues(stored: Sweep, new: Sweep) -> None:
    if changes := list(_refused_changes(stored, new)):
        listed = "".join(f"\n  {change}" for change in changes)
        raise InputError(
            f"{new.name!r} already has trials, and these changes would not continue it:{listed}\n"
            "Undo them, or start a new sweep with `--set name=NEW`. A sweep may raise "
            "search.trials or search.confirm, add an arm, and change resources and limits."
        )


def _refused_changes(stored: Sweep, new: Sweep) -> Iterator[str]:
    replaced = [
        f"arms.{name}.model: {arm.model} -> {new.arms[name].model}"
        if name in new.arms
        else f"arms.{name}: removed"
        for name, arm in stored.arms.items()
        if name not in new.arms or new.arms[name].model != arm.model
    ]
    # Checked first, since a module that only the workspace names must never be imported.
    if replaced:
        yield from replaced
        return
    before, after = _settings(stored, stored), _settings(new, stored)
    if before.keys() != after.keys():
        # A user's model may have gained a keyword. Resolving again gives that its default.
        before = _settings(resolve(stored.as_spec()), stored)
    for key in before | after:
        old, now = before.get(key), after.get(key)
        rises = key in _MAY_RISE and after[key] > before[key]
        if old != now and key not in (*FREE_TO_CHANGE, *_OF_PLACEMENT) and not rises:
            yield f"{key}: {json.dumps(old)} -> {json.dumps(now)}"


def _settings(sweep: Sweep, stored: Sweep) -> dict[str, Any]:
    settings: dict[str, Any] = {"objective": sweep.objectives}
    settings |= {f"data.{key}": value for key, value in sweep.data.items()}
    settings |= {f"search.{key}": value for key, value in sweep.search.model_dump().items()}
    for name in stored.arms:
        settings |= {f"arms.{name}.{key}": value for key, value in _space(sweep.arms[name]).items()}
    return settings


def _space(arm: Arm) -> dict[str, Any]:
    return arm.fixed | {key: axis.as_spec() for key, axis in arm.searched.items()}
