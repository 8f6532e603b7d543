"""What the readers of users' images are asked for, what they return, and what may be amiss."""

import statistics
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Self

import numpy as np
import torch
from pydantic import BeforeValidator, Field, model_validator

from sweeper.spec.options import Options
from sweeper.vision.data.geometry import background
from sweeper.vision.data.lazy import Images, each_image
from sweeper.vision.data.own.classes import Numbering
from sweeper.vision.data.own.inspection import Normalising
from sweeper.vision.data.own.pixels import BLACK_BELOW, DARK_BELOW, PixelRange, SeenPixels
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
    images: Images
    """uint8 [N, C, H, W], not always square."""
    labels: np.ndarray
    """str [N]."""
    seen: SeenPixels
    numbering: Numbering | None = None
    """Where the labels were numbers."""
    is_random: bool = False
    """Whether another reading would give other images."""
    tags: Mapping[str, list[str]] = field(default_factory=dict)
    """Each image's group and domain, where it has them."""
    drawn: Images | None = None
    """The same under a training Dataset's random transforms, which `images` then lack."""
    normalising: Normalising | None = None
    """What a training Dataset did to its images, and was undone."""


@dataclass
class Listing:
    """What a table or a tree of folders says of its images, before any is opened."""

    files: dict[str, list[tuple[str, Path]]] = field(default_factory=dict)
    """By split: each image's class and file."""
    tags: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    """By split, as in `Labelled`."""
    warnings: list[str] = field(default_factory=list)

    def add(self, split: str, label: str, file: Path, tags: Mapping[str, str]) -> None:
        self.files.setdefault(split, []).append((label, file))
        for tag, name in tags.items():
            self.tags.setdefault(split, {}).setdefault(tag, []).append(name)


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


_SIZE_RATIO = 1.2
_MEASURED = 200
_FAINTEST_INK = 32
_PLAIN = 0.6
"""The share of an image's edge that is of one colour, where the background is plain."""


def darkness(split: str, labelled: Labelled, options: Reading) -> Iterator[str]:
    """Raises a ValueError where a whole split would be black, or lose most of its grey levels."""
    images = "its images" if split == UNSPLIT else f"its {split} images"
    brightest = each_image(lambda images: images.amax(dim=(1, 2, 3)), labelled.images)
    if options.white is None and brightest.max() < DARK_BELOW:
        warning = (
            f"{images} are saved as {labelled.seen}, so their brightest pixel loads as "
            f"{brightest.max()} of 255. Give the set the value that means white, as in "
            f"`white: {labelled.seen.high or 1:g}`."
        )
        if brightest.max() < BLACK_BELOW or labelled.seen.high > 255:
            raise ValueError(warning)
        yield warning
    elif len(black := (brightest < BLACK_BELOW).nonzero()):
        first, names = int(black[0]), labelled.numbering.names if labelled.numbering else {}
        label = labelled.labels[first]
        yield (
            f"{len(black):,} of {images} load as black. The first is number {first:,}, of class "
            f"{names.get(label, label)}. Save them like the others, or take them out."
        )


def unequal_objects(name: str, scored: Images, trained: Images) -> Iterator[str]:
    """For a scored set's images, and the training set's."""
    frame, theirs, ours = max(scored.shape[2:]), _ink_side(scored), _ink_side(trained)
    if theirs is None or ours is None:  # A photograph is all object.
        theirs, ours = frame, trained.shape[-1]
    if max(theirs, ours) > _SIZE_RATIO * min(theirs, ours):
        yield (
            f"The objects of {name} are about {theirs} pixels across, and those of the training "
            f"set {ours}, so it tests a change of size as well. If you don't mean it to, give it "
            f"`size: {round(frame * ours / theirs)}`."
        )


def _ink_side(images: Images) -> int | None:
    """The median of the objects' longer sides; None unless they lie on a plain background."""
    rows = torch.arange(0, len(images), max(1, len(images) // _MEASURED))[:_MEASURED]
    sides = []
    for image in (images[row] for row in rows.split(1)):
        apart = (image.int() - background(image)).abs().amax(dim=1)[0]
        rim = torch.cat([apart[[0, -1]].flatten(), apart[:, [0, -1]].flatten()])
        if apart.max() >= _FAINTEST_INK and (rim <= BLACK_BELOW).float().mean() > _PLAIN:
            spans = ((2 * apart > apart.max()).any(dim=axis).nonzero() for axis in (0, 1))
            sides.append(max(int(at[-1] - at[0]) + 1 for at in spans))
    return statistics.median_low(sides) if 2 * len(sides) > len(rows) else None
