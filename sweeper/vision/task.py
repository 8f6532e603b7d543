"""What data sets and models agree on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

TAGS = GROUP, DOMAIN = "group", "domain"
"""What the user's images may have beside a label, such as a patient and a hospital."""


@dataclass(frozen=True)
class Task:
    """The shape of the problem that a model is built for. Images are square."""

    image_size: int = 40
    channels: int = 1
    classes: int = 10
    labels_per_image: int = 1
    """2 when training on overlapping pairs."""
    has_viewpoints: bool = False
    """Whether the training set can give a second view of each object."""
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    """Those of the training Dataset's `Normalize`, which each model applies to its input."""

    def __post_init__(self) -> None:
        # A task is hashed, and one that was read from JSON has lists.
        object.__setattr__(self, "mean", tuple(self.mean))
        object.__setattr__(self, "std", tuple(self.std))


@dataclass(frozen=True)
class Batch:
    """One training step's input, on the training device. K is `Task.labels_per_image`."""

    images: Tensor
    """float32 [B, C, H, W] in 0..1."""
    labels: Tensor
    """int64 [B, K]."""
    parts: Tensor
    """float32 [B, K, C, H, W]: each labelled object alone, as a decoder should draw it."""
    other_view: Tensor | None = None
    """float32 [B, C, H, W]: the same objects from elsewhere, for models that ask for it."""
    view_change: Tensor | None = None
    """float32 [B, 2]: azimuth and elevation of `other_view` less those of `images`, in radians."""
    soft_labels: Tensor | None = None
    """float32 [B, classes]: how far each class is present, after mixing or smoothing. Rows sum
    to K. `labels` and `parts` remain what a decoder should draw."""
    weights: Tensor | None = None
    """float32 [B]: how much each image counts in the classification loss."""
    tags: Mapping[str, Tensor] = field(default_factory=dict)
    """int64 [B], for those of `TAGS` that the images have. Training's are numbered from 0."""

    @property
    def targets(self) -> Tensor:
        """What the classification loss aims at."""
        return self.labels if self.soft_labels is None else self.soft_labels

    def pooled(self, scores: Tensor) -> Tensor:
        """The scores to take that loss of. Rows that are poses of one image share theirs."""
        return scores
