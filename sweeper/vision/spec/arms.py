"""From an arm with a `model`, as written, to its fixed values and searched axes."""

from collections.abc import Mapping
from typing import Any

from sweeper.errors import InputError
from sweeper.spec.axes import (
    Axes,
    as_axes,
    below,
    fixed_and_searched,
    overridden,
    read_options,
    settle_options,
)
from sweeper.spec.limits import check_limits
from sweeper.spec.metrics import SECONDS
from sweeper.spec.options import means_nothing
from sweeper.spec.space import Space
from sweeper.user_code import is_reference
from sweeper.vision.models.registry import MODELS, options_with_priors
from sweeper.vision.spec.components import LOSS, OPTIMIZER, SCHEDULE, TRANSFORM
from sweeper.vision.spec.training_options import TrainingOptions

_KEYS_BY_LIMIT = {
    100: "folds fold",
    1_024: "kernel_size first_kernel_size primary_kernel_size capsule_kernel_size first_stride "
    "primary_stride pool_after growth max_shift shift size crop",
    1_000_000: "epochs patience batch_size width dense decoder primary_types primary_dim "
    "class_dim "
    "capsule_types hidden_capsules hidden_dim capsules recognition_units generation_units",
    10**15: "train_size score_size eval_every",
}
LIMITS = {key: limit for limit, keys in _KEYS_BY_LIMIT.items() for key in keys.split()}
"""For the keys of models, of `training` and of `data`."""
_OF_TRAINING = {"loss": LOSS, "optimizer": OPTIMIZER, "schedule": SCHEDULE, "transform": TRANSFORM}


def training_of(spec: Mapping[str, Any]) -> Axes:
    """The sweep's own `training` block, checked here so that errors name the right place."""
    axes, search = _read_training(spec.get("training"), "training"), spec.get("search")
    settle_options(axes, TrainingOptions, "training", _OF_TRAINING)
    # A graph would favour the arms that happen to be capturable.
    has_budget = isinstance(search, Mapping) and not means_nothing(search.get("training_time"))
    is_timed = has_budget or SECONDS in str(spec.get("objective"))
    return as_axes({"capture": False}) | axes if is_timed else axes


def resolve_arm(body: dict[str, Any], shared_training: Axes, path: str) -> Space:
    """Its varied options are still among the searched ones; `expand` makes contestants of it."""
    if not isinstance(body["model"], str):
        raise InputError(f"{path}.model: name one model, as in `model: capsnet`.")
    model, (family, preset) = MODELS.find(body["model"], f"{path}.model")
    written = {key: value for key, value in body.items() if key not in ("model", "training")}
    if not is_reference(model):
        check_limits(written, LIMITS, path)
        for key in (
            written.keys() - family.options.model_fields
        ) & TrainingOptions.model_fields.keys():
            raise InputError(f"{path}.{key}: unknown key. Did you mean 'training.{key}'?")

    options, where = options_with_priors(family, written), f"{path}.training"
    model_axes = as_axes(preset) | read_options(written, options, path)
    own_training = _read_training(body.get("training"), where)
    if isinstance(block := body.get("training"), dict) and means_nothing(block.get("part_lr", {})):
        shared_training = {k: a for k, a in shared_training.items() if not k.startswith("part_lr.")}
    training = overridden(shared_training, own_training, _OF_TRAINING)
    training = settle_options(training, TrainingOptions, where, _OF_TRAINING)
    axes = settle_options(model_axes, options, path) | below("training", training)
    fixed, searched = fixed_and_searched(axes)
    return Space(
        target=model,
        family=family.name,
        fixed=fixed,
        searched=searched,
    )


def _read_training(written: Any, path: str) -> Axes:
    check_limits(written, LIMITS, path)
    if isinstance(written, dict) and isinstance(rates := written.get("part_lr"), dict):
        # In an option's key, a dot would begin a group.
        written = written | {"part_lr": {str(p).replace(".", "/"): r for p, r in rates.items()}}
    return read_options(written, TrainingOptions, path, _OF_TRAINING)
