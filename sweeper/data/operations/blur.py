"""Losses of detail. Lengths are shares of the image's side."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F


def gaussian_blur(images: Tensor, deviation: float, draws: Tensor) -> Tensor:
    return _blurred(images.float(), deviation * images.shape[-1]).round_().to(torch.uint8)


def _blurred(pixels: Tensor, deviation: float) -> Tensor:
    """A sum of moved copies, since a convolution's rounding depends on the size of the batch."""
    size, reach = pixels.shape[-1], math.ceil(3 * deviation)
    if reach == 0:
        return pixels
    weights = [math.exp(-0.5 * (step / deviation) ** 2) for step in range(-reach, reach + 1)]
    pixels = F.pad(pixels, [reach] * 4, mode="replicate")
    for axis in (2, 3):
        total = torch.zeros_like(pixels.narrow(axis, 0, size))
        for start, weight in enumerate(weights):
            total += pixels.narrow(axis, start, size) * (weight / sum(weights))
        pixels = total
    return pixels
