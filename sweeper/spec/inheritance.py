"""A stored sweep goes on with the values that it began with, although defaults change."""

import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from sweeper.spec.document import Written, mentions, read_spec, set_key
from sweeper.spec.options import means_nothing
from sweeper.spec.rerun import LIMITS, MAY_RISE
from sweeper.spec.resolve import resolve
from sweeper.spec.sweep import Sweep
from sweeper.user_code.references import references_in

_FOR_ONE_COMMAND = ("resources", "probes", *LIMITS)
_LASTING = (*MAY_RISE, "search.margin")
"""What a command added can't be taken away, so a spec that is silent on it keeps it."""
_NAMING = ("set", "use", "name", "path")
"""Two mappings that differ in one of these keys are different things."""

_Path = tuple[str | int, ...]


class _Difference(NamedTuple):
    path: _Path
    stored: Any
    """The stored value, as a spec writes it."""
    place: dict[str, Any]
    """The mapping of the new spec that holds the path's last key."""


def resolve_again(
    written: Written,
    stored: Sweep,
    last_given: dict[str, Any],
    notify: Callable[[str], None],
) -> Sweep:
    """What a spec means where its sweep already has trials.

    An option that neither this spec nor the last one gives keeps its stored value.
    """
    if written.shipped and written.spec != read_spec(written.shipped, written.overrides):
        notify(
            f"{stored.name!r} goes on with the spec that it last ran with. To run the shipped "
            "spec as it is, add `--set name=NEW`."
        )
    given, sweep = written.spec, resolve(written.spec)
    spec, kept = sweep.as_spec(), []
    untrusted = stored.user_code - sweep.user_code
    for path, before, place in list(_differences(stored, sweep, spec)):
        key, shown = ".".join(map(str, path)), json.dumps(before, ensure_ascii=False)
        was_removed = _is_given(last_given, path) and key not in _LASTING
        if not (_is_given(given, path) or was_removed or any(name in shown for name in untrusted)):
            set_key(place, str(path[-1]), before)
            kept.append(f"{key}={shown}")
    # Code that only the workspace names is never imported; the change is refused instead.
    if not kept or not references_in(spec) <= references_in(sweep.as_spec()):
        return sweep
    notify(f"{stored.name!r} keeps the values that it began with: {', '.join(kept)}.")
    return resolve(spec)


def _differences(stored: Sweep, sweep: Sweep, spec: dict[str, Any]) -> Iterator[_Difference]:
    yield from _within((), stored.as_spec() | {"arms": spec["arms"]}, spec)
    # In an arm, a list or a mapping holds the values of one option, so it is kept whole.
    for arm in (arm for arm in stored.arm_names if arm in sweep.arm_names):
        old, new = stored.arm(arm), sweep.arm(arm)
        present = new.as_written() if old.target == new.target else {}
        for key, before in old.as_written().items():
            if present.get(key, before) != before:
                yield _Difference(("arms", arm, key), before, spec["arms"][arm])


def _within(path: _Path, old: dict[str, Any], new: dict[str, Any]) -> Iterator[_Difference]:
    for key, before in old.items():
        now, here = new.get(key, before), (*path, key)
        if before == now or ".".join(map(str, here)) in _FOR_ONE_COMMAND:
            continue
        if _is_same_thing(before, now):
            yield from _within(here, before, now)
            continue
        yield _Difference(here, before, new)
        if isinstance(before, list) and isinstance(now, list):
            for position, entries in enumerate(zip(before, now, strict=False)):
                if _is_same_thing(*entries):
                    yield from _within((*here, position), *entries)


def _is_same_thing(old: Any, new: Any) -> bool:
    are_mappings = isinstance(old, dict) and isinstance(new, dict)
    return are_mappings and all(old.get(key) == new.get(key) for key in _NAMING)


def _is_given(spec: Any, path: _Path) -> bool:
    match path:
        case ("arms", arm, str(key)):
            # A block at the top of the spec gives its options to every arm.
            is_shared = "." in key and mentions(spec, key)
            return is_shared or mentions(spec.get("arms", {}).get(arm), key)
    for step in path:
        if isinstance(step, int):
            spec = dict(enumerate(spec if isinstance(spec, list) else [spec]))
        if not isinstance(spec, dict):
            # `none` gives every key of its group, and another word only names the thing.
            return spec is not None and means_nothing(spec)
        if step not in spec:
            return False
        spec = spec[step]
    return True
