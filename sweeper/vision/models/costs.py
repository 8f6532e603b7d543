"""A model's size and textbook arithmetic, found without allocating one that is too large."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import psutil
import torch
from torch.overrides import TorchFunctionMode

from sweeper.errors import InputError, UnbuildableError
from sweeper.user_code import describe_error, is_reference
from sweeper.vision.generators import forked_generators
from sweeper.vision.models import registry
from sweeper.vision.models.flops import count_flops
from sweeper.vision.models.model import Model
from sweeper.vision.models.own.allowance import construct_within
from sweeper.vision.models.own.blueprint import Blueprint, sample_images
from sweeper.vision.models.priors.block import split_priors
from sweeper.vision.quiet import quietly
from sweeper.vision.task import Task

_BYTES_PER_PARAMETER = 12
"""The least that a trial holds: the weights, and their gradients or the copies that save them."""


@dataclass(frozen=True)
class Costs:
    params: int
    inference_params: int
    """Without the parts used only in training."""
    flops: int
    """Textbook forward operations for one image."""


def measure(
    name: str,
    options: Mapping[str, Any],
    task: Task,
    max_params: int | None = None,
    every_product: bool = True,
) -> Costs:
    """Raises UnbuildableError where the options make no model for the task, or too large a one.

    `every_product` is off for a stored sweep whose FLOPs were counted without it.
    """
    options, priors = split_priors(registry.resolve(name)[0], options)
    costs = _without_priors(name, options, priors.inner_task(task), max_params, every_product)
    return replace(costs, flops=priors.flops(costs.flops, task))


def _without_priors(
    name: str, options: Mapping[str, Any], task: Task, max_params: int | None, every_product: bool
) -> Costs:
    with forked_generators(seed=0), quietly():
        try:
            # A user's module may read values, which the meta device lacks.
            if is_reference(name):
                model = _own_model(name, options, task, max_params)
                images = sample_images(task, 2) * every_product  # The other count is on blanks.
            else:
                with torch.device("meta"), _WithoutInitialValues():
                    model = registry.build(name, options, task)
                    images = torch.zeros(1, task.channels, task.image_size, task.image_size)
            params = sum(parameter.numel() for parameter in model.parameters())
            _check_limit(params, max_params)
            if (flops := model.flops_for_an_image()) is None:
                with images.device, torch.no_grad():
                    # The built-in families' layers state their own counts.
                    total = count_flops(model.eval(), images, every_product and is_reference(name))
                flops = total // len(images)
        except InputError:
            raise
        except Exception as error:
            raise UnbuildableError(f"torch can't make it: {describe_error(error):.300}") from error
    unused = sum(parameter.numel() for parameter in model.training_only_parameters())
    return Costs(params, params - unused, flops)


def lacking_memory(params: float) -> str | None:
    """The complaint about a model that this machine could not train."""
    needed, memory = params * _BYTES_PER_PARAMETER, psutil.virtual_memory().total
    if needed <= memory:
        return None
    return (
        f"{params:,.0f} parameters need at least {needed / 2**30:,.1f} GiB of memory to train, "
        f"and this machine has {memory / 2**30:,.1f} GiB."
    )


class _WithoutInitialValues(TorchFunctionMode):
    """Skips `nn.init`, which is slow on the meta device and has no values to set there."""

    def __torch_function__(self, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(call, "__module__", None) == torch.nn.init.__name__:
            return kwargs["tensor"]
        return call(*args, **kwargs or {})


def _own_model(name: str, options: Mapping[str, Any], task: Task, max_params: int | None) -> Model:
    def check_size(params: int) -> None:
        _check_limit(params, max_params)
        if complaint := lacking_memory(params):
            raise UnbuildableError(complaint)

    blueprint = Blueprint.of(name, registry.resolve(name)[0].options.parse(options), task)
    return blueprint.prototype(functools.partial(construct_within, max_params, check_size)).model


def _check_limit(params: int, max_params: int | None) -> None:
    if max_params is not None and params > max_params:
        raise UnbuildableError(
            f"{params:,} parameters are over search.max_params ({max_params:,})."
        )
