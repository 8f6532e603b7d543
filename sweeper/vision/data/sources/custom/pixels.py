"""From pixels as people save them to uint8 images [N, C, H, W]."""

import math

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from sweeper.vision.data.sources.custom.pixel_range import (
    BLACK_BELOW,
    BYTES,
    PixelRange,
    SeenPixels,
)
from sweeper.vision.data.sources.source import MAX_SIZE

_MAX_CHANNELS = 4


def from_picture(picture: Image.Image, given: PixelRange | None, seen: SeenPixels) -> Tensor:
    """One image, with one channel if it has no colour."""
    if picture.mode.startswith("I;16"):
        # Pillow's own conversion clips sixteen bits rather than scaling them.
        given = given or PixelRange(0, 65535)
    elif picture.mode not in ("I", "F"):
        picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    elif given is None:
        raise ValueError(
            "its 32-bit pixels have no agreed range; save it with 8 or 16 bits, or give the set "
            "the values of `black` and `white`"
        )
    pixels = np.atleast_3d(np.array(picture)).transpose(2, 0, 1)[None]
    seen.add(pixels[:, :3])
    images = (given or BYTES).to_bytes(pixels[:, :3])
    if pixels.shape[1] == 4:
        images = _on_black(images, torch.from_numpy(pixels[:, 3:]))
    return images[:, :1] if (images == images[:, :1]).all() else images


def from_array(pixels: np.ndarray, pixel_range: PixelRange) -> Tensor:
    """From `channels_first` pixels. Four channels are RGBA."""
    images = pixel_range.to_bytes(pixels)
    if images.shape[1] < 4:
        return images
    alpha = images[:, 3:]
    if not ((alpha == 0) | (alpha == 255) | (alpha == alpha[:, :, :1, :1])).float().mean() > 0.5:
        raise ValueError(
            "four channels are read as RGBA, but its fourth doesn't look like transparency; "
            "keep three of them"
        )
    return _on_black(images[:, :3], alpha)


def channels_first(pixels: np.ndarray) -> np.ndarray:
    match pixels.shape[1:]:
        case (length,) if math.isqrt(length) ** 2 == length:
            return pixels.reshape(len(pixels), 1, math.isqrt(length), math.isqrt(length))
        case (height, width) if min(height, width) > _MAX_CHANNELS:
            return pixels[:, None]
        case (channels, height, width) if channels <= _MAX_CHANNELS < min(height, width):
            return pixels
        case (height, width, channels) if channels <= _MAX_CHANNELS < min(height, width):
            return pixels.transpose(0, 3, 1, 2)
    raise ValueError(
        f"an image of shape {list(pixels.shape[1:])} is not [H, W], [H, W, C] or [C, H, W] "
        f"with up to {_MAX_CHANNELS} channels"
    )


def resized_shape(shape: tuple[int, ...], size: int | None) -> tuple[int, ...]:
    """With the longer side made `size`, and the proportions kept."""
    longer = max(shape)
    if size is None and longer > MAX_SIZE:
        raise ValueError(f"{longer} pixels is too large; give the set a `size` to reduce it to")
    return tuple(max(1, round(length * (size or longer) / longer)) for length in shape)


def resized(images: Tensor, size: int | None) -> Tensor:
    shape = resized_shape(images.shape[2:], size)
    if shape == images.shape[2:]:
        return images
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
    raise ValueError(f"images with {present} channels can't go with images that have {channels}")


def _on_black(colour: Tensor, alpha: Tensor) -> Tensor:
    flattened = ((colour.int() * alpha + 127) // 255).to(torch.uint8)
    most, least = alpha.amax(dim=(1, 2, 3)), alpha.amin(dim=(1, 2, 3))
    if ((most > least) & (flattened.amax(dim=(1, 2, 3)) < BLACK_BELOW)).any():
        raise ValueError("black ink on a transparent background would vanish; make the ink white")
    if ((most < BLACK_BELOW) & (colour.amax(dim=(1, 2, 3)) > 0)).any():
        raise ValueError("a wholly transparent image would load as black; save it without alpha")
    return flattened
