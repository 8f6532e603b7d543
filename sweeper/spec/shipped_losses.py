"""The losses that `training.loss` can name.

Each changes the batch and then takes the model's own loss of it. So a capsule network keeps its
margin loss and its decoder, and no family is made to train as another would.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from sweeper.data.adversary import Attack, Norm
from sweeper.layers.losses import presence
from sweeper.models.model import Model
from sweeper.options import Options
from sweeper.task import Batch

Numbers = Mapping[str, Any]
"""What differs from step to step: floats or, in a step that may be captured, tensors of one."""


class ShippedLoss(Options):
    def numbers(self, progress: float) -> dict[str, float]:
        """Called before each step. `progress` runs from 0 to 1 over the whole training."""
        raise NotImplementedError

    def changed(self, batch: Batch, model: Model, numbers: Numbers) -> Batch:
        raise NotImplementedError


class Mixup(ShippedLoss):
    """Zhang et al. 2018: train on blends of two images, against the same blend of their labels."""

    alpha: PositiveFloat = 0.2

    def numbers(self, progress: float) -> dict[str, float]:
        drawn = torch.distributions.Beta(self.alpha, self.alpha).sample().item()
        # Each image stays the stronger half of its blend, and so remains what a decoder draws.
        return {"share": min(drawn, 1 - drawn)}

    def changed(self, batch: Batch, model: Model, numbers: Numbers) -> Batch:
        def blend(rows: Tensor) -> Tensor:
            # The batch is shuffled, so an image's neighbour is a random partner.
            return rows.lerp(rows.roll(1, 0), numbers["share"])

        soft_labels = blend(presence(batch.labels, model.task.classes))
        return replace(batch, images=blend(batch.images), soft_labels=soft_labels)


class Adversarial(ShippedLoss):
    """Madry et al. 2018: train on images that an attack has just made against the model."""

    epsilon: PositiveFloat = 0.1
    norm: Norm = "linf"
    steps: int = Field(7, ge=1, le=1000)
    step_size: PositiveFloat | None = None
    share: float = Field(1.0, gt=0, le=1)
    """Of each batch's images, which are attacked."""
    warm_up: float = Field(0.0, ge=0, le=1)
    """The share of the training over which the attack's reach grows from nothing."""

    def numbers(self, progress: float) -> dict[str, float]:
        reach = min(1, progress / self.warm_up) if self.warm_up else 1
        step_size = self.step_size or self.epsilon * min(1.25, 2.5 / self.steps)
        return {"epsilon": reach * self.epsilon, "step_size": reach * step_size}

    def changed(self, batch: Batch, model: Model, numbers: Numbers) -> Batch:
        attack = Attack(numbers["epsilon"], self.steps, numbers["step_size"], self.norm)
        count = max(1, round(self.share * len(batch.images)))
        images, labels = batch.images[:count], batch.labels[:count]
        # As it will be attacked when scored, and so that batch norms learn from one pass a step.
        model.eval()
        attacked = attack.ascend(model, images, labels, attack.random_start(images))
        model.train()
        return replace(batch, images=torch.cat([attacked, batch.images[count:]]))


SHIPPED_LOSSES: dict[str, type[ShippedLoss]] = {"mixup": Mixup, "adversarial": Adversarial}
