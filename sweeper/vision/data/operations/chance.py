"""Random numbers that belong to one image: the same in any batch and on any device."""

import math
import zlib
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
