"""Scored sets that are made from the training set's own held-out objects."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from sweeper.vision.data.geometry import (
    affine_matrices,
    blank_margins,
    centre,
    place,
    render_affine,
    to_float,
)
from sweeper.vision.data.lazy import mapped
from sweeper.vision.data.objects import whole_numbers
from sweeper.vision.data.operations import CORRUPTIONS
from sweeper.vision.data.shifts.shift import Scene, ScoredSet, Shift, overlapping_pairs
from sweeper.vision.data.sources.smallnorb import SmallNorb, at_least_one, is_familiar
from sweeper.vision.data.sources.source import Source, Traits

MAX_DEGREES, MAX_SHEAR, MAX_STRETCH = 20.0, 0.2, 0.2
# How many times wider than it was the recipe can make a square.
_MAX_GROWTH = 1.75
_PIXELS_AT_ONCE = 300_000


class Affnist(Shift):
    """affNIST, made again by the recipe that was measured from the published images."""

    needs_blank_background: ClassVar[bool] = True

    def smallest_canvas(self, size: int) -> int:
        """40 for MNIST's 28, and in proportion for other sizes."""
        return size + 2 * round(size * 6 / 28)

    def build(self, scene: Scene) -> ScoredSet:
        objects = scene.objects
        frame = self.smallest_canvas(objects.images.shape[-1])
        images = mapped(_distort_all, objects.images, scene.draws("affnist", objects, 6), frame)
        return ScoredSet.of(objects, mapped(centre, images, scene.canvas))


def _distort_all(images: Tensor, draws: Tensor, frame: int) -> Tensor:
    chunk = math.ceil(_PIXELS_AT_ONCE / frame**2)
    chunks = zip(images.split(chunk), draws.split(chunk), strict=True)
    return torch.cat([_distort(images, draws, frame) for images, draws in chunks])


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


class Multimnist(Shift):
    """Two objects of different classes, each shifted, added together."""

    shift: int = Field(4, ge=0)
    partners: int = Field(1, ge=1, le=1000)
    """Images made from each base object."""

    labels_per_image: ClassVar[int] = 2
    needs_blank_background: ClassVar[bool] = True

    def smallest_canvas(self, size: int) -> int:
        return size + 2 * self.shift

    def build(self, scene: Scene) -> ScoredSet:
        return overlapping_pairs(replace(scene, shift=self.shift), self.partners)


_CHUNK = 256


class Rotated(Shift):
    """Objects turn about their centres, either way, by an angle uniform between the two limits."""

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
        return ScoredSet.of(
            objects, mapped(_rotate, objects.images, matrices, scene.canvas, offsets)
        )


def _rotate(images: Tensor, matrices: Tensor, canvas: int, offsets: Tensor) -> Tensor:
    chunks = torch.arange(len(images)).split(_CHUNK)
    return torch.cat(
        [render_affine(images[at], matrices[at], canvas, offsets[at]) for at in chunks]
    )


_FIRST_KEY = {"val": 0, "test": 2**32}


class Corrupted(Shift):
    """The clean set under the corruption that `set` names, made a batch at a time."""

    severity: int = Field(3, ge=1, le=5)

    def build(self, scene: Scene) -> ScoredSet:
        clean, is_pairs = scene.clean, scene.train.labels_per_image == 2
        return _CorruptedSet(
            clean.images if is_pairs else scene.objects.images,
            clean.labels,
            clean.source,
            clean.groups,
            offsets=None if is_pairs else scene.clean_offsets,
            corruption=self.set,
            severity=self.severity,
            split=scene.split,
            canvas=scene.canvas,
            reach=scene.shift,
        )


@dataclass(frozen=True, kw_only=True)
class _CorruptedSet(ScoredSet):
    offsets: Tensor | None
    """Where on the canvas `images` go, unless they are there already."""
    corruption: str
    severity: int
    split: str
    canvas: int
    reach: int

    def cut(self, rows: slice) -> Tensor:
        def placed(objects: Tensor) -> Tensor:
            if self.offsets is None:
                return objects
            return place(objects, self.canvas, self.offsets[rows], self.reach)

        keys = self.source[rows] + _FIRST_KEY[self.split]
        corruption = CORRUPTIONS[self.corruption]
        return to_float(corruption.at_severity(self.severity, self.images[rows], keys, placed))


class NovelViewpoints(Shift):
    """`novel-azimuths` or `novel-elevations`: the views that training left out."""

    @property
    def _viewpoints(self) -> str:
        return self.set.removeprefix("novel-")

    def objection(self, train: Source, traits: Traits | None) -> str | None:
        if isinstance(train, SmallNorb) and train.viewpoints == self._viewpoints:
            return None
        return f"{self.set} needs `train: {{set: smallnorb, viewpoints: {self._viewpoints}}}`."

    def build(self, scene: Scene) -> ScoredSet:
        novel = scene.pool.where(~is_familiar(scene.pool, self._viewpoints))
        objects = at_least_one(novel).sample(scene.cap)
        return ScoredSet.of(objects, scene.placed(objects))
