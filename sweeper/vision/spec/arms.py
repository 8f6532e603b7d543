"""From an arm as written to its fixed values and searched axes, each checked by its option."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from pydantic import ValidationError

from sweeper.errors import InputError
from sweeper.spec.axes import Axes, read_axis, settle_axis
from sweeper.spec.options import Options
from sweeper.spec.space import PARTS, Choice, Space, nest
from sweeper.user_code import is_reference
from sweeper.vision.models import registry
from sweeper.vision.models.registry import options_with_priors
from sweeper.vision.spec.part_axes import is_of_part, overridden, read_part, settle_parts
from sweeper.vision.spec.training_options import TrainingOptions


def check_training(written: Any) -> Axes:
    """The sweep's own `training` block, checked here so that errors name the right place."""
    axes = _read_axes(written, TrainingOptions, "training")
    _settle_training(axes, "training")
    return axes


def resolve_arm(body: Any, shared_training: Axes, path: str) -> Space:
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
    options = options_with_priors(family, written)
    model_axes = from_preset | _read_axes(written, options, path)
    own_training = _read_axes(body.get("training"), TrainingOptions, f"{path}.training")
    training = _settle_training(overridden(shared_training, own_training), f"{path}.training")
    axes = _settle(model_axes, options, path)
    axes |= {f"training.{key}": axis for key, axis in training.items()}
    return Space(
        target=model,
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
        elif options is TrainingOptions and key in PARTS:
            axes |= read_part(key, value, f"{path}.{key}")
        else:
            axes[key] = read_axis(value, f"{path}.{key}")
    return axes


def _settle_training(axes: Axes, path: str) -> Axes:
    plain = {key: axis for key, axis in axes.items() if not is_of_part(key)}
    settled = _settle(plain, TrainingOptions, path) | settle_parts(axes, path)
    # A grid runs in the order that the options were written in.
    return {key: settled[key] for key in (*axes, *settled) if key in settled}


def _settle(axes: Axes, options: type[Options], path: str) -> Axes:
    """Axes for every option, with each value checked and in its one spelling."""
    base = {key: axis.at(0) for key, axis in axes.items()}

    def read(key: str, value: Any) -> Any:
        parsed = _parse_unless_clashing({**base, key: value}, options, path)
        return value if parsed is None else flatten(parsed)[key]

    settled = {
        key: settle_axis(axis, partial(read, key), f"{path}.{key}") for key, axis in axes.items()
    }
    example = _parse_unless_clashing(base, options, path) or options.model_construct()
    defaults = {key: value for key, value in flatten(example).items() if key not in settled}
    return settled | {key: Choice(values=[value]) for key, value in defaults.items()}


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
