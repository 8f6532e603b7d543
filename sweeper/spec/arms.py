"""From an arm as written to its fixed values and searched axes, each checked by its option."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from sweeper.errors import InputError, suggest
from sweeper.models import registry
from sweeper.options import Options
from sweeper.own_code import is_reference
from sweeper.spec.space import Arm, Choice, Range, Varied, distinct, nest
from sweeper.spec.training_options import TrainingOptions

Axes = dict[str, Choice | Range]
"""A fixed value is a choice of one."""


def check_training(written: Any) -> Axes:
    """The sweep's own `training` block, checked here so that errors name the right place."""
    axes = _read_axes(written, TrainingOptions, "training")
    _settle(axes, TrainingOptions, "training")
    return axes


def resolve_arm(body: Any, shared_training: Axes, path: str) -> Arm:
    """Its varied options are still among the searched ones; `expand` makes contestants of it."""
    if not isinstance(body, dict) or not isinstance(body.get("model"), str):
        raise InputError(f"{path}.model: name one model, as in `model: capsnet`.")
    model = body["model"] if is_reference(body["model"]) else body["model"].lower()
    try:
        family, preset = registry.resolve(model)
    except InputError as error:
        raise InputError(f"{path}.model: {error}") from None
    written = {key: value for key, value in body.items() if key not in ("model", "training")}
    for key in written.keys() & TrainingOptions.model_fields.keys():
        if key not in family.options.model_fields and "options" not in family.options.model_fields:
            raise InputError(f"{path}.{key}: unknown key. Did you mean 'training.{key}'?")

    from_preset: Axes = {key: Choice(values=[value]) for key, value in preset.items()}
    model_axes = from_preset | _read_axes(written, family.options, path)
    own_training = _read_axes(body.get("training"), TrainingOptions, f"{path}.training")
    training = _settle(shared_training | own_training, TrainingOptions, f"{path}.training")
    axes = _settle(model_axes, family.options, path)
    axes |= {f"training.{key}": axis for key, axis in training.items()}
    return Arm(
        model=model,
        family=family.name,
        counts_every_product=is_reference(model),
        fixed={key: axis.at(0) for key, axis in axes.items() if axis.count == 1},
        searched={key: axis for key, axis in axes.items() if axis.count > 1},
    )


def flatten(options: Options) -> dict[str, Any]:
    """Every option's value as JSON, under flat keys."""
    flat: dict[str, Any] = {}
    for key, value in options.model_dump(mode="json").items():
        group = getattr(options, key, None)
        if isinstance(group, Options):
            flat |= {f"{key}.{name}": inner for name, inner in flatten(group).items()}
        else:
            flat[key] = value
    return flat


def _group(options: type[Options], key: str) -> type[Options] | None:
    field = options.model_fields.get(key)
    kind = field.annotation if field else None
    return kind if isinstance(kind, type) and issubclass(kind, Options) else None


def _read_axes(written: Any, options: type[Options], path: str) -> Axes:
    if written is None:
        return {}
    if not isinstance(written, Mapping):
        # `augment: none` switches a whole group off; anything else is refused here.
        if isinstance(written, list):
            example = next(iter(options.model_fields), "name")
            raise InputError(f"{path}: give each option its own key, as in `{example}: ...`.")
        values = flatten(options.parse(written, path))
        return {key: Choice(values=[value]) for key, value in values.items()}
    axes: Axes = {}
    for key, value in written.items():
        if "." in key:
            raise InputError(f"{path}.{key}: write this as nested keys, {nest({key: '...'})}.")
        if group := _group(options, key):
            inner = _read_axes(value, group, f"{path}.{key}")
            axes |= {f"{key}.{name}": axis for name, axis in inner.items()}
        else:
            axes[key] = _read_axis(value, f"{path}.{key}")
    return axes


def _read_axis(written: Any, path: str) -> Choice | Range:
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


def _settle(axes: Axes, options: type[Options], path: str) -> Axes:
    """Axes for every option, with each value checked and in its one spelling."""
    base = {key: axis.at(0) for key, axis in axes.items()}

    def read(key: str, value: Any) -> Any:
        parsed = _parse_unless_clashing({**base, key: value}, options, path)
        return value if parsed is None else flatten(parsed)[key]

    settled: Axes = {}
    for key, axis in axes.items():
        if isinstance(axis, Choice):
            settled[key] = type(axis)(values=distinct([read(key, v) for v in axis.values]))
            if isinstance(axis, Varied) and settled[key].count < 2:
                raise InputError(f"{path}.{key}: `vary` needs two different values, or more.")
        else:
            settled[key] = _settle_range(axis, read(key, axis.min), read(key, axis.max), path, key)
    example = _parse_unless_clashing(base, options, path) or options.model_construct()
    defaults = {key: value for key, value in flatten(example).items() if key not in settled}
    return settled | {key: Choice(values=[value]) for key, value in defaults.items()}


def _settle_range(axis: Range, low: Any, high: Any, path: str, key: str) -> Choice | Range:
    """The option's type decides whether a range is of whole numbers, however it was typed."""
    if type(low) not in (int, float) or type(high) not in (int, float):
        raise InputError(f"{path}.{key}: this option is not a number. List its values.")
    if low == high:
        return Choice(values=[low])
    kind = int if isinstance(low, int) and isinstance(high, int) else float
    if kind is int and axis.step is not None and axis.step != int(axis.step):
        raise InputError(f"{path}.{key}.step: this option takes whole numbers; got {axis.step}.")
    step = None if axis.step is None else kind(axis.step)
    return Range(min=kind(low), max=kind(high), log=axis.log, step=step)


def _parse_unless_clashing(
    flat: dict[str, Any], options: type[Options], path: str
) -> Options | None:
    """None where each value is valid but they don't go together: the search skips such points."""
    try:
        return options.model_validate(nest(flat))
    except ValidationError as error:
        first = error.errors()[0]
        if not first["loc"] and first["type"] == "value_error":
            return None
        needs_list = first["type"] in ("tuple_type", "list_type")
    try:
        return options.parse(nest(flat), path)
    except InputError as error:
        hint = " A bare list is a choice; fix a list with `{value: [...]}`." if needs_list else ""
        raise InputError(f"{error}{hint}") from None
