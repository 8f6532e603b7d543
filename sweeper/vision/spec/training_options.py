"""How a model is trained: a spec's `training` block."""

import math
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple, Self

import torch
from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from sweeper.spec.components import component_of
from sweeper.spec.options import OpenOptions, Options
from sweeper.vision.data import Augment

SCHEDULES = ("constant", "exponential", "one_cycle", "cosine")
_WARM_UP = 0.3
WrittenComponent = str | dict[str, Any]
"""A name, or `use` with keywords. Its registry checks it as the spec is read."""


class Optimizer(NamedTuple):
    kind: Callable[..., torch.optim.Optimizer]
    keywords: tuple[str, ...]
    """The training options that it takes besides `lr`. It ignores the others."""
    without_decay: str | None = None
    """The optimiser that it equals when `weight_decay` is 0."""


def is_optimizer(value: object) -> bool:
    """Some wrappers, such as the schedule-free one, don't derive from torch's class."""
    needed = ("param_groups", "state_dict", "load_state_dict")
    return hasattr(type(value), "step") and all(hasattr(value, name) for name in needed)


OPTIMIZERS = {
    "adam": Optimizer(torch.optim.Adam, ("weight_decay",)),
    "adamw": Optimizer(torch.optim.AdamW, ("weight_decay",), without_decay="adam"),
    "sgd": Optimizer(torch.optim.SGD, ("weight_decay", "momentum")),
}


def _as_rate(written: Any) -> Any:
    if isinstance(written, bool):
        raise ValueError("give a rate: 0 freezes the part, and `none` leaves it to `lr`.")
    return None if written == "none" else written


class PartRates(OpenOptions):
    """By the name of a part, with slashes for its dots. One without a rate takes `lr`."""

    __pydantic_extra__: dict[str, Annotated[NonNegativeFloat | None, BeforeValidator(_as_rate)]]

    def canonical(self) -> Self:
        return type(self)(**{part: r for part, r in self.keywords.items() if r is not None})


class TrainingOptions(Options):
    epochs: NonNegativeInt = 10
    """0 scores the model as it starts."""
    batch_size: int = Field(128, ge=2)
    lr: PositiveFloat = 1e-3
    """The peak learning rate."""
    part_lr: PartRates = PartRates()
    optimizer: WrittenComponent = "adam"
    momentum: float = Field(0.9, ge=0, lt=1)
    """SGD's."""
    weight_decay: float = Field(0.0, ge=0)
    schedule: WrittenComponent = "constant"
    lr_decay: float = Field(0.96, gt=0, le=1)
    """The exponential schedule's factor for each epoch."""
    weight_averaging: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The decay, for each step, of a moving average of the weights; it is scored and kept."""
    augment: Augment = Augment()
    eval_every: PositiveInt | None = None
    """Steps between evaluations, besides the one that ends each epoch."""
    stop_at: Annotated[float, Field(gt=0, le=1)] | None = None
    """Stop at the first evaluation whose `val/clean` reaches this."""
    patience: PositiveInt | None = None
    """Stop after so many epochs without a better validation score."""
    keep: Literal["auto", "last", "best"] = "auto"
    """The epoch whose weights are scored and kept. `auto` is the best if there is `patience`."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """`auto` is chosen once for the whole sweep. Scoring is always in float32."""
    compile: bool = False
    capture: bool = True
    """On a GPU, replay steps and scoring as CUDA graphs wherever they can be captured."""
    loss: WrittenComponent | None = None
    """In place of the model's own."""
    transform: WrittenComponent | None = None
    weights: str | None = None
    """The path of a file of weights to start from."""
    label_smoothing: float = Field(0.0, ge=0, lt=1)
    balance: Literal["weights", "sampling"] | None = None
    """How each class comes to count equally: in the loss, or in how often it is drawn."""
    max_grad_norm: PositiveFloat | None = None

    @property
    def keeps_best(self) -> bool:
        return self.keep == "best" or (self.keep == "auto" and self.patience is not None)

    def canonical(self) -> Self:
        if self.epochs == 0:
            return type(self)(epochs=0, weights=self.weights)
        name, keywords = component_of(self.optimizer)
        options, optimizer = self, OPTIMIZERS.get(name)
        if optimizer is None or "momentum" not in optimizer.keywords:
            options = options.reset("momentum")
        if optimizer and optimizer.without_decay and self.weight_decay == 0 and not keywords:
            options = options.model_copy(update={"optimizer": optimizer.without_decay})
        if self.schedule == "exponential" and self.lr_decay == 1:
            options = options.reset("schedule")
        if options.schedule != "exponential":
            options = options.reset("lr_decay")
        if self.stop_at is None:
            options = options.reset("eval_every")
        if self.keeps_best == self.reset("keep").keeps_best:
            options = options.reset("keep")
        groups = {"augment": self.augment.canonical(), "part_lr": self.part_lr.canonical()}
        return options.reset("compile", "capture").model_copy(update=groups)

    def learning_rate(self, step: int, steps_per_epoch: int) -> float:
        """Of a built-in schedule: a function of the step alone, so that resuming needs no state."""
        if self.schedule == "constant":
            return self.lr
        if self.schedule == "exponential":
            return self.lr * self.lr_decay ** (step / steps_per_epoch)
        done = step / (self.epochs * steps_per_epoch)
        if self.schedule == "cosine":
            return _cosine(self.lr, 0, done)
        if done < _WARM_UP:
            return _cosine(self.lr / 25, self.lr, done / _WARM_UP)
        return _cosine(self.lr, 0, (done - _WARM_UP) / (1 - _WARM_UP))


def _cosine(start: float, end: float, done: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * done)) / 2
