"""affNIST, regenerated from held-out objects by the recipe measured from the published images."""

import math
from typing import ClassVar

import torch
from torch import Tensor

from sweeper.vision.data.geometry import (
    affine_matrices,
    blank_margins,
    centre,
    place,
    render_affine,
)
from sweeper.vision.data.objects import whole_numbers
from sweeper.vision.data.scored_set import ScoredSet
from sweeper.vision.data.shifts.shift import Scene, Shift

MAX_DEGREES, MAX_SHEAR, MAX_STRETCH = 20.0, 0.2, 0.2
# How many times wider than it was the recipe can make a square.
_MAX_GROWTH = 1.75
_PIXELS_AT_ONCE = 300_000


class Affnist(Shift):
    needs_blank_background: ClassVar[bool] = True

    def smallest_canvas(self, size: int) -> int:
        """40 for MNIST's 28, and in proportion for other sizes."""
        return size + 2 * round(size * 6 / 28)

    def build(self, scene: Scene) -> ScoredSet:
        objects = scene.objects
        frame = self.smallest_canvas(objects.images.shape[-1])
        chunk = math.ceil(_PIXELS_AT_ONCE / frame**2)
        draws = scene.draws("affnist", objects, 6)
        chunks = zip(objects.images.split(chunk), draws.split(chunk), strict=True)
        images = torch.cat([_distort(images, draws, frame) for images, draws in chunks])
        return ScoredSet.of(objects, centre(images, scene.canvas))


def _distort(images: Tensor, draws: Tensor, frame: int) -> Tensor:
    degrees, shear, height, width = (2 * draws[:, :4] - 1).unbind(1)
    matrices = affine_matrices(
        MAX_DEGREES * degrees, MAX_SHEAR * shear, 1 + MAX_STRETCH * height, 1 + MAX_STRETCH * width
    )
    # Where the ink may go depends on its extent, so it is first drawn with room to spare.
    spare = math.ceil(((images.shape[-1] + 1) * _MAX_GROWTH - frame) / 2)
    roomy = render_affine(images, matrices, frame + 2 * spare)
    before, after = blank_margins(roomy)
    low, high = spare - before, after - spare
    offsets = torch.where(low <= high, whole_numbers(draws[:, 4:], low, high), (low + high) // 2)
    return place(roomy, frame, offsets, int(offsets.abs().max()))
