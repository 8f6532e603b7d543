"""What the readers of users' images are asked for, and what they return."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator
from torch import Tensor

from sweeper.spec.options import Options
from sweeper.vision.data.sources.custom.class_names import Numbering
from sweeper.vision.data.sources.custom.pixel_range import PixelRange, SeenPixels
from sweeper.vision.data.sources.source import MAX_SIZE

UNSPLIT = "all"
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
ROLES = {
    **dict.fromkeys(["images", "image", "imgs", "x", "data"], "images"),
    **dict.fromkeys(["labels", "label", "y", "targets", "target"], "labels"),
}

# Kept as typed, so that a relative path still holds in a job's working directory.
PathAsTyped = Annotated[
    str,
    Field(min_length=1),
    BeforeValidator(lambda path: str(path) if isinstance(path, Path) else path),
]
Size = Annotated[int, Field(ge=8, le=MAX_SIZE)]


class Reading(Options):
    """The options that a training set and a scored set of the user's own share."""

    size: Size | None = None
    """Resize each image so that its longer side is this."""
    black: float = 0.0
    white: float | None = None
    """The saved values that mean black and white, where they can't be inferred."""
    merge_sub_folders: bool = False
    """Take the top folders as the classes, even where what lies below them suggests otherwise."""

    @model_validator(mode="after")
    def _range_is_whole(self) -> Self:
        if self.black == (self.white or 0) and self.white is not None:
            raise ValueError("black and white are the same value.")
        if self.black and self.white is None:
            raise ValueError("`black` needs `white` beside it.")
        return self

    @property
    def pixel_range(self) -> PixelRange | None:
        return None if self.white is None else PixelRange(self.black, self.white)


@dataclass(frozen=True)
class Labelled:
    images: Tensor
    """uint8 [N, C, H, W], not always square."""
    labels: np.ndarray
    """str [N]."""
    seen: SeenPixels
    numbering: Numbering | None = None
    """Where the labels were numbers."""
    is_random: bool = False
    """Whether another reading would give other images."""


@dataclass(frozen=True)
class Contents:
    splits: dict[str, Labelled]
    """Some of train, val and test, or else UNSPLIT alone."""
    digest: str
    warnings: list[str] = field(default_factory=list)

    def scored(self, split: str) -> Labelled:
        """The images that a scored set has for that split."""
        if labelled := self.splits.get(split) or self.splits.get(UNSPLIT):
            return labelled
        raise ValueError(f"it has no {split} images, only {', '.join(self.splits)}")
