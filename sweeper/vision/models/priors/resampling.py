"""Bilinear resampling, written out.

Torch's `grid_sample` rounds a point differently according to where it lies, adds up its gradient
in no fixed order on a GPU, and has no second derivative.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from sweeper.vision.models.priors.frames import Frames

_MARGIN = 2
"""Blank pixels around the image, in which a point outside it finds all its four neighbours."""


def resample(images: Tensor, frames: Frames, size: int) -> Tensor:
    """[B, C, H, W] to [B * poses, C, size, size], with each image's poses together."""
    count, channels, side = *images.shape[:2], images.shape[-1]
    images = images.to(torch.promote_types(images.dtype, torch.float32))
    steps = torch.arange(size, device=images.device, dtype=images.dtype) - (size - 1) / 2

    def along(axis: int) -> tuple[Tensor, Tensor]:
        """The pixel before each point, and how far past it the point lies."""
        anchor, offset, down, across = (
            pair[axis].to(images.dtype)[..., None, None]
            for pair in (frames.anchor, frames.offset, frames.down, frames.across)
        )
        points = (offset + down * steps[:, None] + across * steps).flatten(1)[:, None]
        before = points.detach().floor()
        pixel = (before + (anchor[..., 0] + _MARGIN)).long().clamp_(0, side + _MARGIN)
        return pixel, points - before

    (row, lower), (column, further) = along(0), along(1)
    stride = side + 2 * _MARGIN
    pixels = F.pad(images, (_MARGIN,) * 4).flatten(2)
    corner = column.add(row, alpha=stride).expand(count, channels, -1)
    read = _read_by_index if pixels.is_cuda and pixels.requires_grad else _read
    above, below = (
        read(pixels[..., start:], corner).lerp(read(pixels[..., start + 1 :], corner), further)
        for start in (0, stride)
    )
    poses = above.lerp(below, lower).unflatten(2, (-1, size, size))
    return poses.transpose(1, 2).flatten(0, 1)


def _read(pixels: Tensor, places: Tensor) -> Tensor:
    return pixels.gather(2, places)


def _read_by_index(pixels: Tensor, places: Tensor) -> Tensor:
    """The same, more slowly. On a GPU, only this form's gradient is summed in a fixed order."""
    images, channels = (torch.arange(count, device=pixels.device) for count in pixels.shape[:2])
    return pixels[images[:, None, None], channels[:, None], places]
