"""Signs that a user's images, once read, are not what the user meant."""

import statistics
from collections.abc import Iterator

import torch
from torch import Tensor

from sweeper.vision.data.geometry import background
from sweeper.vision.data.sources.custom.contents import UNSPLIT, Labelled, Reading
from sweeper.vision.data.sources.custom.pixel_range import BLACK_BELOW, DARK_BELOW

_SIZE_RATIO = 1.2
_MEASURED = 200
_FAINTEST_INK = 32
_PLAIN = 0.6
"""The share of an image's edge that is of one colour, where the background is plain."""


def darkness(split: str, labelled: Labelled, options: Reading) -> Iterator[str]:
    """Raises a ValueError where a whole split would be black, or lose most of its grey levels."""
    images = "its images" if split == UNSPLIT else f"its {split} images"
    brightest = labelled.images.amax(dim=(1, 2, 3))
    if options.white is None and brightest.max() < DARK_BELOW:
        doubt = (
            f"{images} are saved as {labelled.seen}, so their brightest pixel loads as "
            f"{brightest.max()} of 255. Give the set the value that means white, as in "
            f"`white: {labelled.seen.high or 1:g}`."
        )
        if brightest.max() < BLACK_BELOW or labelled.seen.high > 255:
            raise ValueError(doubt)
        yield doubt
    elif len(black := (brightest < BLACK_BELOW).nonzero()):
        first, names = int(black[0]), labelled.numbering.names if labelled.numbering else {}
        label = labelled.labels[first]
        yield (
            f"{len(black):,} of {images} load as black. The first is number {first:,}, of class "
            f"{names.get(label, label)}. Save them like the others, or take them out."
        )


def unequal_objects(name: str, scored: Tensor, trained: Tensor) -> Iterator[str]:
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


def _ink_side(images: Tensor) -> int | None:
    """The median of the objects' longer sides; None unless they lie on a plain background."""
    images = images[:: max(1, len(images) // _MEASURED)][:_MEASURED]
    sides = []
    for image in images.split(1):
        apart = (image.int() - background(image)).abs().amax(dim=1)[0]
        rim = torch.cat([apart[[0, -1]].flatten(), apart[:, [0, -1]].flatten()])
        if apart.max() >= _FAINTEST_INK and (rim <= BLACK_BELOW).float().mean() > _PLAIN:
            spans = ((2 * apart > apart.max()).any(dim=axis).nonzero() for axis in (0, 1))
            sides.append(max(int(at[-1] - at[0]) + 1 for at in spans))
    return statistics.median_low(sides) if 2 * len(sides) > len(images) else None
