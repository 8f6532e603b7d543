"""The components of training: which losses, optimisers, schedules and transforms there are."""

import copy
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any

import torch

from sweeper.errors import InputError
from sweeper.spec.axes import Check, check_options
from sweeper.spec.components import Registry, component_of
from sweeper.user_code import Keywords, describe_error, import_reference
from sweeper.vision.layers.losses import LOSSES
from sweeper.vision.spec.schedulers import check_scheduler
from sweeper.vision.spec.shipped_losses import SHIPPED_LOSSES
from sweeper.vision.spec.training_options import (
    OPTIMIZERS,
    SCHEDULES,
    TrainingOptions,
    is_optimizer,
)
from sweeper.vision.task import TAGS

LOSS_HELPERS = ("own_loss", "to_logits", "progress")
"""Passed to a user's loss that has a parameter of that name."""
TAG_OF = {tag + ending: tag for tag in TAGS for ending in ("", "s")}
"""By the name of a loss's parameter."""


def _check_own_loss(name: str, keywords: Mapping[str, Any], path: str) -> dict[str, Any]:
    function = import_reference(name)
    if inspect.isclass(function) or not _takes(function, "model", "images", "labels"):
        raise InputError(
            f"{path}: {name} should be a function of (model, images, labels), which calls the "
            "model itself and returns the loss."
        )
    if isinstance(function, torch.nn.Module) and any(
        p.requires_grad for p in function.parameters()
    ):
        raise InputError(
            f"{path}: {name} has parameters, and only the model's are trained. Move them into the "
            "model, or freeze them with `requires_grad_(False)`."
        )
    return loss_keywords(name, keywords).check(keywords, path)


def loss_keywords(name: str, given: Collection[str] = ()) -> Keywords:
    supplied = (*LOSS_HELPERS, *tag_parameters(name, given))
    return Keywords(_signed(import_reference(name)), positional=3, supplied=supplied)


def tag_parameters(name: str, given: Collection[str]) -> dict[str, bool]:
    """Those of a loss's parameters that get a tag, and whether each is required.

    One that has a value in the spec, or a default other than None, is an ordinary keyword.
    """
    defaults = Keywords(_signed(import_reference(name)), positional=3).defaults
    return {
        key: default is not None
        for key, default in defaults.items()
        if key in TAG_OF and key not in given
        if default is None or default is inspect.Parameter.empty
    }


def _check_optimizer(name: str, keywords: Mapping[str, Any], path: str) -> dict[str, Any]:
    if "lr" in keywords:
        raise InputError(f"{path}.lr: write this as `training.lr`, which schedules follow.")
    maker = _optimizer_maker(name)
    if not _takes(maker, "parameters", lr=1):
        raise InputError(f"{path}: {name} should take the parameters and `lr`.")
    typed = optimizer_keywords(name).check(keywords, path)
    # A function may pick among a real model's parameters, so only a class is tried here.
    if inspect.isclass(maker):
        options = TrainingOptions(optimizer={"use": name, **typed})
        make_optimizer([torch.nn.Parameter(torch.ones(2, 2))], options, fused=False, path=path)
    return typed


def optimizer_keywords(name: str) -> Keywords:
    return Keywords(_optimizer_maker(name), positional=1, supplied=["lr"])


def _optimizer_maker(name: str) -> Callable[..., Any]:
    return OPTIMIZERS[name].kind if name in OPTIMIZERS else import_reference(name)


def make_optimizer(
    parameters: Iterable[torch.nn.Parameter | dict[str, Any]],
    options: TrainingOptions,
    fused: bool,
    path: str = "training.optimizer",
) -> torch.optim.Optimizer:
    name, given = component_of(options.optimizer)
    keywords, arguments = optimizer_keywords(name), {"lr": options.lr}
    if name in OPTIMIZERS:
        arguments |= {key: getattr(options, key) for key in OPTIMIZERS[name].keywords}
        arguments["fused"] = fused and not given.get("foreach")
    elif options.weight_decay or "weight_decay" in keywords.names:
        # Even a zero, or the optimiser's own default would apply while the tables say 0.
        arguments["weight_decay"] = options.weight_decay
    arguments |= keywords.arguments(given)
    optimizer = _made(name, path, lambda: _optimizer_maker(name)(parameters, **arguments))
    if not is_optimizer(optimizer):
        got = type(optimizer).__name__
        raise InputError(f"{path}: {name} returned a {got}, not a torch.optim.Optimizer.")
    return optimizer


