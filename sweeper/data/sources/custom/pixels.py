"""What the two readers of users' files return, and the steps on pixels that they share."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sweeper.data.sources.source import MAX_SIZE

UNSPLIT = "all"
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


@dataclass(frozen=True)
class Labelled:
    images: Tensor
    """uint8 [N, C, H, W], not always square."""
    labels: np.ndarray
    """str [N]."""


@dataclass(frozen=True)
class Contents:
    splits: dict[str, Labelled]
    """Some of train, val and test, or else UNSPLIT alone."""
    digest: str


def on_black(rgba: Tensor) -> Tensor:
    """uint8 images [N, 4, H, W] as RGB, with what is transparent turned black."""
    colour, alpha = rgba[:, :3], rgba[:, 3:]
    flattened = ((colour.int() * alpha + 127) // 255).to(torch.uint8)
    is_drawn = (alpha.amax(dim=(1, 2, 3)) > alpha.amin(dim=(1, 2, 3))).bool()
    if (is_drawn & (flattened.amax(dim=(1, 2, 3)) == 0)).any():
        raise ValueError("black ink on a transparent background would vanish; make the ink white")
    return flattened


def resized(images: Tensor, size: int | None) -> Tensor:
    """With the longer side made `size`, and the proportions kept."""
    longer = max(images.shape[2:])
    if size is None and longer > MAX_SIZE:
        raise ValueError(f"{longer} pixels is too large; give the set a `size` to reduce it to")
    if size is None or size == longer:
        return images
    shape = [max(1, round(length * size / longer)) for length in images.shape[2:]]
    return F.interpolate(images, shape, mode="bilinear", antialias=True).contiguous()


def with_channels(images: Tensor, channels: int) -> Tensor:
    """Grey as colour, or colour as its luminance."""
    present = images.shape[1]
    if present == channels:
        return images
    if (present, channels) == (1, 3):
        return images.repeat(1, 3, 1, 1)
    if (present, channels) == (3, 1):
        red, green, blue = images.int().split(1, dim=1)
        return ((299 * red + 587 * green + 114 * blue + 500) // 1000).to(torch.uint8)
    raise ValueError(f"its images have {present} channels, and the training images {channels}")
