"""Operations that turn, stretch or move an object."""

import torch
from torch import Tensor

from sweeper.vision.data.geometry import background, blank_margins, place, render_affine
from sweeper.vision.data.objects import whole_numbers
from sweeper.vision.data.operations.chance import random_signs

Amount = Tensor | float
"""One for all the images, or one for each [B]."""


def warped(
    images: Tensor,
    canvas: int | None = None,
    *,
    rotation: Amount = 0,
    shear_x: Amount = 0,
    shear_y: Amount = 0,
    scale: Amount = 1,
    width: Amount = 1,
    shift_x: Amount = 0,
    shift_y: Amount = 0,
    fill: Tensor | None = None,
) -> Tensor:
    """The factors apply in the order above. Rotation is in degrees, and shifts in pixels."""
    zeros = torch.zeros(len(images), device=images.device)
    angle = torch.deg2rad(zeros + rotation)
    cos, sin = angle.cos(), angle.sin()
    rows = [scale * (cos + shear_y * sin), scale * (shear_y * cos - sin)]
    columns = [scale * width * (sin + shear_x * cos), scale * width * (cos - shear_x * sin)]
    matrices = torch.stack([*rows, *columns], dim=1).view(-1, 2, 2)
    offsets = torch.stack([zeros + shift_y, zeros + shift_x], dim=1)
    return render_affine(images, matrices, canvas or images.shape[-1], offsets, fill)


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
