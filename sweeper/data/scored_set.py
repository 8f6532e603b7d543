"""A fixed set of images that a trained model is scored on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor

from sweeper.data.geometry import to_float
from sweeper.data.objects import Objects


@dataclass(frozen=True)
class ScoredSet:
    """An image is right when the model's top K classes are its K labels."""

    images: Tensor
    """uint8 [N, C, H, W]."""
    labels: Tensor
    """int64 [N, K]."""
    source: Tensor
    """int64 [N]: the object that each image was made from; the base object of a pair."""
    groups: dict[str, Tensor] = field(default_factory=dict)
    """Attributes [N] of each image, such as its azimuth."""
    attack: Callable[[Any, Tensor, Tensor], Tensor] | None = None
    """From a model, float images and their labels, the images that the model is shown."""
    digest: str = ""
    """Of the set's own files, where it has any."""

    @classmethod
    def of(cls, objects: Objects, images: Tensor, digest: str = "") -> Self:
        """One image for each of the objects."""
        return cls(
            images, objects.labels[:, None], objects.index, dict(objects.groups), digest=digest
        )

    def __len__(self) -> int:
        return len(self.labels)

    def batches(self, batch_size: int, model: Any = None) -> Iterator[Tensor]:
        """Float images in order. Only an attack needs the model."""
        for start in range(0, len(self), batch_size):
            rows = slice(start, start + batch_size)
            images = to_float(self.images[rows])
            yield self.attack(model, images, self.labels[rows]) if self.attack else images

    def to(self, device: torch.device | str) -> Self:
        return replace(
            self,
            images=self.images.to(device),
            labels=self.labels.to(device),
            source=self.source.to(device),
            groups={name: values.to(device) for name, values in self.groups.items()},
        )
