"""A fixed set of images that a trained model is scored on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor

from sweeper.vision.data.geometry import to_float
from sweeper.vision.data.objects import Objects


@dataclass(frozen=True)
class ScoredSet:
    """An image is right when the model's top K classes are its K labels."""

    images: Tensor
    """uint8 [N, C, H, W]. A set that is shifted as it is scored holds them unshifted: see `cut`."""
    labels: Tensor
    """int64 [N, K]."""
    source: Tensor
    """int64 [N]: the object that each image was made from; the base object of a pair."""
    groups: dict[str, Tensor] = field(default_factory=dict)
    """Attributes [N] of each image, such as its azimuth."""
    attack: Callable[[Any, Tensor, Tensor, Tensor], Tensor] | None = None
    """From a model, float images, their labels and sources, the images that the model is shown."""
    digest: str = ""
    """Of the set's own files, where it has any."""
    saved_as: str = ""
    """The type and range of the pixels, where the files are the user's."""
    warnings: tuple[str, ...] = ()

    @classmethod
    def of(cls, objects: Objects, images: Tensor, digest: str = "") -> Self:
        """One image for each of the objects."""
        return cls(
            images, objects.labels[:, None], objects.index, dict(objects.groups), digest=digest
        )

    def __len__(self) -> int:
        return len(self.labels)

    def cut(self, rows: slice) -> Tensor:
        """Consecutive images as float32, before any attack."""
        return to_float(self.images[rows])

    def batches(self, batch_size: int, model: Any = None) -> Iterator[Tensor]:
        """Float images in order. Only an attack needs the model."""
        for start in range(0, len(self), batch_size):
            rows = slice(start, start + batch_size)
            images = self.cut(rows)
            if self.attack:
                images = self.attack(model, images, self.labels[rows], self.source[rows])
            yield images

    def take(self, rows: slice) -> Self:
        return self._with(lambda tensor: tensor[rows])

    def to(self, device: torch.device | str, moved: dict[int, Tensor] | None = None) -> Self:
        """Sets that share tensors still do if they are given the same `moved`, empty at first."""
        copies = {} if moved is None else moved

        def move(tensor: Tensor) -> Tensor:
            if id(tensor) not in copies:
                copies[id(tensor)] = tensor.to(device)
            return copies[id(tensor)]

        return self._with(move)

    def _with(self, change: Callable[[Tensor], Tensor]) -> Self:
        tensors: dict[str, Any] = {
            k: change(v) for k, v in vars(self).items() if torch.is_tensor(v)
        }
        return replace(self, **tensors, groups={k: change(v) for k, v in self.groups.items()})
