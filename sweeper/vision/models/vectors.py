"""What the families with a vector for each class share: their training loss and their decoder."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Literal, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from sweeper.spec.options import Options
from sweeper.vision.layers.kernels.matmul import Linear
from sweeper.vision.layers.losses import LossName, batch_loss
from sweeper.vision.layers.squash import full_precision
from sweeper.vision.models.model import Model, Standardise
from sweeper.vision.models.stem import Sizes
from sweeper.vision.task import Batch, Task


class DecoderOptions(Options):
    reconstruction: Literal["conditional", "plain", "none"] = Field(
        "none",
        description="Draw each labelled object from its own class vector, draw the image from "
        "all class vectors, or have no decoder.",
    )
    reconstruction_weight: float = Field(
        0.0005, ge=0, description="Weight of the squared error, summed over pixels."
    )
    decoder: Sizes = Field((512, 1024), description="Widths of the decoder's hidden layers.")

    def canonical(self) -> Self:
        if self.reconstruction == "none":
            return self.reset("reconstruction_weight", "decoder")
        return self


class Decoder(nn.Module):
    """Class vectors [B, classes, D] to images, through dense layers."""

    def __init__(self, options: DecoderOptions, task: Task, class_dim: int) -> None:
        super().__init__()
        self.standardise = Standardise(task)
        self.conditional = options.reconstruction == "conditional"
        self.loss_weight = options.reconstruction_weight
        self.image_shape = (task.channels, task.image_size, task.image_size)
        widths = [task.classes * class_dim, *options.decoder]
        self.layers = nn.Sequential()
        for inputs, outputs in pairwise(widths):
            self.layers.extend([Linear(inputs, outputs), nn.ReLU(inplace=True)])
        self.layers.append(Linear(widths[-1], task.channels * task.image_size**2))

    def forward(self, vectors: Tensor, labels: Tensor) -> Tensor:
        """Images [B, C, H, W]. A conditional decoder sees only the vectors of `labels` [B]."""
        if self.conditional:
            classes = torch.arange(vectors.shape[1], device=vectors.device)
            vectors = vectors * (labels[:, None] == classes)[..., None]
        pixels = full_precision(self.layers(vectors.flatten(1))).sigmoid()
        return pixels.unflatten(1, self.image_shape)

    def loss(self, vectors: Tensor, batch: Batch) -> Tensor:
        """The weighted squared error, summed over pixels and objects and averaged over images."""
        if self.conditional:
            for_each_label = vectors[:, None].expand(-1, batch.labels.shape[1], -1, -1)
            drawn = self(for_each_label.flatten(0, 1), batch.labels.flatten())
            wanted = batch.parts.flatten(0, 1)
        else:
            drawn, wanted = self(vectors, batch.labels[:, 0]), self.standardise.undone(batch.images)
        return (drawn - wanted).square().sum() * (self.loss_weight / len(vectors))


def build_decoder(options: DecoderOptions, task: Task, class_dim: int) -> Decoder | None:
    return None if options.reconstruction == "none" else Decoder(options, task, class_dim)


class VectorOptions(DecoderOptions):
    loss: LossName = Field("margin", description="The classification loss.")
    label_smoothing: float = Field(
        0.0,
        ge=0,
        lt=1,
        description="The share of a cross-entropy target spread over classes.",
    )

    def canonical(self) -> Self:
        options = DecoderOptions.canonical(self)
        return options if self.loss == "cross_entropy" else options.reset("label_smoothing")


class VectorModel(Model):
    """Scores each class by a vector, which a decoder may also draw from."""

    options: VectorOptions
    decoder: Decoder | None

    def forward(self, images: Tensor) -> Tensor:
        return self._scores(self._outputs(images))

    def loss(self, batch: Batch, progress: Tensor) -> Tensor:
        outputs = self._outputs(batch.images)
        loss = batch_loss(batch, self._smoothed_loss, self._scores(outputs))
        if self.decoder is None:
            return loss
        return loss + self.decoder.loss(self._vectors(outputs), batch)

    def _smoothed_loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        """For training only: an attack that climbed it could make a right answer surer."""
        loss, share = self.score_loss(scores, labels), self.options.label_smoothing
        if not share or self.options.loss != "cross_entropy":
            return loss
        every_class = torch.arange(scores.shape[1], device=scores.device).expand_as(scores)
        return loss.lerp(self.score_loss(scores, every_class), share)

    def class_vectors(self, images: Tensor) -> Tensor | None:
        return self._vectors(self._outputs(images))

    def training_only_parameters(self) -> Iterable[nn.Parameter]:
        return () if self.decoder is None else self.decoder.parameters()

    def reconstruct(self, vectors: Tensor, labels: Tensor) -> Tensor | None:
        return None if self.decoder is None else self.decoder(vectors, labels)

    def _outputs(self, images: Tensor) -> Tensor:
        """[B, classes, D], from which both the scores and the class vectors follow."""
        raise NotImplementedError

    def _vectors(self, outputs: Tensor) -> Tensor:
        return outputs

    def _scores(self, outputs: Tensor) -> Tensor:
        raise NotImplementedError
