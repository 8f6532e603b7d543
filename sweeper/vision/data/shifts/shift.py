"""What every scored set provides. Each is a class of its own options."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field, field_validator, model_serializer
from pydantic_core import PydanticCustomError
from torch import Tensor

from sweeper.spec.options import Options
from sweeper.vision.data.copies import Copies
from sweeper.vision.data.downloads import Published
from sweeper.vision.data.geometry import place
from sweeper.vision.data.objects import Objects, fixed_draws, whole_numbers
from sweeper.vision.data.scored_set import ScoredSet
from sweeper.vision.data.sources.source import Source, Traits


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
    def clean_offsets(self) -> Tensor:
        return self.offsets(self.objects)

    def placed(self, objects: Objects) -> Tensor:
        """The objects' images, put on the canvas as in the clean set."""
        return place(objects.images, self.canvas, self.offsets(objects), self.shift)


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

    def local_paths(self) -> list[Path]:
        return []


class OpenShift(Shift):
    """An entry whose keys no class declares. They are written beside `set` and `name`."""

    options: dict[str, Any]

    @model_serializer
    def _flat(self) -> dict[str, Any]:
        return {"set": self.set, "name": self.name, **self.options}


def complaint(key: str, hint: str) -> PydanticCustomError:
    """About one key of the entry that is being read."""
    return PydanticCustomError("complaint", "{hint}", {"key": key, "hint": hint})
