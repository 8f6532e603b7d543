"""White-box attacks on the clean set. They are made for each model, while it is scored."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from sweeper.spec.options import complaint
from sweeper.vision.data.adversary import Attack, Norm, beyond_pixels
from sweeper.vision.data.shifts.shift import Scene, ScoredSet, Shift
from sweeper.vision.suite import FLAWED


class _Attacked(Shift):
    epsilon: float = Field(0.1, ge=0)
    """With pixels from 0 to 1, the most that one may change; in `l2`, the change's length."""
    norm: Norm = "linf"

    @model_validator(mode="after")
    def _within_the_range_of_pixels(self) -> Self:
        if self.norm == "linf" and self.epsilon > 1:
            hint = f"should be less than or equal to 1, {beyond_pixels(self.epsilon)}"
            raise complaint("epsilon", hint)
        return self

    def attack(self) -> "Attack | LossAscent":
        raise NotImplementedError

    def build(self, scene: Scene) -> ScoredSet:
        return replace(scene.clean, attack=self.attack())


class Fgsm(_Attacked):
    """The fast gradient sign method: one step of `epsilon`."""

    climbs: Literal["margin", "training_loss"] = "margin"
    """Release 1 climbed the training loss, and a sweep that it began goes on doing so."""

    @model_validator(mode="after")
    def _only_as_release_1_had_it(self) -> Self:
        if self.climbs == FLAWED and self.norm != "linf":
            raise ValueError("`climbs: training_loss` is only for sweeps that release 1 stored.")
        return self

    def attack(self) -> "Attack | LossAscent":
        return self._in_steps(1, self.epsilon)

    def _in_steps(self, steps: int, step_size: float) -> "Attack | LossAscent":
        if self.climbs == FLAWED:
            return LossAscent(self.epsilon, steps, step_size)
        return Attack(self.epsilon, steps, step_size, self.norm)


class Bim(Fgsm):
    """The basic iterative method: smaller steps, which together stay within `epsilon`."""

    steps: int = Field(10, ge=1, le=1000)
    step_size: float = Field(
        default_factory=lambda given: given["epsilon"] * min(1, 2.5 / given["steps"]), ge=0
    )
    """By default enough to cross from one side of the allowed range to the other."""

    def attack(self) -> "Attack | LossAscent":
        return self._in_steps(self.steps, self.step_size)


class Pgd(_Attacked):
    """Projected gradient descent. An image counts as right only if it withstands every run."""

    steps: int = Field(20, ge=1, le=1000)
    restarts: int = Field(2, ge=1, le=100)
    """Each is two runs from random starts, which climb different losses."""
    step_size: float = Field(default_factory=lambda given: given["epsilon"], ge=0)
    """Of a run's first step. Later ones shrink towards zero."""

    def attack(self) -> Attack:
        return Attack(self.epsilon, self.steps, self.step_size, self.norm, self.restarts)


@dataclass(frozen=True)
class LossAscent:
    """Release 1's attack. It can't move an image on which the training loss is flat."""

    epsilon: float
    steps: int
    step_size: float

    def __call__(self, model: Any, images: Tensor, labels: Tensor, keys: Tensor) -> Tensor:
        low, high = (images - self.epsilon).clamp(min=0), (images + self.epsilon).clamp(max=1)
        for _ in range(self.steps):
            with torch.enable_grad(), torch.autocast(images.device.type, enabled=False):
                moved = images.detach().requires_grad_()
                [gradient] = torch.autograd.grad(model.score_loss(model(moved), labels), moved)
            images = (images + self.step_size * gradient.sign()).clamp(low, high)
        return images
