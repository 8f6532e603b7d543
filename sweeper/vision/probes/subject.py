"""The model under study, and the objects that it is shown."""

import math
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from sweeper.runtime import heartbeat
from sweeper.vision.data import Data
from sweeper.vision.data.geometry import centre, to_float, warped
from sweeper.vision.data.objects import sample_rows
from sweeper.vision.models.model import Model

MAX_OBJECTS = 300
BATCH = 100

Results = dict[str, Tensor]


@dataclass(frozen=True)
class Subject:
    model: Model
    data: Data
    seed: int
    objects: Tensor
    """uint8 [N, C, size, size]: single test objects, with the classes in proportion."""
    labels: Tensor
    """int64 [N]."""
    has_blank_background: bool

    @classmethod
    def of(cls, model: Model, data: Data, seed: int) -> Self:
        images, labels = data.originals.images, data.originals.labels[:, 0]
        count = min(MAX_OBJECTS, math.ceil(len(data.scored["test/clean"]) / 2))
        rows = sample_rows(labels.cpu(), count).to(labels.device)
        corners = images[:, :, [0, -1]][..., [0, -1]]
        return cls(model, data, seed, images[rows], labels[rows], bool(corners.median() == 0))

    @property
    def size(self) -> int:
        return self.objects.shape[-1]

    @property
    def canvas(self) -> int:
        return self.data.task.image_size

    @property
    def margin(self) -> int:
        """How far an object can move and stay nearly whole."""
        return max((self.canvas - self.size) // 2, self.size // 7, 1)

    def few(self, count: int) -> tuple[Tensor, Tensor]:
        """Up to `count` objects and their labels, with the classes in proportion."""
        rows = sample_rows(self.labels.cpu(), count).to(self.labels.device)
        return self.objects[rows], self.labels[rows]

    def transformed(self, objects: Tensor, **factors: Any) -> Tensor:
        """uint8 images on the canvas, changed by the factors that `warped` takes."""
        if self.has_blank_background:
            # An odd margin would blur every image by half a pixel.
            frame = self.canvas + (self.canvas - self.size) % 2
            return warped(objects, frame, **factors)[..., -self.canvas :, -self.canvas :]
        # A photograph is mirrored at its edges, or black corners would be the shift measured.
        mirrored = F.pad(objects.float(), [self.size - 1] * 4, mode="reflect")
        return centre(warped(mirrored, self.size, **factors), self.canvas)

    def predict(self, images: Tensor, count: int = 1) -> Tensor:
        """[N, count]: the top classes of uint8 images."""
        scores = []
        for batch in images.split(BATCH):
            heartbeat.beat("running the probes")
            scores.append(self.model(to_float(batch)))
        return torch.cat(scores).topk(count).indices

    def is_right(self, images: Tensor, labels: Tensor) -> Tensor:
        """[N], for labels [N] or [N, K]."""
        labels = labels.view(len(labels), -1)
        return (self.predict(images, labels.shape[1]).sort().values == labels.sort().values).all(1)

    def accuracy(self, images: Tensor, labels: Tensor) -> Tensor:
        return self.is_right(images, labels).float().mean()
