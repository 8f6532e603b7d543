"""Noise, drawn for each pixel and channel. Tables stand in for floating point, so it is exact."""

from functools import lru_cache

import torch
from torch import Tensor

from sweeper.vision.data.operations.chance import LEVELS, random_levels

_QUANTILES = (torch.arange(LEVELS, dtype=torch.float64) + 0.5) / LEVELS


def gaussian_noise(images: Tensor, deviation: float, draws: Tensor) -> Tensor:
    levels = random_levels(draws, *images.shape[1:])
    noise = _look_up(_normal_values(deviation, images.device), levels.int())
    return noise.add_(images).clamp_(0, 255).to(torch.uint8)


def shot_noise(images: Tensor, photon: float, draws: Tensor) -> Tensor:
    """Each pixel is a Poisson count of photons, each as bright as `photon`."""
    cells = images.int().mul_(LEVELS).add_(random_levels(draws, *images.shape[1:]))
    return _look_up(_poisson_values(photon, images.device), cells)


def impulse_noise(images: Tensor, share: float, draws: Tensor) -> Tensor:
    """That share of the pixels turns black or white."""
    levels, each = random_levels(draws, *images.shape[1:]), round(share * LEVELS / 2)
    return (images * (levels >= each)).masked_fill_(levels >= LEVELS - each, 255)


def _look_up(table: Tensor, cells: Tensor) -> Tensor:
    return table.index_select(0, cells.flatten()).view(cells.shape)


@lru_cache(maxsize=16)
def _normal_values(deviation: float, device: torch.device) -> Tensor:
    values = 255 * deviation * torch.special.ndtri(_QUANTILES)
    return values.round().to(torch.int16).to(device, non_blocking=True)


@lru_cache(maxsize=8)
def _poisson_values(photon: float, device: torch.device) -> Tensor:
    """uint8 [256 × LEVELS]: for each grey level, the quantiles of what it becomes."""
    greys = torch.arange(256, dtype=torch.float64)[:, None]
    # The chance of showing a grey level or less is that of fewer photons than make the next one.
    too_many = ((greys.T[:, :255] + 0.5) / 255 / photon).ceil()
    at_most = torch.special.gammaincc(too_many, greys / 255 / photon)
    values = torch.searchsorted(at_most, _QUANTILES.repeat(256, 1), out_int32=True)
    return values.to(torch.uint8).flatten().to(device, non_blocking=True)
