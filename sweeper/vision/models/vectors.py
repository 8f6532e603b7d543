"""What the families with a vector for each class share: their training loss and their decoder."""

from collections.abc import Iterable
from typing import Self

import torch
from pydantic import Field
from torch import Tensor, nn

from sweeper.vision.layers.losses import LossName
from sweeper.vision.models.decoder import Decoder, DecoderOptions
from sweeper.vision.models.model import Model
from sweeper.vision.task import Batch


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
        loss = self._smoothed_loss(batch.pooled(self._scores(outputs)), batch.targets)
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
