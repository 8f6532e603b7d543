"""From the user's constructor and one config to a module that is known to fit the task."""

import copy
import functools
import itertools
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.utils._python_dispatch import TorchDispatchMode

from sweeper.errors import InputError, UnbuildableError
from sweeper.user_code import Keywords, describe_error, import_reference
from sweeper.user_code.isolation import forked_generators, quietly
from sweeper.vision.models.model import Family
from sweeper.vision.models.own.adapter import CustomModel, plain, scores_in
from sweeper.vision.models.own.options import FROM_TASK, CustomOptions, options_of
from sweeper.vision.task import Task

_NEED_CLASSES: set[tuple[object, str, Task]] = set()
"""The configs that gave scores for other classes when they were built without `num_classes`."""


def custom_family(name: str) -> Family:
    found = import_reference(name)
    if isinstance(found, nn.Module):
        raise InputError(
            f"{name} is a model that is already built, but each trial needs a new one. "
            "Give its class, or a function that makes one."
        )
    if not (issubclass(found, nn.Module) if isinstance(found, type) else callable(found)):
        raise InputError(f"{name} should be a subclass of nn.Module, or a function that makes one.")
    return _family(name, found)


@functools.cache
def _family(name: str, constructor: Callable[..., Any]) -> Family:
    def build(options: CustomOptions, task: Task) -> CustomModel:
        return Builder.of(name, options, task).build()

    return Family(name, options_of(Keywords(constructor)), build)


@dataclass(frozen=True)
class Prototype:
    """A model that has made its first pass, to learn from and throw away."""

    builder: "Builder"
    model: CustomModel
    scores: Tensor
    grew: bool
    """Whether that pass made layers or gave lazy ones their shapes."""


@dataclass(frozen=True)
class Builder:
    name: str
    options: CustomOptions
    task: Task
    filled: dict[str, int]
    """The keywords that come from the data."""

    @classmethod
    def of(cls, name: str, options: Any, task: Task) -> Self:
        filled = {
            key: getattr(task, FROM_TASK[key]) for key in FROM_TASK if key in options._defaults
        }
        return cls(name, options, task, filled)

    def build(self) -> CustomModel:
        """As its constructor made it, with its statistics and its first call left for training."""
        prototype = self.prototype()
        module = prototype.builder.construct()
        _detach_derived_weights(module)
        if {*map(id, tensors_of(module))} & {*map(id, tensors_of(prototype.model))}:
            # It holds a layer made elsewhere, which one trial would go on training for the next.
            module = copy.deepcopy(module)
        if prototype.grew:
            self.first_pass(module)
        return CustomModel(module, self.options.loss, prototype.model.scores_are)

    def prototype(self, construct: Callable[[Self], nn.Module] | None = None) -> Prototype:
        config = import_reference(self.name), repr(self.options._given()), self.task
        if config in _NEED_CLASSES and self._may_take_classes:
            told = replace(self, filled=self.filled | {"num_classes": self.task.classes})
            return told.prototype(construct)
        with forked_generators(seed=0), quietly():
            module = (construct or type(self).construct)(self)
            ready = sum(not is_lazy(tensor) for tensor in tensors_of(module))
            scores = self.first_pass(module)
        shape = list(scores.shape) if isinstance(scores, Tensor) else None
        if shape != [2, self.task.classes]:
            if shape and self._may_take_classes:
                _NEED_CLASSES.add(config)
                return self.prototype(construct)
            raise InputError(self._wrong_scores(shape, scores))
        scores_are = self.options.scores_are
        if scores_are == "auto":
            sums_to_one = (scores.sum(1) - 1).abs().max() < 1e-4 and scores.min() >= 0
            scores_are = "probabilities" if sums_to_one else "logits"
        elif scores_are != "logits" and (scores.min() < 0 or scores.max() > 1.001):
            raise InputError(f"scores_are: {scores_are} lie from 0 to 1, but {self.name}'s don't.")
        model = CustomModel(module, self.options.loss, scores_are)
        return Prototype(self, model, scores, len(tensors_of(module)) > ready)

    def construct(self) -> nn.Module:
        constructor = import_reference(self.name)
        keywords = self.filled | self.options._signature.arguments(self.options._given())
        try:
            module = constructor(**keywords)
        except (Exception, SystemExit) as error:
            message = f"{self.name}: building it raised {describe_error(error)}"
            raise UnbuildableError(message) from error
        if not isinstance(module, nn.Module):
            raise InputError(f"{self.name} returned {type(module).__name__}, not an nn.Module.")
        return module

    def first_pass(self, module: nn.Module) -> Any:
        images = sample_images(self.task, 2)
        modes = [(child, child.training) for child in module.modules()]
        try:
            with torch.no_grad():
                module.eval()  # An override of `train` may return nothing.
                scores = scores_in(module(plain(images)), training=False)
                if any(map(is_lazy, module.parameters())):  # such as an auxiliary head's
                    module.train()
                    module(plain(images))
                return scores
        except (Exception, SystemExit) as error:
            raise UnbuildableError(
                f"{self.name}: on images {list(images.shape)} it raised {describe_error(error)}. "
                "A model has to take any number of images, with the data's channels and canvas."
            ) from error
        finally:
            for child, training in modes:
                child.training = training

    @property
    def _may_take_classes(self) -> bool:
        """Among its `**kwargs`, as torchvision's and timm's builders do."""
        told = {FROM_TASK.get(key) for key in (*self.filled, *self.options._given())}
        return self.options._signature.takes_any and "classes" not in told

    def _wrong_scores(self, shape: list[int] | None, scores: Any) -> str:
        task = self.task
        advice = (
            f"Give it the number of classes, {task.classes}, and one row for each image."
            if shape
            else "In eval mode, return the scores alone, or in a dict under 'logits'."
        )
        return (
            f"{self.name} should map images {[2, task.channels, task.image_size, task.image_size]} "
            f"to scores {[2, task.classes]}, but returned "
            f"{shape or f'a {type(scores).__name__}'}. {advice}"
        )


