"""Changes of brightness and contrast. Pixels are counted from 0 to 1 in the magnitudes."""

import torch
from torch import Tensor

from sweeper.vision.data.operations.chance import LEVELS, random_levels
from sweeper.vision.data.operations.filters import enlarging_weights, filtered, to_bytes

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
