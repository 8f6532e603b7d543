"""What every scored set provides, and the clean set that most are made from."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from pydantic import Field, field_validator
from torch import Tensor

from sweeper.spec.options import Options
from sweeper.vision.data.copies import Copies
from sweeper.vision.data.downloads import Published
from sweeper.vision.data.geometry import overlay, place, to_float
from sweeper.vision.data.lazy import Images, mapped, taken
from sweeper.vision.data.objects import Objects, fixed_draws, rows_of_other_classes, whole_numbers
from sweeper.vision.data.sources.source import Source, Traits


@dataclass(frozen=True)
class ScoredSet:
    """An image is right when the model's top K classes are its K labels."""

    images: Images
    """uint8 [N, C, H, W]. A set that is shifted as it is scored holds them unshifted: see `cut`."""
    labels: Tensor
    """int64 [N, K]."""
    source: Tensor
    """int64 [N]: the object that each image was made from; the base object of a pair."""
    groups: dict[str, Tensor] = field(default_factory=dict)
    """Attributes [N] of each image, such as its azimuth."""
    attack: Callable[[Any, Tensor, Tensor, Tensor], Tensor] | None = None
    """From a model, float images, their labels and sources, the images that the model is shown."""
    digest: str = ""
    """Of the set's own files, where it has any."""
    saved_as: str = ""
    """The type and range of the pixels, where the files are the user's."""
    warnings: tuple[str, ...] = ()

    @classmethod
    def of(cls, objects: Objects, images: Images, digest: str = "") -> Self:
        """One image for each of the objects."""
        return cls(
            images, objects.labels[:, None], objects.index, dict(objects.groups), digest=digest
        )

    def __len__(self) -> int:
        return len(self.labels)

    def cut(self, rows: slice) -> Tensor:
        """Consecutive images as float32, before any attack."""
        return to_float(self.images[rows])

    def batches(self, batch_size: int, model: Any = None) -> Iterator[Tensor]:
        """Float images in order. Only an attack needs the model."""
        for start in range(0, len(self), batch_size):
            rows = slice(start, start + batch_size)
            images = self.cut(rows)
            if self.attack:
                images = self.attack(model, images, self.labels[rows], self.source[rows])
            yield images

    def take(self, rows: slice) -> Self:
        return self._with(lambda each: taken(each, rows))

    def to(self, device: torch.device | str, moved: dict[int, Images] | None = None) -> Self:
        """Sets that share tensors still do if they are given the same `moved`, empty at first."""
        copies = {} if moved is None else moved

        def move(tensor: Images) -> Images:
            if id(tensor) not in copies:
                copies[id(tensor)] = tensor.to(device)
            return copies[id(tensor)]

        return self._with(move)

    def _with(self, change: Callable[[Images], Any]) -> Self:
        tensors: dict[str, Any] = {
            k: change(v) for k, v in vars(self).items() if isinstance(v, Images)
        }
        return replace(self, **tensors, groups={k: change(v) for k, v in self.groups.items()})


@dataclass(frozen=True, eq=False)
class Scene:
    """What a scored set is made from, for one split."""

    split: str
    train: Source
    class_names: tuple[str, ...]
    pool: Objects
    """The whole split, less its copies of other splits."""
    objects: Objects
    """The familiar ones, up to the cap."""
    cap: int | None
    canvas: int
    shift: int
    folder: Path
    copies: Copies
    """A set that is not made from `pool` has its own copies left out by this."""

    def draws(self, purpose: str, objects: Objects, columns: int) -> Tensor:
        """[N, columns] in [0, 1): the same for an object whatever else is scored."""
        return fixed_draws(f"{self.split}/{purpose}", objects.index, columns)

    def offsets(self, objects: Objects) -> Tensor:
        """[N, 2]: how far from the centre the clean set puts each object."""
        return whole_numbers(self.draws("shift", objects, 2), -self.shift, self.shift)

    @cached_property
    def clean(self) -> ScoredSet:
        """The set that is always scored: objects made into images just as training makes them.

        All the sets that start from it share its memory.
        """
        if self.train.labels_per_image == 2:
            return overlapping_pairs(self)
        return ScoredSet.of(self.objects, self.placed(self.objects))

    @cached_property
    def clean_offsets(self) -> Tensor:
        return self.offsets(self.objects)

    def placed(self, objects: Objects) -> Images:
        """The objects' images, put on the canvas as in the clean set."""
        return mapped(place, objects.images, self.canvas, self.offsets(objects), self.shift)


class Shift(Options):
    """A scored set: an entry of a spec's `score` list."""

    set: str
    name: str = Field(default_factory=lambda given: given["set"])

    published: ClassVar[Published | None] = None
    labels_per_image: ClassVar[int] = 1
    needs_blank_background: ClassVar[bool] = False
    needs_mnist_digits: ClassVar[bool] = False

    @field_validator("name")
    @classmethod
    def _safe_as_metric_and_file_name(cls, name: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,62}[A-Za-z0-9])?", name) or ".." in name:
            raise ValueError(
                "a name has up to 64 letters, digits, '-', '_' or single '.', and begins and ends "
                "with a letter or digit"
            )
        return name

    def splits(self) -> tuple[str, ...]:
        return ("val", "test")

    def smallest_canvas(self, size: int) -> int:
        """For objects of that size."""
        return size

    def objection(self, train: Source, traits: Traits | None) -> str | None:
        """Why this set can't score models trained on `train`, if it can't."""
        if self.needs_mnist_digits and not train.has_mnist_digits:
            return f"{self.set} holds MNIST digits, so it can't score training on {train.set}."
        if self.needs_blank_background and traits and not traits.blank_background:
            return (
                f"{self.set} needs objects on a black background, and the images of "
                f"{train.set!r} have none."
            )
        return None

    def build(self, scene: Scene) -> ScoredSet:
        raise NotImplementedError

    def local_paths(self, train: Source) -> list[Path]:
        return []


def overlapping_pairs(scene: Scene, partners: int = 1) -> ScoredSet:
    """A base object keeps one place for all its partners, which come from the whole split."""
    pool = scene.pool
    bases = pool.sample(scene.cap and math.ceil(scene.cap / partners))
    draws = scene.draws("partners", bases, 3 * partners).view(-1, 3)[: scene.cap]
    bases = bases.take(torch.arange(len(draws)) // partners)
    others = pool.take(rows_of_other_classes(pool.labels, bases.labels, draws[:, 0]))
    offsets = whole_numbers(draws[:, 1:], -scene.shift, scene.shift)
    placed = mapped(place, others.images, scene.canvas, offsets, scene.shift)
    images = mapped(overlay, scene.placed(bases), placed)
    labels = torch.stack([bases.labels, others.labels], dim=1)
    return ScoredSet(images, labels, bases.index, dict(bases.groups))
