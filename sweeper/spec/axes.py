"""From options as a spec writes them to axes: the values that each may take, under flat keys.

Options form a tree. A leaf is a value, a list, a range or `vary`. A branch is a group of options,
or a component, whose name decides which keywords lie below it. Reading only takes the tree apart.
Settling then checks each value, and writes out the defaults.
"""

import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from functools import partial
from itertools import product
from pkgutil import resolve_name
from typing import Any

from pydantic import ValidationError

from sweeper.errors import InputError, suggest
from sweeper.spec.components import Component, Registry, component_of
from sweeper.spec.options import Options, explain
from sweeper.spec.space import Choice, Point, Range, Space, Varied, as_fixed, distinct, nest

Axes = dict[str, Choice | Range]
"""A fixed value is a choice of one."""
Check = Callable[[Mapping[str, Any], str], dict[str, Any]]
"""From keywords and their path in the spec, the keywords in their types, with any defaults that are
to be stored. Raises an InputError. `Keywords.check` is one, for the user's code."""
Components = Mapping[str, Registry[Check]]
"""By the key of a group that takes `{use: NAME, KEYWORD: ...}`."""

MAX_COMBINATIONS = 256
"""Of one component's keywords, in a list of names."""
_FIX_A_LIST = "A bare list is a choice; fix a list with `{value: [...]}`."


def read_axis(written: Any, path: str) -> Choice | Range:
    if isinstance(written, list):
        if not written:
            raise InputError(f"{path}: a choice needs a value. An empty list is `{{value: []}}`.")
        return Choice(values=_unwrapped(written, path))
    if _is_fixed(written):
        return Choice(values=[written["value"]])
    if isinstance(written, dict) and "vary" in written:
        if len(written) > 1 or not isinstance(written["vary"], list):
            raise InputError(
                f"{path}.vary: give a list and nothing else, as in `{{vary: [1, 3]}}`."
            )
        return Varied(values=_unwrapped(written["vary"], path))
    if isinstance(written, dict):
        for key in written.keys() - Range.model_fields.keys():
            if key.startswith("test/") or str(written[key]).startswith("test/"):
                raise InputError(f"{path}: test scores can't steer training. Give a number.")
            hint = (
                "It goes alone." if key == "value" else suggest(key, [*Range.model_fields, "vary"])
            )
            raise InputError(f"{path}.{key}: a range has no such key. {hint}")
        return Range.parse(written, path)
    return Choice(values=[written])


def _unwrapped(items: list[Any], path: str) -> list[Any]:
    if not items or any(isinstance(item, dict) and "vary" in item for item in items):
        raise InputError(f"{path}: `vary` takes a list of values, and can't stand in a list.")
    return [item["value"] if _is_fixed(item) else item for item in items]


def _is_fixed(written: Any) -> bool:
    return isinstance(written, dict) and written.keys() == {"value"}


def settle_axis(axis: Choice | Range, read: Callable[[Any], Any], path: str) -> Choice | Range:
    """`read` checks one value, and gives it in its one spelling."""
    if isinstance(axis, Range):
        return _settle_range(axis, read(axis.min), read(axis.max), path)
    settled = type(axis)(values=distinct([read(value) for value in axis.values]))
    if isinstance(settled, Varied) and settled.count < 2:
        raise InputError(f"{path}: `vary` needs two different values, or more.")
    return settled


def _settle_range(axis: Range, low: Any, high: Any, path: str) -> Choice | Range:
    """The option's type decides whether a range is of whole numbers, however it was typed."""
    if type(low) not in (int, float) or type(high) not in (int, float):
        raise InputError(f"{path}: this option is not a number. List its values.")
    if low == high:
        return Choice(values=[low])
    kind = int if isinstance(low, int) and isinstance(high, int) else float
    if kind is int and axis.step is not None and axis.step != int(axis.step):
        raise InputError(f"{path}.step: this option takes whole numbers; got {axis.step}.")
    step = None if axis.step is None else kind(axis.step)
    return Range(min=kind(low), max=kind(high), log=axis.log, step=step)


# Keywords and groups of options.


