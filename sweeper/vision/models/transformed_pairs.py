"""Targets for a transforming auto-encoder, each with the move that its poses should make.

Points in an image are (x, y, 1), in pixels from its centre, with y downwards. Products of 3×3
matrices are written element-wise, which autocast leaves in float32.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from sweeper.vision.task import Batch


class Pairs(NamedTuple):
    targets: Tensor
    """[B, C, H, W]."""
    move: Callable[[Tensor], Tensor]
    """From the images' poses [B, capsules, D] to those that the targets should have."""
    move_back: Callable[[Tensor], Tensor]
    """The inverse of `move`."""


def shifted_pairs(images: Tensor, max_shift: int, generator: Generator | None) -> Pairs:
    """Shifts by whole pixels. A pose is a point (x, y)."""
    shifts = torch.randint(
        -max_shift, max_shift + 1, (len(images), 2), generator=generator, device=images.device
    )
    transforms = torch.eye(3, device=images.device).repeat(len(images), 1, 1)
    transforms[:, :2, 2] = shifts
    moves = shifts[:, None]
    return Pairs(_warp(images, transforms), lambda at: at + moves, lambda at: at - moves)


def affine_pairs(
    images: Tensor,
    max_shift: int,
    max_rotation: float,
    max_distortion: float,
    generator: Generator | None,
) -> Pairs:
    """Rotation, shear, scale and shift, in that order, as one matrix T. A pose A becomes TA.

    A pose of six numbers is the top two rows of an A whose last is (0, 0, 1).
    """
    draws = 2 * torch.rand(len(images), 6, generator=generator, device=images.device) - 1
    distortion = torch.eye(3, device=images.device).repeat(len(images), 1, 1)
    distortion[:, 0, 1] = max_distortion * draws[:, 0]
    distortion[:, :2] *= 1 + max_distortion * draws[:, 1:3, None]
    distortion[:, :2, 2] = max_shift * draws[:, 3:5]
    transforms = _times(distortion, _rotation(math.radians(max_rotation) * draws[:, 5], 0, 1))

    def move(matrices: Tensor, poses: Tensor) -> Tensor:
        entries = poses.shape[2]
        whole = poses if entries == 9 else F.pad(F.pad(poses, (0, 2)), (0, 1), value=1.0)
        return _times(matrices[:, None], whole.unflatten(2, (3, 3))).flatten(2)[..., :entries]

    return Pairs(
        _warp(images, transforms),
        partial(move, transforms),
        lambda poses: move(torch.linalg.inv_ex(transforms).inverse, poses),
    )


def viewpoint_pairs(batch: Batch) -> Pairs:
    """The batch's second views. A pose is the orientation tilt(elevation) · turn(azimuth).

    So a change of elevation multiplies it on the left and one of azimuth on the right, exactly,
    whatever the first viewpoint was.
    """
    assert batch.other_view is not None and batch.view_change is not None
    turn = _rotation(batch.view_change[:, 0], 2, 0)[:, None]
    tilt = _rotation(batch.view_change[:, 1], 1, 2)[:, None]

    def move(left: Tensor, right: Tensor, poses: Tensor) -> Tensor:
        return _times(_times(left, poses.unflatten(2, (3, 3))), right).flatten(2)

    return Pairs(batch.other_view, partial(move, tilt, turn), partial(move, tilt.mT, turn.mT))


def _rotation(angles: Tensor, axis: int, towards: int) -> Tensor:
    matrices = torch.eye(3, device=angles.device).repeat(len(angles), 1, 1)
    matrices[:, axis, axis] = matrices[:, towards, towards] = angles.cos()
    matrices[:, towards, axis] = angles.sin()
    matrices[:, axis, towards] = -angles.sin()
    return matrices


def _times(left: Tensor, right: Tensor) -> Tensor:
    return (left[..., None] * right[..., None, :, :]).sum(-2)


def _warp(images: Tensor, transforms: Tensor) -> Tensor:
    """Images whose points have moved by `transforms` [B, 3, 3]; bilinear, and zero outside."""
    size = images.shape[-1]
    inverse = torch.linalg.inv_ex(transforms).inverse[:, None, None, :2]
    axis = torch.arange(size, device=images.device) - (size - 1) / 2
    x, y = axis[None, :, None], axis[:, None, None]
    sources = inverse[..., 0] * x + inverse[..., 1] * y + inverse[..., 2]
    return F.grid_sample(images, sources * (2 / size), align_corners=False)
