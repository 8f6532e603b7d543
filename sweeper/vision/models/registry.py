"""Every model family, and the way from a name to a model."""

from collections.abc import Mapping
from typing import Any

from sweeper.errors import InputError, suggest
from sweeper.user_code import is_reference
from sweeper.vision.models import (
    capsnet,
    cnn,
    efficient_capsnet,
    hvc,
    matrix_capsnet,
    resnet,
    transforming_autoencoder,
)
from sweeper.vision.models.model import Family, Model
from sweeper.vision.models.own.blueprint import custom_family
from sweeper.vision.models.priors.block import split_priors
from sweeper.vision.models.priors.wrapper import WithPriors
from sweeper.vision.task import Task

FAMILIES: tuple[Family, ...] = (
    capsnet.FAMILY,
    cnn.FAMILY,
    matrix_capsnet.FAMILY,
    efficient_capsnet.FAMILY,
    hvc.FAMILY,
    transforming_autoencoder.FAMILY,
    resnet.FAMILY,
)


def resolve(name: str) -> tuple[Family, Mapping[str, Any]]:
    """The family that a family's or a preset's name stands for, and the preset's option values."""
    if is_reference(name):
        return custom_family(name), {}
    known = {
        known_name: (family, values)
        for family in FAMILIES
        for known_name, values in {family.name: {}, **family.presets}.items()
    }
    if name not in known:
        raise InputError(f"unknown model {name!r}. {suggest(name, known)}")
    return known[name]


def build(name: str, options: Mapping[str, Any], task: Task) -> Model:
    """A new model, in which `options` override the preset's values."""
    family, preset = resolve(name)
    others, priors = split_priors(family, options)
    parsed, inner_task = family.options.parse({**preset, **others}), priors.inner_task(task)
    model = family.build(parsed, inner_task)
    model.task = inner_task
    if priors.are_off:
        return model
    return WithPriors(model, priors, task, getattr(parsed, "loss", None) == "cross_entropy")


def build_model(
    model: str,
    *,
    image_size: int = 40,
    channels: int = 1,
    classes: int = 10,
    **options: Any,
) -> Model:
    """A plain `nn.Module` that maps images [B, C, H, W] in 0..1 to scores [B, classes]."""
    shape = {"image_size": image_size, "channels": channels, "classes": classes}
    for key, value in shape.items():
        if not isinstance(value, int) or value < 1:
            raise InputError(f"{key}: should be a whole number above 0; got {value!r}.")
    # Without a training set, there is none that could lack viewpoints.
    return build(model, options, Task(image_size, channels, classes, has_viewpoints=True))
