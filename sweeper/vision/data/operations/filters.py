"""Linear filters whose result is exact, and so the same in any batch and on any device.

A convolution's rounding depends on the order of its sums. Here the weights are multiples of 2**-16
and the pixels whole numbers below 2**12, so float64 holds every sum without rounding.
"""

from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor

Weights = Callable[[int, float], Tensor]
"""From a side and a setting, float64 [side, inputs]: how much each input counts in each output."""


def filtered(pixels: Tensor, weights: Weights, side: int, setting: float) -> Tensor:
    """float64 [..., side, side]: weighted means of the pixels, along both axes."""
    matrix = filter_matrix(weights, side, setting, pixels.device)
    return matrix @ (pixels.double() @ matrix.T)


@lru_cache(maxsize=32)
def filter_matrix(weights: Weights, side: int, setting: float, device: torch.device) -> Tensor:
    matrix = weights(side, setting)
    matrix = (matrix / matrix.sum(dim=1, keepdim=True) * 2**16).round() / 2**16
    return matrix.to(device, non_blocking=True)


def gaussian_weights(side: int, deviation: float) -> Tensor:
    """The deviation is a share of the side."""
    steps = torch.arange(side, dtype=torch.float64) / side
    return (-0.5 * ((steps[:, None] - steps) / deviation) ** 2).exp()


def block_weights(side: int, blocks: float) -> Tensor:
    block = ((torch.arange(side, dtype=torch.float64) + 0.5) * blocks / side).floor()
    return (block[:, None] == block).double()


def enlarging_weights(side: int, points: float) -> Tensor:
    """Linear interpolation between so many points."""
    at = torch.linspace(0, points - 1, side, dtype=torch.float64)
    return (1 - (at[:, None] - torch.arange(points)).abs()).clamp(min=0)


def to_bytes(pixels: Tensor) -> Tensor:
    """Floats as the nearest grey levels. The floats are overwritten."""
    return pixels.clamp_(0, 255).round_().to(torch.uint8)
