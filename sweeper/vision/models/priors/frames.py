"""Where in an image each pose is read from. Points are (row, column), in pixels.

Nothing here is a matrix product, so autocast leaves all of it in full precision.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from sweeper.vision.models.priors.prior_options import Priors

# The standard deviations that ink is brought to, as shares of the side: about an MNIST digit's.
_HEIGHT, _WIDTH = 5.8 / 28, 3.8 / 28
_LEAST_INK = 1e-3
"""Less than one grey level. It keeps a blank image's moments and their gradients finite."""
_PIXEL_VARIANCE = 1 / 12
"""Of ink that is spread evenly over one pixel, so that even a line has a thickness."""


@dataclass(frozen=True)
class Frames:
    """A pose's point (y, x), from its middle, lies at `anchor + offset + y * down + x * across`.

    Each is a pair of tensors that broadcast to [B, poses]. Only `anchor`, which is whole, changes
    when an object is moved by whole pixels. So no rounding depends on where the object is.
    """

    anchor: tuple[Tensor, Tensor]
    offset: tuple[Tensor, Tensor]
    down: tuple[Tensor, Tensor]
    across: tuple[Tensor, Tensor]


class _Axis(NamedTuple):
    """The ink along the rows or along the columns. Each is [B, 1], but for `distances`."""

    anchor: Tensor
    offset: Tensor
    """From the anchor to the centre of mass."""
    variance: Tensor
    distances: Tensor
    """[B, side]: of each row or column from the anchor."""


def frames_of(images: Tensor, priors: Priors, poses: int) -> Frames:
    """Each pose is the image rotated, and then normalised by the moments that it has then."""
    side, reach = images.shape[-1], math.radians(priors.degrees) if poses > 1 else 0.0
    angles = torch.linspace(-reach, reach, poses, device=images.device, dtype=torch.float64)[None]
    cos, sin = angles.cos(), angles.sin()
    if priors.normalise == "none":
        zero = cos.new_zeros(1, 1)
        middle = zero + (side - 1) / 2
        return Frames((zero, zero), (middle, middle), (cos, sin), (-sin, cos))

    # Not `clamp`, which would hide the blank pixels' gradient from an attack. Sums of 8-bit pixels
    # are exact in float64, in whichever order they are added.
    ink = (images * (images >= 0)).sum(1, dtype=torch.float64)
    in_rows = ink.sum(2)
    mass = in_rows.sum(1, keepdim=True).clamp_min(_LEAST_INK)
    rows, columns = _along(in_rows, mass), _along(ink.sum(1), mass)
    anchor, offset = (rows.anchor, columns.anchor), (rows.offset, columns.offset)
    if priors.normalise == "position":
        return Frames(anchor, offset, (cos, sin), (-sin, cos))

    products = (ink * columns.distances[:, None]).sum(2) * rows.distances
    covariance = products.sum(1, keepdim=True) / mass - rows.offset * columns.offset
    # The second moments along the rotated axes.
    tall = cos**2 * rows.variance + sin**2 * columns.variance + 2 * cos * sin * covariance
    leaning = cos * sin * (columns.variance - rows.variance) + (cos**2 - sin**2) * covariance
    slant = leaning / tall
    wide = rows.variance + columns.variance - tall - slant * leaning
    size = priors.size or side
    height = tall.sqrt() / (_HEIGHT * size)
    width = height * (wide.sqrt() / (_WIDTH * size) / height) ** priors.width_exponent
    down = height * (cos - slant * sin), height * (sin + slant * cos)
    return Frames(anchor, offset, down, (-width * sin, width * cos))


def _along(ink: Tensor, mass: Tensor) -> _Axis:
    side = ink.shape[1]
    places = torch.arange(side, device=ink.device, dtype=ink.dtype)
    from_middle = (ink * (places - side // 2)).sum(1, keepdim=True) / mass
    anchor = from_middle.detach().floor() + side // 2
    distances = places - anchor
    weighted = ink * distances
    offset = weighted.sum(1, keepdim=True) / mass
    variance = (weighted * distances).sum(1, keepdim=True) / mass - offset**2
    return _Axis(anchor, offset, variance + _PIXEL_VARIANCE, distances)
