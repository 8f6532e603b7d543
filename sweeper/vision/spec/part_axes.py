"""From a loss, optimiser or transform as written to axes: `loss`, and `loss.alpha` and so on."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

from sweeper.errors import InputError
from sweeper.spec.axes import Axes, read_axis, settle_axis
from sweeper.spec.space import PARTS, Choice, Point, Range, Space, Varied, as_fixed, split_part
from sweeper.vision.spec.named_parts import NamedPart, find_part

MAX_WHOLE_PARTS = 256


def is_of_part(key: str) -> bool:
    return key.partition(".")[0] in PARTS


def read_part(kind: str, written: Any, path: str) -> Axes:
    """Keywords alone, without `use`, are for the part that the sweep's `training` names."""
    if not isinstance(written, dict) or written.keys() in ({"vary"}, {"value"}):
        return {kind: read_axis(written, path)}
    name, keywords = split_part(written)
    named = {kind: read_axis(name, f"{path}.use")} if "use" in written else {}
    return named | {f"{kind}.{key}": axis for key, axis in _read_keywords(keywords, path).items()}


def overridden(shared: Axes, own: Axes) -> Axes:
    """An arm that names another part doesn't inherit the keywords of the sweep's."""
    replaced = tuple(f"{kind}." for kind in PARTS if kind in own and own[kind] != shared.get(kind))
    return {key: axis for key, axis in shared.items() if not key.startswith(replaced)} | own


def settle_parts(axes: Axes, path: str) -> Axes:
    """The axes of the parts among `axes`, with each value checked and in its one spelling."""
    settled: Axes = {}
    for kind in PARTS:
        keywords = {
            k.partition(".")[2]: axis for k, axis in axes.items() if k.startswith(f"{kind}.")
        }
        if keywords and kind not in axes:
            raise InputError(f"{path}.{kind}.use: name the {kind}, as in `{{use: NAME}}`.")
        if kind in axes:
            settled |= _settle_part(kind, axes[kind], keywords, f"{path}.{kind}")
    return settled


def with_keywords(contestant: Space, varied: Point) -> Space:
    """Each keyword of a varied part becomes an option of its contestant, fixed or searched."""
    axes: Axes = {}
    for kind in PARTS:
        if (key := f"training.{kind}") in varied:
            name, written = split_part(varied[key])
            part, given = find_part(kind, name, key), _read_keywords(written, key)
            axes |= {f"{key}.{k}": axis for k, axis in _settle_keywords(part, given, key).items()}
    fixed = {key: axis.at(0) for key, axis in axes.items() if axis.count == 1}
    searched = {key: axis for key, axis in axes.items() if axis.count > 1}
    return contestant.model_copy(
        update={"fixed": contestant.fixed | fixed, "searched": contestant.searched | searched}
    )


def _settle_part(kind: str, names: Choice | Range, shared: Axes, path: str) -> Axes:
    """`shared` are the keywords that were written beside a choice of names."""
    if isinstance(names, Range):
        raise InputError(f"{path}: name the {kind}, as in `{{use: NAME, KEYWORD: ...}}`.")
    parts = []
    for value in names.values:
        name, written = split_part(value)
        if isinstance(value, dict) and "use" not in value:
            raise InputError(f"{path}.use: name the {kind}, as in `{{use: NAME}}`.")
        part = find_part(kind, name, path)
        applies = part.name or names.count == 1
        parts.append((part, _read_keywords(written, path) | (shared if applies else {})))
    if names.count == 1 and not isinstance(names, Varied):
        [(part, given)] = parts
        keywords = _settle_keywords(part, given, path)
        return {kind: Choice(values=[part.name])} | {f"{kind}.{k}": v for k, v in keywords.items()}
    wholes = [whole for part, given in parts for whole in _wholes(part, given, type(names), path)]
    return {kind: settle_axis(type(names)(values=wholes), lambda whole: whole, path)}


def _wholes(part: NamedPart, given: Axes, among: type[Choice], path: str) -> Iterator[Any]:
    """The part as values of a choice: one for each combination of the keywords chosen likewise."""
    axes = _settle_keywords(part, given, path)
    if among is Varied:
        # These name a contestant, which gets the defaults and searches its own ranges.
        axes = {key: axes[key] for key in given}
    spellings = {}
    for key, axis in sorted(axes.items()):
        if isinstance(axis, Choice) and (type(axis) is among or axis.count == 1):
            spellings[key] = [as_fixed(value) for value in axis.values]
        elif among is Varied:
            spellings[key] = [axis.as_spec()]
        else:
            raise InputError(
                f"{path}.{key}: in a list of parts, a keyword takes a value or a list. To tune "
                "each part by itself, write the list as `{vary: [...]}`."
            )
    if math.prod(map(len, spellings.values())) > MAX_WHOLE_PARTS:
        raise InputError(f"{path}: its keywords make over {MAX_WHOLE_PARTS} choices. List fewer.")
    for values in product(*spellings.values()):
        yield (
            {"use": part.name, **dict(zip(spellings, values, strict=True))} if values else part.name
        )


def _read_keywords(written: dict[str, Any], path: str) -> Axes:
    for key in written:
        if not key.isidentifier():
            raise InputError(f"{path}.{key}: a keyword's name is letters, digits and '_'.")
    return {key: read_axis(value, f"{path}.{key}") for key, value in written.items()}


def _settle_keywords(part: NamedPart, given: Axes, path: str) -> Axes:
    base = {key: axis.at(0) for key, axis in given.items()}

    def read(key: str, value: Any) -> Any:
        return part.check(base | {key: value}, path)[key]

    try:
        defaults = {key: Choice(values=[value]) for key, value in part.check(base, path).items()}
        return defaults | {
            key: settle_axis(axis, partial(read, key), f"{path}.{key}")
            for key, axis in given.items()
        }
    except InputError as error:
        if not any(type(axis) is Choice and axis.count > 1 for axis in given.values()):
            raise
        hint = "A bare list is a choice; fix a list with `{value: [...]}`."
        raise InputError(f"{str(error).removesuffix('.')}. {hint}") from error.__cause__