def _detach_derived_weights(module: nn.Module) -> None:
    """Those that `weight_norm` or pruning works out before each pass, which `deepcopy` refuses."""
    for layer in module.modules():
        for name, value in vars(layer).items() if layer._forward_pre_hooks else ():
            if isinstance(value, Tensor) and not value.is_leaf:
                vars(layer)[name] = value.detach()


def tensors_of(module: nn.Module) -> list[Tensor]:
    return list(itertools.chain(module.parameters(), module.buffers()))


def sample_images(task: Task, count: int) -> Tensor:
    """Always the same noise. Blank images would make a model that standardises divide by zero."""
    shape = count, task.channels, task.image_size, task.image_size
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


@torch.no_grad()
def shake(model: nn.Module, scale: float) -> None:
    """Add noise to the weights: a layer that starts at zero would hide everything before it."""
    generator = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        if parameter.is_floating_point():
            parameter.add_(torch.randn(parameter.shape, generator=generator), alpha=scale)


_BUDGET = 25_000_000
"""Numbers. Past this, calling the constructor twice costs little beside filling the weights."""
_ALWAYS_GRANTED = 4096
"""The numbers in a tensor that may well be read, such as a schedule of rates."""


def construct_within(
    max_params: int | None, check_size: Callable[[int], None], builder: Builder
) -> nn.Module:
    """A large model's count of parameters goes to `check_size` first, which may raise.

    A constructor may read values, so it can't simply run on the meta device. Only the large tensors
    that it asks for beyond a budget are put there, and a small model is built as it is.
    """
    with _MetaBeyondBudget(min(_BUDGET, max_params or _BUDGET)) as mode, warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*meta")
        try:
            module = builder.construct()
            if any(map(is_lazy, module.parameters())):
                builder.first_pass(module)
            elif not mode.is_spent:
                return module
            size = sum(each.numel() for each in module.parameters() if not is_lazy(each))
        except UnbuildableError:
            if not mode.is_spent:
                raise
            # It tripped over a tensor without values, so only an estimate is to be had.
            size = mode.asked if mode.asked > _BUDGET else 0
    check_size(size)
    return builder.construct()


class _MetaBeyondBudget(TorchDispatchMode):
    def __init__(self, budget: int) -> None:
        super().__init__()
        self.allowance, self.asked = budget, 0

    @property
    def is_spent(self) -> bool:
        return self.asked > self.allowance

    def __torch_dispatch__(
        self, operation: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        keywords = keywords or {}
        if "device" in keywords and not any(isinstance(each, Tensor) for each in arguments):
            shapes = (torch.Size(each) for each in arguments if isinstance(each, list))
            if (size := next(shapes, torch.Size()).numel()) > _ALWAYS_GRANTED:
                self.asked += size
                keywords |= {"device": torch.device("meta")} if self.is_spent else {}
        return operation(*arguments, **keywords)
