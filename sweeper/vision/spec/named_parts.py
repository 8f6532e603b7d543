"""The loss, optimiser or transform that a name stands for, and the keywords that it takes."""

import copy
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from sweeper.errors import InputError, suggest
from sweeper.spec.options import means_nothing
from sweeper.spec.space import split_part
from sweeper.user_code import Keywords, describe_error, import_reference, is_reference
from sweeper.vision.layers.losses import LOSSES
from sweeper.vision.spec.optimizers import OPTIMIZERS, is_optimizer
from sweeper.vision.spec.shipped_losses import SHIPPED_LOSSES
from sweeper.vision.spec.training_options import TrainingOptions

LOSS_HELPERS = ("own_loss", "to_logits", "progress")
"""Passed to a user's loss that has a parameter of that name."""


@dataclass(frozen=True)
class NamedPart:
    """No part at all, which is what `none` names."""

    name: Any = None

    def check(self, keywords: Mapping[str, Any], path: str) -> dict[str, Any]:
        """The keywords in their types. A shipped loss adds its defaults, to be stored."""
        for key in keywords:
            raise InputError(f"{path}.{key}: `none` takes no keywords.")
        return {}


def find_part(kind: str, name: Any, path: str) -> NamedPart:
    shipped = {"loss": [*SHIPPED_LOSSES], "optimizer": [*OPTIMIZERS], "transform": []}[kind]
    if means_nothing(name) and kind != "optimizer":
        return NamedPart()
    if not is_reference(name):
        if not isinstance(name, str) or name.lower() not in shipped:
            raise InputError(f"{path}: unknown value {name!r:.80}. {_advice(kind, name, shipped)}")
        return _ShippedLoss(name.lower()) if kind == "loss" else _Optimizer(name.lower())
    try:
        target = import_reference(name)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error.__cause__
    if not callable(target):
        raise InputError(f"{path}: {name} is a {type(target).__name__}, which can't be called.")
    return {"loss": _OwnLoss, "optimizer": _Optimizer, "transform": _Transform}[kind](name)


def _advice(kind: str, name: Any, shipped: Collection[str]) -> str:
    if kind == "loss" and str(name).lower() in (*LOSSES, "spread"):
        return f"That is an option of the model: write `loss: {name}` beside `model`."
    own = "Name your own as package.module:Name."
    return f"{suggest(name, shipped)} {own}" if shipped else own


class _ShippedLoss(NamedPart):
    def check(self, keywords: Mapping[str, Any], path: str) -> dict[str, Any]:
        return SHIPPED_LOSSES[self.name].parse(keywords, path).model_dump(mode="json")


class _OwnLoss(NamedPart):
    def check(self, keywords: Mapping[str, Any], path: str) -> dict[str, Any]:
        function = import_reference(self.name)
        if inspect.isclass(function) or not _takes(function, "model", "images", "labels"):
            raise InputError(
                f"{path}: {self.name} should be a function of (model, images, labels), which "
                "calls the model itself and returns the loss."
            )
        if isinstance(function, torch.nn.Module) and any(
            p.requires_grad for p in function.parameters()
        ):
            raise InputError(
                f"{path}: {self.name} has parameters, and only the model's are trained. Move them "
                "into the model, or freeze them with `requires_grad_(False)`."
            )
        return loss_keywords(self.name).check(keywords, path)


def loss_keywords(name: str) -> Keywords:
    return Keywords(_signed(import_reference(name)), positional=3, supplied=LOSS_HELPERS)


class _Optimizer(NamedPart):
    def check(self, keywords: Mapping[str, Any], path: str) -> dict[str, Any]:
        if "lr" in keywords:
            raise InputError(f"{path}.lr: write this as `training.lr`, which schedules follow.")
        maker = _optimizer_maker(self.name)
        if not _takes(maker, "parameters", lr=1):
            raise InputError(f"{path}: {self.name} should take the parameters and `lr`.")
        typed = optimizer_keywords(self.name).check(keywords, path)
        # A function may pick among a real model's parameters, so only a class is tried here.
        if inspect.isclass(maker):
            options = TrainingOptions(optimizer={"use": self.name, **typed})
            make_optimizer([torch.nn.Parameter(torch.ones(2, 2))], options, fused=False, path=path)
        return typed


def optimizer_keywords(name: str) -> Keywords:
    return Keywords(_optimizer_maker(name), positional=1, supplied=["lr"])


def _optimizer_maker(name: str) -> Callable[..., Any]:
    return OPTIMIZERS[name].kind if name in OPTIMIZERS else import_reference(name)


def make_optimizer(
    parameters: Iterable[torch.nn.Parameter],
    options: TrainingOptions,
    fused: bool,
    path: str = "training.optimizer",
) -> torch.optim.Optimizer:
    name, given = split_part(options.optimizer)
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


class _Transform(NamedPart):
    def check(self, keywords: Mapping[str, Any], path: str) -> dict[str, Any]:
        target = import_reference(self.name)
        if _is_ready_made(target) and not keywords:
            return {}
        if _is_ready_made(target):
            raise InputError(f"{path}: {self.name} is already built, so it takes no keywords.")
        try:
            typed = Keywords(target).check(keywords, path)
        except InputError as error:
            hint = f" {self.name} is called with its keywords, and returns a function of one image."
            raise InputError(f"{error}{hint if inspect.isfunction(target) else ''}") from None
        with torch.random.fork_rng(devices=[]):
            make_transform({"use": self.name, **typed}, path)
        return typed


def make_transform(part: Any, path: str = "training.transform") -> Callable[[Any], Any]:
    name, given = split_part(part)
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
