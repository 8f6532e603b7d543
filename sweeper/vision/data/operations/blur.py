"""Losses of detail. Lengths are shares of the image's side."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from sweeper.vision.data.operations.chance import random_shares
from sweeper.vision.data.operations.filters import (
    block_weights,
    filtered,
    gaussian_weights,
    to_bytes,
)

_MOST_COPIES = 16
"""Of an image, to each side, in a motion blur."""
_EDGE_BLUR = 1 / 28
_FAINTEST_EDGE = 0.03 * 255
"""A slope, in grey levels for each 28th of the side."""


def gaussian_blur(images: Tensor, deviation: float, draws: Tensor) -> Tensor:
    return to_bytes(filtered(images, gaussian_weights, images.shape[-1], deviation))


def motion_blur(images: Tensor, deviation: float, draws: Tensor) -> Tensor:
    """A Gaussian blur along one line, within 45° of the horizontal.

    A trail on one side only would move the object too, and so favour models that ignore position.
    """
    size = images.shape[-1]
    stride = math.ceil(2.5 * deviation * size / _MOST_COPIES)
    reach = stride * math.ceil(2.5 * deviation * size / stride)
    steps = range(-reach, reach + 1, stride)
    weights = [round(256 * math.exp(-0.5 * (step / size / deviation) ** 2)) for step in steps]
    angle = (draws[:, 0] - 0.5) * (math.pi / 2)
    direction = torch.stack([angle.sin(), angle.cos()])
    windows = F.pad(images, [reach] * 4, mode="replicate").unfold(2, size, 1).unfold(3, size, 1)
    each = torch.arange(len(images), device=images.device)
    total = torch.zeros_like(images, dtype=torch.float32)
    for step, weight in zip(steps, weights, strict=True):
        rows, columns = (direction * step).round().long() + reach
        total.add_(windows[each, :, rows, columns], alpha=weight)
    return to_bytes(total.mul_(1 / sum(weights)))


def glass_blur(images: Tensor, deviation: float, draws: Tensor) -> Tensor:
    """Between two blurs, each pixel is replaced by one up to two deviations away."""
    size = images.shape[-1]
    moves = (random_shares(draws, 2, size, size) - 0.5).mul_(4 * deviation * size).round_().long()
    steps = torch.arange(size, device=images.device)
    rows = (steps[:, None] + moves[:, :1]).clamp_(0, size - 1)
    columns = (steps + moves[:, 1:]).clamp_(0, size - 1)
    blurred = gaussian_blur(images, deviation, draws).flatten(2)
    scattered = blurred.gather(2, (rows * size + columns).flatten(2).expand_as(blurred))
    return gaussian_blur(scattered.view(images.shape), deviation, draws)


def pixelate(images: Tensor, block: float, draws: Tensor) -> Tensor:
    size = images.shape[-1]
    blocks = min(size, round(1 / block))
    return to_bytes(filtered(images, block_weights, size, blocks))


def edges(images: Tensor, share: float, draws: Tensor) -> Tensor:
    """The image fades by that share into white lines on black, where its slope is steepest."""
    size = images.shape[-1]
    grey = filtered(images.sum(dim=1, keepdim=True), gaussian_weights, size, _EDGE_BLUR).float()
    above, below, left, right = _neighbours(grey)
    down, across = (below - above).square_(), (right - left).square_()
    slope = down + across
    above, below, left, right = _neighbours(slope)
    is_peak = torch.where(
        down > across, (slope > above) & (slope >= below), (slope > left) & (slope >= right)
    )
    faintest = 2 * images.shape[1] * _FAINTEST_EDGE * 28 / size
    return to_bytes(images * (1 - share) + (is_peak & (slope > faintest**2)) * (255 * share))


def _neighbours(pixels: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Above, below, to the left and to the right."""
    padded, inner = F.pad(pixels, [1] * 4, mode="replicate"), slice(1, -1)
    rows, columns = padded[..., inner], padded[..., inner, :]
    return rows[..., :-2, :], rows[..., 2:, :], columns[..., :-2], columns[..., 2:]
