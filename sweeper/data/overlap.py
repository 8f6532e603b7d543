"""MultiMNIST: two objects of different classes, each shifted, added together."""

import math
from dataclasses import replace
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from sweeper.data.base import Benchmark, Scene
from sweeper.data.geometry import overlay, place
from sweeper.data.objects import whole_numbers
from sweeper.data.scored import ScoredSet
from sweeper.errors import InputError


class Multimnist(Benchmark):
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


def rows_of_other_classes(labels: Tensor, avoid: Tensor, draws: Tensor) -> Tensor:
    """For each class in `avoid`, a row of `labels` that is uniform over all the other classes."""
    sizes = labels.bincount()
    if sizes.count_nonzero() < 2:
        raise InputError("Overlapping pairs need objects of two classes in every split.")
    # Sorted by class and read round in a circle, the other classes follow on from this one's end.
    steps = whole_numbers(draws, 0, len(labels) - sizes[avoid] - 1)
    return labels.argsort(stable=True)[(sizes.cumsum(0)[avoid] + steps) % len(labels)]


def clean_set(scene: Scene) -> ScoredSet:
    """Held-out objects, made into images just as the training objects are."""
    if scene.train.labels_per_image == 2:
        return overlapping_pairs(scene)
    return ScoredSet.of(scene.objects, scene.placed(scene.objects))
