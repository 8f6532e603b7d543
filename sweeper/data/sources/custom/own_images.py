"""The user's own images, as a training set."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from pydantic import BeforeValidator, Field

from sweeper.data.downloads import reading
from sweeper.data.geometry import centre
from sweeper.data.objects import Objects, Splits, sample_rows
from sweeper.data.sources.custom.arrays import read_arrays
from sweeper.data.sources.custom.folders import read_folders
from sweeper.data.sources.custom.pixels import UNSPLIT, Contents, Labelled, with_channels
from sweeper.data.sources.source import DEFAULT_CANVAS, MAX_SIZE, Source
from sweeper.errors import InputError, suggest

# Kept as typed, so that a relative path still holds in a job's working directory.
PathAsTyped = Annotated[
    str,
    Field(min_length=1),
    BeforeValidator(lambda path: str(path) if isinstance(path, Path) else path),
]
Size = Annotated[int, Field(ge=8, le=MAX_SIZE)]


class OwnImages(Source):
    path: PathAsTyped
    size: Size | None = None
    """Resize each image so that its longer side is this."""
    val_share: float = Field(0.15, gt=0, lt=0.5)
    """Of the training images, held out where the files have no such split."""
    test_share: float = Field(0.15, gt=0, lt=0.5)

    def default_canvas(self) -> int:
        return self.size or DEFAULT_CANVAS

    def local_paths(self) -> list[Path]:
        return [Path(self.path).expanduser()]

    def read(self, folder: Path) -> Splits:
        [path] = self.local_paths()
        contents = read_contents(path, self.size)
        with reading(path, way_out=""):
            return self._split(contents)

    def _split(self, contents: Contents) -> Splits:
        given = {"train" if name == UNSPLIT else name: s for name, s in contents.splits.items()}
        if "train" not in given:
            raise ValueError(f"it has no training images, only {' and '.join(given)}")
        names = _in_order(np.unique(given["train"].labels).tolist())
        if len(names) < 2:
            raise ValueError(f"it has one class, {names[0]!r}, and training needs two or more")
        side = max(max(split.images.shape[2:]) for split in given.values())
        channels = max(split.images.shape[1] for split in given.values())
        parts = {name: as_objects(split, names, side, channels) for name, split in given.items()}
        total = len(parts["train"])
        for name, share in (("test", self.test_share), ("val", self.val_share)):
            if name not in parts:
                count = max(len(names), round(share * total))
                parts["train"], parts[name] = _hold_out(parts["train"], count, names)
        return Splits(parts["train"], parts["val"], parts["test"], names, contents.digest)


def read_contents(path: Path, size: int | None) -> Contents:
    if not path.exists():
        raise InputError(f"{path.absolute()} does not exist. Give an .npz, or a folder of classes.")
    with reading(path, way_out=""):
        return read_folders(path, size) if path.is_dir() else read_arrays(path, size)


def _are_numbers(names: Iterable[str]) -> bool:
    return all(re.fullmatch("-?[0-9]+", name) for name in names)


def _in_order(names: list[str]) -> tuple[str, ...]:
    return tuple(sorted(names, key=int) if _are_numbers(names) else sorted(names))


def as_objects(labelled: Labelled, names: tuple[str, ...], side: int, channels: int) -> Objects:
    given, rows = np.unique(labelled.labels, return_inverse=True)
    classes = {name: number for number, name in enumerate(names)}
    if _are_numbers(given) and not _are_numbers(names):
        classes = {str(number): number for number in range(len(names))} | classes
    for label in given.tolist():
        if label not in classes:
            raise ValueError(f"{label!r} is no class of the training set. {suggest(label, names)}")
    labels = torch.tensor([classes[label] for label in given])[rows]
    images = centre(with_channels(labelled.images, channels), side).contiguous()
    return Objects(images, labels, torch.arange(len(labels)))


def _hold_out(objects: Objects, count: int, names: tuple[str, ...]) -> tuple[Objects, Objects]:
    """The rest, and `count` objects with the classes in proportion."""
    held = torch.zeros(len(objects), dtype=torch.bool)
    held[sample_rows(objects.labels, count)] = True
    rest = objects.where(~held)
    sizes = rest.labels.bincount(minlength=len(names))
    if not sizes.all():
        raise ValueError(f"class {names[sizes.argmin()]!r} has too few images to be in every split")
    return rest, objects.where(held)
