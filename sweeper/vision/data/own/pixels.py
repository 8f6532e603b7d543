"""From pixels as people save them to uint8 images [N, C, H, W], in little spare memory."""

import math
from dataclasses import dataclass, field

import numpy as np
import psutil
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from sweeper.vision.data.geometry import centre
from sweeper.vision.data.lazy import Images, LazyImages
from sweeper.vision.data.sources.source import MAX_SIZE

BLACK_BELOW, DARK_BELOW = 8, 64
"""For the brightest pixel of an image or a split, in grey levels."""
_SLACK = 1e-3


@dataclass(frozen=True)
class PixelRange:
    black: float
    white: float

    def to_bytes(self, pixels: np.ndarray) -> Tensor:
        """What lies beyond black or white is clipped."""
        if pixels.dtype != np.uint8 or self != BYTES:
            pixels = pixels.astype(np.float32)
            pixels -= self.black
            pixels *= 255 / (self.white - self.black)
            pixels = np.rint(pixels.clip(0, 255, out=pixels), out=pixels)
        return torch.from_numpy(np.require(pixels, np.uint8, ["C", "W"]))


UNIT, BYTES = PixelRange(0, 1), PixelRange(0, 255)


@dataclass
class SeenPixels:
    """The numbers of one split, as they are saved."""

    low: float = math.inf
    high: float = -math.inf
    types: set[str] = field(default_factory=set)
    in_unit_range: int = 0
    """How many images have fractions, and nothing above 1."""

    def add(self, pixels: np.ndarray) -> None:
        """Of images [N, ...]."""
        is_float = pixels.dtype.kind == "f"
        if pixels.dtype.kind not in "buif" or (is_float and not np.isfinite(pixels).all()):
            raise ValueError("its pixels are not all finite numbers")
        brightest = pixels.max(axis=tuple(range(1, pixels.ndim)))
        self.low = min(self.low, float(pixels.min()))
        self.high = max(self.high, float(brightest.max()))
        self.types.add(pixels.dtype.name)
        if is_float:
            faint = pixels[brightest < 1 + _SLACK]
            self.in_unit_range += int((faint % 1).any(axis=tuple(range(1, faint.ndim))).sum())

    def include(self, other: "SeenPixels") -> None:
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)
        self.types |= other.types
        self.in_unit_range += other.in_unit_range

    @property
    def fits_unit_range(self) -> bool:
        return self.low > -_SLACK and self.high < 1 + _SLACK

    def inferred_range(self) -> PixelRange:
        if self.fits_unit_range:
            return UNIT
        # A maximum just above 1 is overshoot or standardising, and would load as black.
        if self.low < 0 or not BLACK_BELOW <= self.high <= 255:
            raise ValueError(
                f"its pixels run from {self.low:g} to {self.high:g}, not from 0 to 1 or from 0 to "
                "255. Give the set the values that mean black and white, as in "
                f"`black: {min(self.low, 0):g}, white: {self.high:g}`"
            )
        if self.in_unit_range:
            raise ValueError(
                f"{self.in_unit_range:,} of its images run from 0 to 1, and others up to "
                f"{self.high:g}. Put them all on one scale"
            )
        return BYTES

    def __str__(self) -> str:
        return f"{' and '.join(sorted(self.types))} from {self.low:.4g} to {self.high:.5g}"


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


def check_room(needed: int, purpose: str, way_out: str) -> None:
    if needed > (free := psutil.virtual_memory().available):
        raise ValueError(
            f"{purpose} needs at least {needed / 2**30:,.1f} GiB of memory, and "
            f"{free / 2**30:,.1f} GiB is free. {way_out}"
        )


def squared(images: Tensor, side: int, channels: int) -> Tensor:
    """Centred on a square, with so many channels. Images that already fit are not copied."""
    return centre(with_channels(images, channels), side)


def fitted(images: Images, side: int, channels: int) -> Images:
    """The same, as they are read."""
    shape = torch.Size([len(images), channels, side, side])
    return images if images.shape == shape else LazyImages(squared, (images, side, channels), shape)
