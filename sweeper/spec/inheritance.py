"""A stored sweep goes on as it began, although defaults and shipped specs change."""

import json
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

from sweeper.errors import InputError
from sweeper.spec.document import Written, mentions, overridden, set_key
from sweeper.spec.early_own_arms import as_first_read
from sweeper.spec.rerun import LIMITS, MAY_RISE
from sweeper.spec.resolve import resolve
from sweeper.spec.sweep import Sweep
from sweeper.user_code.references import references_in


def resolve_again(
    written: Written, stored: Sweep, last_written: dict[str, Any], notify: Callable[[str], None]
) -> Sweep:
    """What a spec means where its sweep already has trials.

    An option that neither this spec nor the last one gives keeps its stored value.
    """
    return as_first_read(_with_stored_values(written, stored, last_written, notify), stored)


def _with_stored_values(
    written: Written, stored: Sweep, last_written: dict[str, Any], notify: Callable[[str], None]
) -> Sweep:
    if not _is_edition_of_shipped(stored, written):
        return _inheriting(written.spec, stored, last_written, notify)
    earlier = overridden(_as_shipped(stored, written.spec), written.overrides)
    sweep = _inheriting(earlier, stored, {}, notify)
    if written.spec != last_written and not _resolves_to(written.spec, sweep):
        notify(
            f"{stored.name!r} goes on with the spec that it began with. To run the shipped spec "
            "as it is today, add `--set name=NEW`."
        )
    return sweep


def _inheriting(
    given: dict[str, Any],
    stored: Sweep,
    last_written: dict[str, Any],
    notify: Callable[[str], None],
) -> Sweep:
    sweep = resolve(given)
    spec, kept = sweep.as_spec(), []
    untrusted = stored.user_code - sweep.user_code
    for path, before, place, key in _differences(stored, sweep, spec):
        if any(name in json.dumps(before, ensure_ascii=False) for name in untrusted):
            continue
        # What a command added can't be taken away, so a spec that is silent on it keeps it.
        stays = ".".join(path) in (*MAY_RISE, "search.margin")
        if not _is_given(given, path) and (stays or not _is_given(last_written, path)):
            set_key(place, key, before)
            kept.append(f"{'.'.join(path)}={json.dumps(before)}")
    # Code that only the workspace names is never imported; the change is refused instead.
    if not kept or not references_in(spec) <= references_in(sweep.as_spec()):
        return sweep
    notify(f"{stored.name!r} keeps the values that it began with: {', '.join(kept)}.")
    return resolve(spec)


def _as_shipped(stored: Sweep, today: dict[str, Any]) -> dict[str, Any]:
    """The stored sweep's spec, less what an earlier command set for itself alone."""
    spec = stored.as_spec()
    del spec["resources"], spec["probes"]
    for key in ("time_limit", "trial_timeout", "stall_timeout", "max_failures"):
        del spec["search"][key]
    # What all arms have in common moves up, where an override or a new arm will meet it.
    blocks = [body["training"] for body in spec["arms"].values()]
    shared = {k: v for k, v in blocks[0].items() if all(each.get(k) == v for each in blocks)}
    for block, key in product(blocks, shared):
        block.pop(key, None)
    return (
        spec
        | {"training": shared}
        | {key: today[key] for key in ("resources", "probes") if key in today}
    )


def _resolves_to(spec: dict[str, Any], sweep: Sweep) -> bool:
    try:
        return resolve(spec).as_spec() == sweep.as_spec()
    except InputError:
        return False


def _is_edition_of_shipped(stored: Sweep, written: Written) -> bool:
    arms = written.spec.get("arms")
    if written.shipped is None or not isinstance(arms, dict):
        return False
    # A module that only the workspace names must never be imported.
    is_trusted = all(json.dumps(name) in json.dumps(written.spec) for name in stored.user_code)
    return is_trusted and (
        stored.name == written.shipped or stored.contestants.keys() == arms.keys()
    )


_Difference = tuple[tuple[str, ...], Any, dict[str, Any], str]
"""An option's path, its stored value as a spec writes it, and the mapping and key that set it."""


def _differences(stored: Sweep, sweep: Sweep, spec: dict[str, Any]) -> Iterator[_Difference]:
    def within(path: tuple[str, ...], old: Any, new: Any, place: Any) -> Iterator[_Difference]:
        for key in old:
            if key in new and old[key] != new[key] and f"{path[0]}.{key}" not in LIMITS:
                yield (*path, key), old[key], place, key

    old = stored.as_spec()
    if old["objective"] != spec["objective"]:
        yield ("objective",), old["objective"], spec, "objective"
    yield from within(("search",), old["search"], spec["search"], spec["search"])
    old, spec = ({"data": {"train": None, "score": []}} | each for each in (old, spec))
    yield from within(("data",), old["data"], spec["data"], spec["data"])
    pairs: list[tuple[tuple[str, ...], Any, Any]] = [
        (("data", "train"), old["data"]["train"], spec["data"]["train"])
    ]
    for position, entries in enumerate(
        zip(old["data"]["score"], spec["data"]["score"], strict=False)
    ):
        pairs.append((("data", "score", str(position)), *entries))
    for path, before, now in pairs:
        if isinstance(before, dict) and isinstance(now, dict) and before["set"] == now["set"]:
            yield from within(path, before, now, now)
    for name in (name for name in stored.arm_names if name in sweep.arm_names):
        space, present = stored.arm(name), sweep.arm(name)
        if space.target == present.target:
            place = spec["arms"][name]
            yield from within(("arms", name), space.as_written(), present.as_written(), place)


def _is_given(spec: dict[str, Any], path: tuple[str, ...]) -> bool:
    match path:
        case ("arms", name, key):
            arms = spec.get("arms", {})
            return mentions(arms.get(name), key) or (mentions(spec, key) and "." in key)
        case ("data", "train", key):
            entry = _entry(spec, "train")
        case ("data", "score", position, key):
            score = _entry(spec, "score")
            entries = score if isinstance(score, list) else [score]
            entry = entries[int(position)] if int(position) < len(entries) else None
        case _:
            return mentions(spec, ".".join(path))
    # A bare word names the set, or its path, and leaves the rest to defaults.
    return key in entry if isinstance(entry, dict) else key in ("path", "name")


def _entry(spec: dict[str, Any], key: str) -> Any:
    data = spec.get("data")
    return data.get(key) if isinstance(data, dict) else None
