"""Convolution as a product of whole maps' spectra, whose cost hardly grows with the kernel.

On small maps, a Fourier transform is quickest as a matrix product along each axis. A complex
factor is then a 2×2 rotation, every step is a real product, and autograd finds the gradients.
"""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from sweeper.vision.layers.kernels.winograd import Geometry

# Moving one frequency costs as much as this many multiplications, as fitted to timed layers.
_COST_OF_A_VALUE, _COST_OF_A_WEIGHT = 50, 200
# Each kernel's spectrum is as large as a map's, which is too much memory for wide layers.
_MOST_KERNEL_FREQUENCIES = 2**22


def cost(geometry: Geometry, batch: int) -> float:
    """In multiplications of the direct form."""
    inputs, outputs = geometry.in_channels, geometry.out_channels
    (rows, wide), (out_height, out_width) = _frequencies(geometry), geometry.output
    kernels = rows * wide * inputs * outputs
    if kernels > _MOST_KERNEL_FREQUENCIES or geometry.padding >= geometry.kernel:
        return math.inf
    there = 2 * rows * inputs * geometry.width * (geometry.height + 2 * wide)
    back = 2 * rows * outputs * out_width * (out_height + 2 * wide)
    for_a_map = there + 4 * kernels + back + _COST_OF_A_VALUE * rows * wide * (inputs + outputs)
    return batch * for_a_map + (_COST_OF_A_WEIGHT + 2 * geometry.kernel**2) * kernels


def fourier_conv2d(
    maps: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int
) -> Tensor:
    """`F.conv2d` for a square kernel that is larger than the padding, channels-last."""
    batch, inputs, height, width = maps.shape
    outputs = len(weight)
    geometry = Geometry(inputs, outputs, height, width, weight.shape[-1], stride, padding)
    down, across, of_taps, back_across, back_down = map(torch.from_numpy, _matrices(geometry))
    rows = len(down) // 2

    kernels = of_taps @ weight.reshape(outputs * inputs, -1).T
    kernels = kernels.view(-1, 2, 2, outputs, inputs).transpose(2, 3)
    kernels = kernels.reshape(-1, 2 * outputs, 2 * inputs)
    # With the batch innermost, each product reads the one before as it lies.
    values = maps.permute(0, 2, 3, 1).reshape(batch, -1).T.contiguous().view(height, -1)
    values = across.expand(rows, -1, -1) @ (down @ values).view(rows, 2 * width, -1)
    values = kernels @ values.view(len(kernels), 2 * inputs, batch)
    values = back_across.expand(rows, -1, -1) @ values.view(rows, len(across), -1)
    values = back_down @ values.view(len(down), -1)
    result = values.view(-1, batch).T.contiguous().view(batch, *geometry.output, outputs)
    return (result if bias is None else result + bias).permute(0, 3, 1, 2)


def _frequencies(geometry: Geometry) -> tuple[int, int]:
    """Down and across. A real map's spectrum is symmetric, so half of the first will do."""
    tall, wide = _periods(geometry)
    return tall // 2 + 1, wide


def _periods(geometry: Geometry) -> tuple[int, int]:
    """The transform wraps around, so one strip of zeros pads both sides."""
    sides = geometry.height, geometry.width
    tall, wide = (max(side + geometry.padding, geometry.kernel) for side in sides)
    return tall, wide


@lru_cache
def _matrices(geometry: Geometry) -> list[np.ndarray]:
    """As arrays, since a tensor that was first made in inference couldn't be trained with."""
    (tall, wide), (rows, _) = _periods(geometry), _frequencies(geometry)
    vertical = 2 * math.pi * np.arange(rows)[:, None] / tall
    horizontal = 2 * math.pi * np.arange(wide)[:, None] / wide
    ys, xs = (geometry.stride * np.arange(side) for side in geometry.output)
    taps = np.arange(geometry.kernel) - geometry.padding
    of_taps = _rotations((vertical * taps)[:, None, :, None] + (horizontal * taps)[:, None])
    # A row stands for its mirror image too, unless it is its own.
    shares = np.where(2 * np.arange(rows) % tall, 2, 1)[:, None, None] / (tall * wide)
    matrices = [
        _side_by_side(_rotations(-vertical * np.arange(geometry.height))[..., 0], 0, 2, 1),
        _side_by_side(_rotations(-horizontal * np.arange(geometry.width)), 0, 2, 3, 1),
        of_taps.transpose(0, 1, 4, 5, 2, 3).reshape(-1, geometry.kernel**2),
        _side_by_side(_rotations(horizontal * xs), 2, 1, 0, 3),
        _side_by_side(shares * _rotations(vertical * ys)[:, :, 0], 0, 2, 1).T,
    ]
    return [np.ascontiguousarray(matrix, np.float32) for matrix in matrices]


def _rotations(angles: np.ndarray) -> np.ndarray:
    """[..., 2, 2]: what multiplying by exp(i·angle) does to a real and an imaginary part."""
    cos, sin = np.cos(angles), np.sin(angles)
    return np.stack([np.stack([cos, -sin], -1), np.stack([sin, cos], -1)], -2)


def _side_by_side(blocks: np.ndarray, *axes: int) -> np.ndarray:
    """A matrix whose rows run over the first two of `axes`, and its columns over the rest."""
    ordered = blocks.transpose(axes)
    return ordered.reshape(math.prod(ordered.shape[:2]), -1)
