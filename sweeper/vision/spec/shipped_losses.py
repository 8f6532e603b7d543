"""The losses that `training.loss` can name.

Each changes the batch and then takes the model's own loss of it. So a capsule network keeps its
margin loss and its decoder, and no family is made to train as another would.
"""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import torch
from pydantic import Field, PositiveFloat, model_validator
from torch import Tensor

from sweeper.errors import InputError
from sweeper.spec.components import component_of
from sweeper.spec.options import Options, complaint
from sweeper.user_code.isolation import forked_generators
from sweeper.vision.data.adversary import Attack, Norm, beyond_pixels, margin, slope
from sweeper.vision.layers.losses import presence
from sweeper.vision.models.model import Model
from sweeper.vision.models.own.builder import sample_images, shake
from sweeper.vision.task import Batch

Numbers = Mapping[str, Any]
"""What differs from step to step: floats or, in a step that may be captured, tensors of one."""


class ShippedLoss(Options):
    def numbers(self, progress: float) -> dict[str, float]:
        """Called before each step. `progress` runs from 0 to 1 over the whole training."""
        raise NotImplementedError

    def changed(self, batch: Batch, model: Model, numbers: Numbers) -> Batch:
        raise NotImplementedError

    def check(self, model: Model) -> None:
        """Raises InputError if this loss would not mean for the model what it says."""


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

    @model_validator(mode="after")
    def _within_the_range_of_pixels(self) -> Self:
        for key, size in (("epsilon", self.epsilon), ("step_size", self.step_size or 0)):
            if self.norm == "linf" and size > 1:
                raise complaint(key, f"should be less than or equal to 1, {beyond_pixels(size)}")
        return self

    def check(self, model: Model) -> None:
        images = sample_images(model.task, 4)
        farthest = images[0].numel() ** 0.5 if self.norm == "l2" else 1
        if self.epsilon >= farthest:
            raise InputError(
                f"training.loss.epsilon: should be less than {farthest:.3g}, the distance from a "
                f"black image to a white one, {beyond_pixels(self.epsilon)}"
            )
        twin, labels = copy.deepcopy(model).eval(), torch.zeros(len(images), 1, dtype=torch.long)
        with forked_generators(seed=0):
            for scale in (0, 0.02, 0.3):
                shake(twin, scale)
                if slope(twin, images, labels, margin)[1].any():
                    return
        raise InputError(
            "training.loss: the model's scores have no gradient in the image, so `adversarial` "
            "would train on random noise. Look in the model for rounding, a hard threshold or "
            "NumPy, and let the gradient pass straight through: `x + (x.round() - x).detach()`."
        )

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


def shipped_loss(written: Any) -> ShippedLoss | None:
    name, keywords = component_of(written)
    return SHIPPED_LOSSES[name].parse(keywords, "training.loss") if name in SHIPPED_LOSSES else None
