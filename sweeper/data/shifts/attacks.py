"""White-box attacks on the clean set. They are made for each model, while it is scored."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from sweeper.data.scored_set import ScoredSet
from sweeper.data.shifts.clean import clean_set
from sweeper.data.shifts.shift import Scene, Shift


class Fgsm(Shift):
    """The fast gradient sign method: one step of `epsilon`, with pixels running from 0 to 1."""

    epsilon: float = Field(0.1, ge=0, le=1)

    def build(self, scene: Scene) -> ScoredSet:
        return replace(clean_set(scene), attack=SignAscent(self.epsilon, 1, self.epsilon))


class Bim(Fgsm):
    """The basic iterative method: smaller steps, which together stay within `epsilon`."""

    steps: int = Field(10, ge=1, le=1000)
    step_size: float = Field(
        default_factory=lambda given: given["epsilon"] * min(1, 2.5 / given["steps"]), ge=0, le=1
    )
    """By default enough to cross from one side of the allowed range to the other."""

    def build(self, scene: Scene) -> ScoredSet:
        attack = SignAscent(self.epsilon, self.steps, self.step_size)
        return replace(clean_set(scene), attack=attack)


@dataclass(frozen=True)
class SignAscent:
    epsilon: float
    steps: int
    step_size: float

    def __call__(self, model: Any, images: Tensor, labels: Tensor) -> Tensor:
        low, high = (images - self.epsilon).clamp(min=0), (images + self.epsilon).clamp(max=1)
        for _ in range(self.steps):
            step = self.step_size * _gradient(model, images, labels).sign()
            images = (images + step).clamp(low, high)
        return images


def _gradient(model: Any, images: Tensor, labels: Tensor) -> Tensor:
    # In half precision small gradients round to zero, and a model would look robust.
    with torch.enable_grad(), torch.autocast(images.device.type, enabled=False):
        images = images.detach().requires_grad_()
        return torch.autograd.grad(model.score_loss(model(images), labels), images)[0]
