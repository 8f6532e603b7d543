"""`search.start_from`: configs that are tried before the sampler's own."""

from collections.abc import Sequence
from typing import Any

from sweeper.errors import InputError, suggest
from sweeper.spec.document import mentions
from sweeper.spec.space import Point, Space, arm_of, spelled_out
from sweeper.text import wording


def with_first_points(
    contestants: dict[str, Space], bodies: Sequence[dict[str, Any]]
) -> dict[str, Space]:
    """A body that leaves a varied option out goes to all the arm's contestants."""
    points: dict[str, list[Point]] = {name: [] for name in contestants}
    for position, body in enumerate(bodies):
        path, arm = f"search.start_from.{position}", str(body.get("arm"))
        own = {name: each for name, each in contestants.items() if arm_of(name) == arm}
        if not own:
            hint = suggest(arm, set(map(arm_of, contestants)))
            raise InputError(f"{path}.arm: name the arm that this config is for. {hint}")
        base = next(iter(own.values()))
        given = _values(base, body, path)
        values = {name: _with_whole_components(each, given) for name, each in own.items()}
        misfits = {name: _misfit(each, values[name]) for name, each in own.items()}
        if all(misfits.values()):
            raise InputError(f"{path}.{next(iter(misfits.values()))}")
        for name in (name for name in own if not misfits[name]):
            points[name].append({k: v for k, v in values[name].items() if k in own[name].searched})
    return {
        name: space.model_copy(update={"first_points": points[name]})
        for name, space in contestants.items()
    }


def _values(space: Space, body: dict[str, Any], path: str) -> Point:
    """The options that the body gives, in their one spelling."""
    given = {key: value for key, value in body.items() if key != "arm"}
    if str(given.pop(space.kind, space.target)).lower() != space.target.lower():
        raise InputError(f"{path}.{space.kind}: the arm's {space.kind} is {space.target}.")
    # The arm supplies the rest, as a user's model may require some of its keywords.
    whole = _merged(space.body({key: axis.at(0) for key, axis in space.searched.items()}), given)
    read = space.trainer.read_arm(whole, {}, path)
    for key in read.searched:
        raise InputError(f"{path}.{key}: give one value. A list is fixed by `{{value: [...]}}`.")
    return {key: value for key, value in read.fixed.items() if mentions(given, key)}


def _with_whole_components(space: Space, values: Point) -> Point:
    """Where the arm lists or varies components with their keywords, the one that `values` mean."""
    for key in space.trainer.components:
        given = {k: v for k, v in values.items() if f"{k}.".startswith(f"{key}.")}
        # A varied component's keywords are options of its contestant as well.
        inside = {k: v for k, v in given.items() if k == key or not space.axis(k)}
        for whole in (each for each in space.listed(key) if given and isinstance(each, dict)):
            if inside.items() <= spelled_out({key: whole}, [key]).items():
                values = {k: v for k, v in values.items() if k not in inside} | {key: whole}
                break
    return values


def _merged(base: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    def is_group(value: Any) -> bool:
        return isinstance(value, dict) and "value" not in value

    if given.get("use", base.get("use")) != base.get("use"):
        return given  # Another component has other keywords.
    return base | {
        key: _merged(base[key], value) if is_group(value) and is_group(base.get(key)) else value
        for key, value in given.items()
    }


def _misfit(space: Space, values: Point) -> str | None:
    for key, value in values.items():
        axis = space.axis(key)
        if axis is None or not axis.holds(value):
            has = wording.axis_values(axis) if axis else "no such option"
            return (
                f"{key}: {wording.option_value(value)} is outside the arm's space, which has "
                f"{has}. Widen the arm, or change this value."
            )
    return None
