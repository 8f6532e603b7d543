"""Operations that turn, stretch, move or cover an object. Lengths are shares of its side."""

from statistics import NormalDist

import torch
from torch import Tensor

from sweeper.vision.data.geometry import (
    background,
    blank_margins,
    overlay,
    place,
    warped,
)
from sweeper.vision.data.objects import whole_numbers
from sweeper.vision.data.operations.exact import (
    LEVELS,
    filter_matrix,
    filtered,
    gaussian_weights,
    random_levels,
    random_signs,
    to_bytes,
)

# Corruptions have one extent, in either direction. What they uncover takes the colour of the
# background, or on a photograph black corners would be the shift measured.


def rotate(images: Tensor, degrees: float, draws: Tensor) -> Tensor:
    return warped(images, rotation=degrees * random_signs(draws[:, 0]), fill=background(images))


def shear(images: Tensor, slope: float, draws: Tensor) -> Tensor:
    return warped(images, shear_x=slope * random_signs(draws[:, 0]), fill=background(images))


def shrink(images: Tensor, lost: float, draws: Tensor) -> Tensor:
    return warped(images, scale=1 - lost, fill=background(images))


def translate(images: Tensor, share: float, draws: Tensor) -> Tensor:
    down, right = (round(share * images.shape[-1]) * random_signs(draws)).unbind(1)
    return warped(images, shift_x=right, shift_y=down, fill=background(images))


# Augmentations draw their extent. Rotation, shift and width, at a strength of 1, are the recipe of
# Byerly, Kalganova and Dear, stated for 28 pixels and scaled to other sizes.


def random_rotation(images: Tensor, strength: float, draws: Tensor) -> Tensor:
    return warped(images, rotation=30 * strength * _bell(draws[:, 0]) * (draws[:, 1] < 0.5))


def shift_within_margin(images: Tensor, strength: float, draws: Tensor) -> Tensor:
    size = images.shape[-1]
    before, after = blank_margins(images)
    share = (strength * _bell(draws)).clamp(-1, 1)
    offsets = (share * torch.where(share < 0, before, after)).round().long()
    return place(images, size, offsets, size - 1)


def narrow(images: Tensor, strength: float, draws: Tensor) -> Tensor:
    lost = strength * ((7 * _bell(draws[:, 0]).abs()).floor() + 1)
    return warped(images, width=1 - lost / 28)


def flip(images: Tensor, strength: float, draws: Tensor) -> Tensor:
    return torch.where(is_flipped(strength, draws).view(-1, 1, 1, 1), images.flip(3), images)


def is_flipped(strength: float, draws: Tensor) -> Tensor:
    return draws[:, 0] < strength / 2


def pad_and_crop(images: Tensor, strength: float, draws: Tensor) -> Tensor:
    size = images.shape[-1]
    reach = round(strength * (size // 8))
    return place(images, size, whole_numbers(draws, -reach, reach), reach)


def _bell(draws: Tensor) -> Tensor:
    """Normal with σ 0.33, clipped to ±1."""
    return (0.33 * torch.special.ndtri(draws)).clamp(-1, 1)


_MUD, _DROP = 63, 1.25 / 28
_DASHES, _TEETH = 7, 3.5
"""Across the whole side."""


def erasure(images: Tensor, strength: float, draws: Tensor) -> Tensor:
    """At a strength of 1, a patch of a seventh of the side is set to zero."""
    size = images.shape[-1]
    unit = max(1, size // 7)
    side = round(strength * unit)
    corners = whole_numbers(draws, unit, size * 22 // 28) - (side - unit) // 2
    return images * ~_squares(corners, side, size)


def occlusion(images: Tensor, side: float, draws: Tensor) -> Tensor:
    """A square of the background's colour. Its centre is in the middle half, where objects are."""
    size = images.shape[-1]
    pixels = round(side * size)
    corners = ((draws + 0.5) * (size / 2) - pixels / 2).round().long()
    return torch.where(_squares(corners, pixels, size), background(images), images)


def stripe(images: Tensor, width: float, draws: Tensor) -> Tensor:
    """A band down each side is inverted."""
    size = images.shape[-1]
    columns, band = torch.arange(size, device=images.device), round(width * size)
    return images ^ ((columns < band) | (columns >= size - band)).to(torch.uint8) * 255


def dotted_line(images: Tensor, thickness: float, draws: Tensor) -> Tensor:
    """From a random height on the left edge to one on the right."""
    across = _centres(images)
    left, right = draws[:, :, None].unbind(1)
    is_dash = (across * _DASHES).frac() >= 0.5
    return _drawn(images, left + (right - left) * across, is_dash * thickness)


def zigzag(images: Tensor, thickness: float, draws: Tensor) -> Tensor:
    """At a random height, and roughly level."""
    across = _centres(images)
    start, tilt = draws[:, :, None].unbind(1)
    teeth = (((across * _TEETH).frac() - 0.5).abs() - 0.25) * (1 / _TEETH)
    is_inside = (across - 0.5).abs() < 12 / 28
    return _drawn(images, start + (tilt - 0.5) * across * 0.4 + teeth, is_inside * thickness)


def spatter(images: Tensor, share: float, draws: Tensor) -> Tensor:
    """Dark grey drops over that share of the image: the peaks of smoothed noise."""
    size = images.shape[-1]
    noise = random_levels(draws, 1, size, size) - LEVELS // 2
    # Near an edge fewer pixels are averaged, so the smoothed noise varies more.
    spread = filter_matrix(gaussian_weights, size, _DROP, images.device).square().sum(1).sqrt()
    cut = spread[:, None] * spread * (-NormalDist().inv_cdf(share) * LEVELS / 12**0.5)
    return images.masked_fill(filtered(noise, gaussian_weights, size, _DROP) > cut, _MUD)


def _squares(corners: Tensor, side: int, size: int) -> Tensor:
    """bool [B, 1, size, size], for top left corners [B, 2]."""
    past_corner = torch.arange(size, device=corners.device) - corners[:, :, None]
    rows, columns = ((past_corner >= 0) & (past_corner < side)).unbind(1)
    return rows[:, None, :, None] & columns[:, None, None, :]


def _centres(images: Tensor) -> Tensor:
    """Of the rows or the columns, from 0 to 1."""
    size = images.shape[-1]
    return (torch.arange(size, device=images.device) + 0.5) * (1 / size)


def _drawn(images: Tensor, heights: Tensor, thickness: Tensor) -> Tensor:
    """With a line at `heights` [B, W], of `thickness` [W]: white on dark images, else black."""
    size = images.shape[-1]
    distance = (_centres(images)[:, None] - heights[:, None, None, :]).abs_().mul_(size)
    pixels = thickness * size
    ink = to_bytes(torch.minimum((pixels + 1) * 0.5 - distance, pixels).mul_(255))
    is_light = background(images).sum(dim=1, keepdim=True) > 127 * images.shape[1]
    negative = is_light.to(torch.uint8) * 255
    return overlay(images ^ negative, ink) ^ negative