def read_keywords(written: Mapping[str, Any], path: str) -> Axes:
    for key in written:
        if not key.isidentifier():
            raise InputError(f"{path}.{key}: a keyword's name is letters, digits and '_'.")
    return {key: read_axis(value, f"{path}.{key}") for key, value in written.items()}


def settle(axes: Axes, check: Check, path: str) -> Axes:
    """With each value checked and in its one spelling, and with the defaults that `check` adds."""
    base = {key: axis.at(0) for key, axis in axes.items()}

    def read(key: str, value: Any) -> Any:
        return check(base | {key: value}, path)[key]

    return as_axes(check(base, path)) | {
        key: settle_axis(axis, partial(read, key), f"{path}.{key}") for key, axis in axes.items()
    }


def settle_keywords(axes: Axes, check: Check, path: str) -> Axes:
    """The same for the user's code, whose errors can't tell that a list was taken for a choice."""
    try:
        return settle(axes, check, path)
    except InputError as error:
        if not any(type(axis) is Choice and axis.count > 1 for axis in axes.values()):
            raise
        raise InputError(f"{str(error).removesuffix('.')}. {_FIX_A_LIST}") from error.__cause__


def as_axes(values: Mapping[str, Any]) -> Axes:
    return {key: Choice(values=[value]) for key, value in values.items()}


def fixed_and_searched(axes: Axes) -> tuple[dict[str, Any], Axes]:
    fixed = {key: axis.at(0) for key, axis in axes.items() if axis.count == 1}
    return fixed, {key: axis for key, axis in axes.items() if key not in fixed}


def read_options(
    written: Any, options: type[Options], path: str, components: Container[str] = ()
) -> Axes:
    """What is written of a group of options, of which those named are components."""
    if written is None:
        return {}
    if isinstance(written, list):
        example = next(iter(options.model_fields), "name")
        raise InputError(f"{path}: give each option its own key, as in `{example}: ...`.")
    if not isinstance(written, Mapping):
        # A word such as `none` switches a whole group off, and anything else is refused here.
        return as_axes(flatten(options.parse(written, path)))
    axes: Axes = {}
    for key, value in written.items():
        if "." in key:
            raise InputError(f"{path}.{key}: write this as nested keys, {nest({key: '...'})}.")
        group = getattr(options.model_fields.get(key), "annotation", None)
        if isinstance(group, type) and issubclass(group, Options):
            axes |= below(key, read_options(value, group, f"{path}.{key}"))
        elif key in components:
            axes |= _read_component(key, value, f"{path}.{key}")
        else:
            axes[key] = read_axis(value, f"{path}.{key}")
    return axes


def settle_options(
    axes: Axes, options: type[Options], path: str, components: Components | None = None
) -> Axes:
    """Axes for every option of the group. They keep their order, which a grid runs in."""
    components = components or {}
    plain = {key: axis for key, axis in axes.items() if key.partition(".")[0] not in components}
    settled = settle(plain, partial(check_options, options), path)
    for key, registry in components.items():
        settled |= _settle_component(key, axes, registry, f"{path}.{key}")
    return {key: settled[key] for key in (*axes, *settled) if key in settled}


def check_options(options: type[Options], values: Mapping[str, Any], path: str) -> dict[str, Any]:
    """Values that are each valid but clash pass as they are: the search skips such points."""
    try:
        return flatten(options.model_validate(nest(values)))
    except ValidationError as error:
        first = error.errors()[0]
        if not first["loc"] and first["type"] == "value_error":
            return flatten(options.model_construct()) | dict(values)
        hint = f" {_FIX_A_LIST}" if first["type"] in ("tuple_type", "list_type") else ""
        raise InputError(explain(error, nest(values), path) + hint) from None


def flatten(options: Options) -> dict[str, Any]:
    """Every option's value as JSON, under flat keys."""
    flat: dict[str, Any] = {}
    for key, value in options.model_dump(mode="json").items():
        group = getattr(options, key, None)
        flat |= below(key, flatten(group)) if isinstance(group, Options) else {key: value}
    return flat