def _check_built_in_schedule(name: str, keywords: Mapping[str, Any], path: str) -> dict[str, Any]:
    for key in keywords:
        raise InputError(f"{path}.{key}: `{name}` takes no keywords, but torch's schedulers do.")
    return {}


def _check_transform(name: str, keywords: Mapping[str, Any], path: str) -> dict[str, Any]:
    target = import_reference(name)
    if _is_ready_made(target) and not keywords:
        return {}
    if _is_ready_made(target):
        raise InputError(f"{path}: {name} is already built, so it takes no keywords.")
    try:
        typed = Keywords(target).check(keywords, path)
    except InputError as error:
        hint = f" {name} is called with its keywords, and returns a function of one image."
        raise InputError(f"{error}{hint if inspect.isfunction(target) else ''}") from None
    with torch.random.fork_rng(devices=[]):
        make_transform({"use": name, **typed}, path)
    return typed


def make_transform(written: Any, path: str = "training.transform") -> Callable[[Any], Any]:
    name, given = component_of(written)
    target = import_reference(name)
    if _is_ready_made(target):
        return copy.deepcopy(target)
    transform = _made(name, path, lambda: target(**Keywords(target).arguments(given)))
    if not callable(transform):
        got = type(transform).__name__
        raise InputError(f"{path}: {name} returned a {got}, not a function of one image.")
    return transform


def _is_ready_made(target: Any) -> bool:
    """An object such as a `Compose`, as opposed to a class or function that makes a transform."""
    return not (inspect.isclass(target) or inspect.isroutine(target) or isinstance(target, partial))


def _signed(target: Any) -> Callable[..., Any]:
    """What has the signature: a module's own is (*args, **kwargs)."""
    return target.forward if isinstance(target, torch.nn.Module) else target


def _takes(target: Any, *arguments: Any, **keywords: Any) -> bool:
    try:
        inspect.signature(_signed(target)).bind_partial(*arguments, **keywords)
    except TypeError:
        return False
    return True


def _made(name: str, path: str, make: Callable[[], Any]) -> Any:
    try:
        return make()
    except Exception as error:
        raise InputError(f"{path}: building {name} raised {describe_error(error)}") from error


def _own(check: Callable[..., dict[str, Any]], reference: str) -> Check:
    if not callable(target := import_reference(reference)):
        raise InputError(f"{reference} is a {type(target).__name__}, which can't be called.")
    return partial(check, reference)


LOSS: Registry[Check] = Registry(
    "loss",
    {name: partial(check_options, options) for name, options in SHIPPED_LOSSES.items()},
    own=partial(_own, _check_own_loss),
    is_optional=True,
    hints={
        name: f"That is an option of the model: write `loss: {name}` beside `model`."
        for name in (*LOSSES, "spread")
    },
)
OPTIMIZER: Registry[Check] = Registry(
    "optimizer",
    {name: partial(_check_optimizer, name) for name in OPTIMIZERS},
    own=partial(_own, _check_optimizer),
)
SCHEDULE: Registry[Check] = Registry(
    "schedule",
    {name: partial(_check_built_in_schedule, name) for name in SCHEDULES},
    own=partial(_own, check_scheduler),
    hints={
        name.lower(): f"Write `torch.optim.lr_scheduler:{name}`."
        for name in torch.optim.lr_scheduler.__all__
    },
)
TRANSFORM: Registry[Check] = Registry(
    "transform", {}, own=partial(_own, _check_transform), is_optional=True
)
