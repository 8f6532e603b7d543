"""Every model family, and the way from a name to a model."""

import functools
from collections.abc import Mapping
from typing import Any, Self

from sweeper.errors import InputError
from sweeper.spec.components import Registry
from sweeper.spec.options import Options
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
from sweeper.vision.models.own.builder import custom_family
from sweeper.vision.models.own.options import CustomOptions
from sweeper.vision.models.priors import Priors
from sweeper.vision.models.with_priors import WithPriors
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
MODELS: Registry[tuple[Family, Mapping[str, Any]]] = Registry(
    "model",
    {
        name: (family, preset)
        for family in FAMILIES
        for name, preset in {family.name: {}, **family.presets}.items()
    },
    own=lambda reference: (custom_family(reference), {}),
)


def resolve(name: str) -> tuple[Family, Mapping[str, Any]]:
    """The family that a family's or a preset's name stands for, and the preset's option values."""
    return MODELS.find(name)[1]


def build(name: str, options: Mapping[str, Any], task: Task) -> Model:
    """A new model, in which `options` override the preset's values."""
    family, preset = resolve(name)
    others, priors = split_priors(family, options)
    parsed, inner_task = family.options.parse({**preset, **others}), priors.inner_task(task)
    model = family.build(parsed, inner_task)
    model.task = inner_task
    if not priors.are_off or (task.mean and not model.standardises_itself):
        model = WithPriors(model, priors, task, getattr(parsed, "loss", None) == "cross_entropy")
    model.built_from = name, dict(options)
    return model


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


PRIORS = "priors"
_OF_AN_AXIS = {"value", "vary", "min", "max"}


def split_priors(family: Family, given: Mapping[str, Any]) -> tuple[dict[str, Any], Priors]:
    """The family's own options, and the priors."""
    others, value = dict(given), given.get(PRIORS)
    keys = value.keys() if isinstance(value, Mapping) else set()
    if _is_a_keyword(family, given) and not (keys and keys <= Priors.model_fields.keys()):
        return others, Priors()
    return others, Priors.parse(others.pop(PRIORS, None), PRIORS)


def options_with_priors(family: Family, written: Mapping[str, Any]) -> type[Options]:
    """All that an arm may set outside `training`. `written` is the arm, as a spec has it."""
    value = written.get(PRIORS)
    if _is_a_keyword(family, written) and (not isinstance(value, dict) or _OF_AN_AXIS & set(value)):
        return family.options
    return _extended(family.options)


def _is_a_keyword(family: Family, given: Mapping[str, Any]) -> bool:
    """Whether the user's constructor takes `priors`. It then gets any value but a block of ours."""
    if not issubclass(family.options, CustomOptions):
        return False
    signature = family.options._signature
    return PRIORS in signature.names or (signature.takes_any and PRIORS in given)


@functools.cache
def _extended(options: type[Options]) -> type[Options]:
    class Extended(options):  # type: ignore[valid-type, misc]
        priors: Priors = Priors()

        def canonical(self) -> Self:
            return super().canonical().model_copy(update={PRIORS: self.priors.canonical()})

        def _is_field(self, key: str) -> bool:
            """Beside the block, a constructor's own `priors` goes under `options`."""
            return key != PRIORS and super()._is_field(key)

    return Extended
