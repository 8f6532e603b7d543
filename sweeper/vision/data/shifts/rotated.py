"""Held-out objects turned about their centres, and otherwise placed as in the clean set."""

from typing import ClassVar, Self

import torch
from pydantic import Field, model_validator

from sweeper.vision.data.geometry import affine_matrices, render_affine
from sweeper.vision.data.scored_set import ScoredSet
from sweeper.vision.data.shifts.shift import Scene, Shift

_CHUNK = 256


class Rotated(Shift):
    """The angle is uniform between the two limits, clockwise or anticlockwise."""

    min_degrees: float = Field(0.0, ge=0, le=180)
    max_degrees: float = Field(180.0, ge=0, le=180)

    needs_blank_background: ClassVar[bool] = True

    @model_validator(mode="after")
    def _limits_in_order(self) -> Self:
        if self.min_degrees > self.max_degrees:
            raise ValueError("min_degrees is above max_degrees.")
        return self

    def build(self, scene: Scene) -> ScoredSet:
        objects = scene.objects
        extent, side = scene.draws("rotation", objects, 2).unbind(1)
        degrees = self.min_degrees + extent * (self.max_degrees - self.min_degrees)
        matrices = affine_matrices(torch.where(side < 0.5, degrees, -degrees))
        # `centre` rounds down where the margin is odd; half a pixel follows it.
        offsets = scene.offsets(objects) - (scene.canvas - objects.images.shape[-1]) % 2 / 2
        images = [
            render_affine(objects.images[rows], matrices[rows], scene.canvas, offsets[rows])
            for rows in torch.arange(len(objects)).split(_CHUNK)
        ]
        return ScoredSet.of(objects, torch.cat(images))