def below(group: str, flat: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{group}.{key}": value for key, value in flat.items()}


# Components. The key `loss` holds the name, and `loss.alpha` a keyword. In a choice between
# components, each value is a whole one, as a spec writes it.


def overridden(shared: Axes, own: Axes, components: Iterable[str]) -> Axes:
    """An arm that names another component doesn't inherit the keywords of the shared one."""
    replaced = tuple(f"{key}." for key in components if key in own and own[key] != shared.get(key))
    return {key: axis for key, axis in shared.items() if not key.startswith(replaced)} | own


def with_keywords(contestant: Space, varied: Point) -> Space:
    """Each keyword of a varied component becomes an option of its contestant, fixed or searched."""
    axes: Axes = {}
    for key, registry in contestant.trainer.components.items():
        if key in varied:
            name, written = component_of(varied[key])
            check = _find(resolve_name(registry), name, key)[1]
            axes |= below(key, settle_keywords(read_keywords(written, key), check, key))
    fixed, searched = fixed_and_searched(axes)
    return contestant.model_copy(
        update={"fixed": contestant.fixed | fixed, "searched": contestant.searched | searched}
    )


def _read_component(key: str, written: Any, path: str) -> Axes:
    """Keywords alone, without `use`, are for the component that the shared block names."""
    if not isinstance(written, dict) or written.keys() in ({"vary"}, {"value"}):
        return {key: read_axis(written, path)}
    name, keywords = component_of(written)
    named = {key: read_axis(name, f"{path}.use")} if "use" in written else {}
    return named | below(key, read_keywords(keywords, path))


def _settle_component(key: str, axes: Axes, registry: Registry[Check], path: str) -> Axes:
    beside = {k.partition(".")[2]: axis for k, axis in axes.items() if k.startswith(f"{key}.")}
    unnamed = InputError(f"{path}.use: name the {registry.noun}, as in `{{use: NAME}}`.")
    if (names := axes.get(key)) is None:
        if beside:
            raise unnamed
        return {}
    if isinstance(names, Range):
        raise unnamed
    wholes: list[Any] = []
    for value in names.values:
        if isinstance(value, dict) and "use" not in value:
            raise unnamed
        written, keywords = component_of(value)
        name, check = _find(registry, written, path)
        # Keywords beside a choice of names go to each, but not to `none`.
        given = read_keywords(keywords, path) | (beside if name or names.count == 1 else {})
        settled = settle_keywords(given, check, path)
        if isinstance(names, Varied):
            # These name a contestant, which gets the defaults and searches its own ranges.
            settled = {keyword: settled[keyword] for keyword in given}
        elif names.count == 1:
            return as_axes({key: name}) | below(key, settled)
        wholes += _wholes(name, settled, type(names), path)
    return {key: settle_axis(type(names)(values=wholes), lambda whole: whole, path)}


def _wholes(name: str | None, keywords: Axes, among: type[Choice], path: str) -> Iterator[Any]:
    """A component as values of a choice: one for each combination of keywords chosen likewise."""
    spellings = {}
    for key, axis in sorted(keywords.items()):
        if isinstance(axis, Choice) and (type(axis) is among or axis.count == 1):
            spellings[key] = [as_fixed(value) for value in axis.values]
        elif among is Varied:
            spellings[key] = [axis.as_spec()]
        else:
            raise InputError(
                f"{path}.{key}: in a list of names, a keyword takes a value or a list. To tune "
                "each by itself, write the list as `{vary: [...]}`."
            )
    if math.prod(map(len, spellings.values())) > MAX_COMBINATIONS:
        raise InputError(f"{path}: its keywords make over {MAX_COMBINATIONS} choices. List fewer.")
    for values in product(*spellings.values()):
        yield Component(name, dict(zip(spellings, values, strict=True))).as_written()


def _find(registry: Registry[Check], name: Any, path: str) -> tuple[str | None, Check]:
    return (None, _check_none) if registry.is_left_out(name) else registry.find(name, path)


def _check_none(keywords: Mapping[str, Any], path: str) -> dict[str, Any]:
    for key in keywords:
        raise InputError(f"{path}.{key}: `none` takes no keywords.")
    return {}
