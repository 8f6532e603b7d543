"""Which of the numbers in a user's files mean black and white."""

import math
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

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
