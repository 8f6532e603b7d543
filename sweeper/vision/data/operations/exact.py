"""Random numbers and linear filters that come out the same in any batch and on any device.

An image's random numbers follow from its own key. A convolution's rounding depends on the order of
its sums, so here the weights are multiples of 2**-16 and the pixels whole numbers below 2**12, and
float64 holds every sum without rounding.
"""

import math
import zlib
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

LEVELS = 4096
"""How many values a random whole number can take."""
_STARTS = 2**18
_LOW_BITS = 2**32 - 1


def draws_for(purpose: str, keys: Tensor) -> Tensor:
    """float32 [B, 2] in [0, 1), from int64 keys [B]."""
    state = _scrambled(_scrambled(keys >> 32 ^ zlib.crc32(purpose.encode())) ^ keys)
    return (torch.stack([state, _scrambled(state + 1)], dim=1) >> 8) / 2**24


def random_levels(draws: Tensor, *shape: int) -> Tensor:
    """int16 [B, *shape], uniform below LEVELS, which the two draws [B, 2] of an image decide.

    Each draw picks a stretch of a fixed random sequence, and the two stretches are combined. That
    takes three passes over 16 bits a number, where a hash takes a dozen over 64.
    """
    count = math.prod(shape)
    stretches = _sequences(count.bit_length(), draws.device).unfold(1, count, 1)
    first, second = (draws * _STARTS).long().unbind(1)
    return (stretches[0][first] ^ stretches[1][second]).view(-1, *shape)


def random_shares(draws: Tensor, *shape: int) -> Tensor:
    """The same as float32 in (0, 1)."""
    return (random_levels(draws, *shape) + 0.5) / LEVELS


def random_signs(draws: Tensor) -> Tensor:
    """Draws in [0, 1) as -1.0 or 1.0."""
    return torch.where(draws < 0.5, -1.0, 1.0)


def _scrambled(numbers: Tensor) -> Tensor:
    """A hash of the low 32 bits. The multiplier is small enough for int64 never to overflow."""
    numbers = numbers & _LOW_BITS
    for _ in range(2):
        numbers = (numbers ^ numbers >> 16) * 0x45D9F3B & _LOW_BITS
    return numbers ^ numbers >> 16


@lru_cache(maxsize=16)
def _sequences(bits: int, device: torch.device) -> Tensor:
    """[2, N], with room for stretches of 2**bits. A longer pair begins with every shorter one."""
    # NumPy promises that this generator's stream never changes; its newer ones may.
    numbers = np.random.RandomState(0).randint(LEVELS, size=(_STARTS + 2**bits, 2), dtype=np.int32)
    return torch.from_numpy(numbers.T.astype(np.int16, order="C")).to(device, non_blocking=True)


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
