"""Noise, changes of light, and losses of detail.

In the magnitudes, pixels run from 0 to 1 and lengths are shares of the image's side. Noise is drawn
for each pixel and channel, from tables that stand in for floating point, so that it is exact.
"""

import math
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

from sweeper.vision.data.operations.exact import (
    LEVELS,
    block_weights,
    enlarging_weights,
    filtered,
    gaussian_weights,
    random_levels,
    random_shares,
    to_bytes,
)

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


_FOG_LAYERS = {2: 0.6, 5: 0.25, 11: 0.15}
"""The random points across each layer, and the layer's share of the fog."""


def brightness(images: Tensor, added: float, draws: Tensor) -> Tensor:
    levels = round(255 * added)
    return images.clamp(max=255 - levels).add_(levels)


def contrast(images: Tensor, lost: float, draws: Tensor) -> Tensor:
    """Each channel moves that share of the way to its mean."""
    total = images.sum(dim=(2, 3), keepdim=True)
    return to_bytes((images * (1 - lost)).add_(total * (lost / images.shape[-1] ** 2)))


def fog(images: Tensor, density: float, draws: Tensor) -> Tensor:
    """A smooth random field is added, `density` times as strong as the image."""
    size, most = images.shape[-1], max(_FOG_LAYERS)
    levels = random_levels(draws, len(_FOG_LAYERS), 1, most, most)
    field = torch.zeros_like(images[:, :1], dtype=torch.float32)
    for layer, (points, share) in zip(levels.unbind(1), _FOG_LAYERS.items(), strict=True):
        enlarged = filtered(layer[..., :points, :points], enlarging_weights, size, points)
        field += enlarged.float().mul_(share * density * 255 / LEVELS)
    return to_bytes((images + field).mul_(1 / (1 + density)))


def jitter(images: Tensor, strength: float, draws: Tensor) -> Tensor:
    """At a strength of 1, brightness changes by up to 63 grey levels and contrast by up to 80%."""
    lighter, sharper = (strength * (2 * draws - 1)).T.reshape(2, -1, 1, 1, 1)
    pixels = images.to(torch.float32)
    mean = pixels.mean(dim=(2, 3), keepdim=True)
    return to_bytes(pixels.sub_(mean).mul_(1 + 0.8 * sharper).add_(mean + 63 * lighter))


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
