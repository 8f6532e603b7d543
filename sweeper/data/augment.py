"""Augmentations of training objects, applied to a uint8 batch before it goes on the canvas.

Rotation, shift, width and erasure are the recipe of Byerly, Kalganova and Dear, stated for 28
pixels and scaled to other sizes. The rest are the usual ones for photographs.
"""

import torch
from torch import Tensor

from sweeper.data.geometry import affine_matrices, blank_margins, place, render_affine
from sweeper.data.objects import whole_numbers
from sweeper.options import Options


class Augment(Options):
    rotation: bool = False
    """Half of the objects turn by up to 30 degrees."""
    shift: bool = False
    """Each moves by a part of its own blank margin, so that no ink is lost."""
    width: bool = False
    """Each is narrowed by up to about a quarter."""
    erasure: bool = False
    """A 4×4 patch is set to zero."""
    flip: bool = False
    """Half are mirrored left to right."""
    pad_crop: bool = False
    """Each moves by up to an eighth of its size, ink or not."""
    jitter: bool = False
    """Brightness changes by up to 63 grey levels, and contrast by a factor of 0.2 to 1.8."""

    def draw(self, shape: tuple[int, ...], generator: torch.Generator) -> dict[str, Tensor]:
        """Two numbers in [0, 1) an object for each switch that is on, whichever others are."""
        if not any(on for _, on in self):
            return {}
        draws = torch.rand(len(type(self).model_fields), *shape, 2, generator=generator)
        return {name: mine for (name, on), mine in zip(self, draws, strict=True) if on}


def augmented(images: Tensor, draws: dict[str, Tensor]) -> Tensor:
    """The images after the steps that `draws` [B, 2] name, in the order of Augment's fields."""
    for name, numbers in draws.items():
        images = _STEPS[name](images, numbers)
    return images


def is_flipped(draws: Tensor) -> Tensor:
    return draws[:, 0] < 0.5


def _bell(draws: Tensor) -> Tensor:
    """Normal with σ 0.33, clipped to ±1."""
    return (0.33 * torch.special.ndtri(draws)).clamp(-1, 1)


def _rotate(images: Tensor, draws: Tensor) -> Tensor:
    degrees = 30 * _bell(draws[:, 0]) * (draws[:, 1] < 0.5)
    return render_affine(images, affine_matrices(degrees), images.shape[-1])


def _shift_within_margin(images: Tensor, draws: Tensor) -> Tensor:
    size = images.shape[-1]
    before, after = blank_margins(images)
    share = _bell(draws)
    offsets = (share * torch.where(share < 0, before, after)).round().long()
    return place(images, size, offsets, size - 1)


def _narrow(images: Tensor, draws: Tensor) -> Tensor:
    lost = (7 * _bell(draws[:, 0]).abs()).floor() + 1
    matrices = affine_matrices(torch.zeros_like(lost), width=1 - lost / 28)
    return render_affine(images, matrices, images.shape[-1])


def _erase(images: Tensor, draws: Tensor) -> Tensor:
    size = images.shape[-1]
    patch = max(1, size // 7)
    corners = whole_numbers(draws, patch, size * 22 // 28)
    past_corner = torch.arange(size, device=images.device) - corners[:, :, None]
    rows, columns = ((past_corner >= 0) & (past_corner < patch)).unbind(1)
    return images * ~(rows[:, None, :, None] & columns[:, None, None, :])


def _flip(images: Tensor, draws: Tensor) -> Tensor:
    return torch.where(is_flipped(draws).view(-1, 1, 1, 1), images.flip(3), images)


def _pad_and_crop(images: Tensor, draws: Tensor) -> Tensor:
    size = images.shape[-1]
    reach = size // 8
    return place(images, size, whole_numbers(draws, -reach, reach), reach)


def _jitter(images: Tensor, draws: Tensor) -> Tensor:
    brightness, contrast = (2 * draws - 1).T.reshape(2, -1, 1, 1, 1)
    pixels = images.to(torch.float32)
    mean = pixels.mean(dim=(2, 3), keepdim=True)
    pixels.sub_(mean).mul_(1 + 0.8 * contrast).add_(mean + 63 * brightness)
    return pixels.clamp_(0, 255).round_().to(torch.uint8)


_STEPS = {
    "rotation": _rotate,
    "shift": _shift_within_margin,
    "width": _narrow,
    "erasure": _erase,
    "flip": _flip,
    "pad_crop": _pad_and_crop,
    "jitter": _jitter,
}
