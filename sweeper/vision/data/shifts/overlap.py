"""MultiMNIST: two objects of different classes, each shifted, added together."""

import math
from dataclasses import replace
from typing import ClassVar

import torch
from pydantic import Field

from sweeper.vision.data.geometry import overlay, place
from sweeper.vision.data.objects import rows_of_other_classes, whole_numbers
from sweeper.vision.data.scored_set import ScoredSet
from sweeper.vision.data.shifts.shift import Scene, Shift


class Multimnist(Shift):
    shift: int = Field(4, ge=0)
    partners: int = Field(1, ge=1, le=1000)
    """Images made from each base object."""

    labels_per_image: ClassVar[int] = 2
    needs_blank_background: ClassVar[bool] = True

    def smallest_canvas(self, size: int) -> int:
        return size + 2 * self.shift

    def build(self, scene: Scene) -> ScoredSet:
        return overlapping_pairs(replace(scene, shift=self.shift), self.partners)


def overlapping_pairs(scene: Scene, partners: int = 1) -> ScoredSet:
    """A base object keeps one place for all its partners, which come from the whole split."""
    pool = scene.pool
    bases = pool.sample(scene.cap and math.ceil(scene.cap / partners))
    draws = scene.draws("partners", bases, 3 * partners).view(-1, 3)[: scene.cap]
    bases = bases.take(torch.arange(len(draws)) // partners)
    others = pool.take(rows_of_other_classes(pool.labels, bases.labels, draws[:, 0]))
    offsets = whole_numbers(draws[:, 1:], -scene.shift, scene.shift)
    images = overlay(scene.placed(bases), place(others.images, scene.canvas, offsets, scene.shift))
    return ScoredSet(images, torch.stack([bases.labels, others.labels], dim=1), bases.index)
