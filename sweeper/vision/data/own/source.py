"""The user's own images, as a training set."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from pydantic import Field

from sweeper.errors import InputError
from sweeper.spec.options import OpenOptions
from sweeper.user_code import is_well_formed
from sweeper.vision.data.copies import holds_all
from sweeper.vision.data.downloads import reading
from sweeper.vision.data.objects import Objects, Splits, sample_rows
from sweeper.vision.data.own.arrays import read_arrays
from sweeper.vision.data.own.classes import in_order, numbered
from sweeper.vision.data.own.contents import (
    UNSPLIT,
    Contents,
    Labelled,
    PathAsTyped,
    Reading,
    darkness,
)
from sweeper.vision.data.own.datasets import keywords_of, open_datasets, read_datasets
from sweeper.vision.data.own.folders import read_folders
from sweeper.vision.data.own.pixels import compacted, fitted
from sweeper.vision.data.sources.source import DEFAULT_CANVAS, Source

_READ: ContextVar[dict[str, Splits] | None] = ContextVar("read", default=None)


@contextmanager
def reading_once() -> Iterator[None]:
    """Resolving a spec and loading its data both read the user's images. Inside, they share."""
    token = _READ.set({})
    try:
        yield
    finally:
        _READ.reset(token)


class OwnImages(Source, Reading):
    path: PathAsTyped
    """A folder, an .npz, or the `package.module:Name` that gives Datasets."""
    val_share: float = Field(0.15, gt=0, lt=0.5)
    """Of the training images, held out where the files have no such split."""
    test_share: float = Field(0.15, gt=0, lt=0.5)

    def default_canvas(self) -> int:
        return self.size or DEFAULT_CANVAS

    def resized_to(self) -> int | None:
        return self.size

    def local_paths(self) -> list[Path]:
        return local_paths(self.path)

    def read(self, folder: Path, keywords: Mapping[str, Any] | None = None) -> Splits:
        known, key = _READ.get(), repr((self, keywords))
        known = {} if known is None else known
        if key not in known:
            contents = read_contents(self.path, self, keywords)
            with reading(self.path, way_out=""):
                known[key] = self._split(contents)
        return known[key]

    def _split(self, contents: Contents) -> Splits:
        """Empties `contents`, so that no images are held twice."""
        given = contents.splits
        if UNSPLIT in given:
            given["train"] = given.pop(UNSPLIT)
        if "train" not in given:
            raise ValueError(f"it has no training images, only {' and '.join(given)}")
        names, numbers = _classes(given)
        if len(present := in_order(given["train"].labels)) < 2:
            only = names[numbers.index(present[0])] if numbers else present[0]
            raise ValueError(f"it has one class, {only!r}, and training needs two or more")
        saved_as = {split: str(labelled.seen) for split, labelled in given.items()}
        is_random = given["train"].is_random
        side = max(max(split.images.shape[2:]) for split in given.values())
        channels = max(split.images.shape[1] for split in given.values())
        objects = {
            name: as_objects(given.pop(name), names, numbers, side, channels)
            for name in list(given)
        }
        digest, warnings = contents.digest, tuple(contents.warnings)
        others = [objects[name].images for name in ("val", "test") if name in objects]
        if len(others) == 2 and holds_all(objects["train"].images, others):
            objects, saved_as = {"train": objects["train"]}, {"train": saved_as["train"]}
            digest += " split anew"
            warnings += (
                f"{self.path}: all its {sum(map(len, others)):,} val and test images are copies of "
                "training images, so they are left out, and others are held out from training.",
            )
        objects |= self._held_out(objects, names)
        splits = objects["train"], objects["val"], objects["test"]
        return Splits(*splits, names, digest, saved_as, warnings, numbers, is_random=is_random)

    def _held_out(self, objects: dict[str, Objects], names: tuple[str, ...]) -> dict[str, Objects]:
        """The splits that the files lack, with the classes in proportion, and what is left."""
        whole, held = objects["train"], {}
        rest, is_present = torch.arange(len(whole)), whole.labels.bincount() > 0
        for name, share in (("test", self.test_share), ("val", self.val_share)):
            if name not in objects:
                count = max(int(is_present.sum()), round(share * len(whole)))
                chosen = rest[sample_rows(whole.labels[rest], count)]
                held[name], rest = whole.take(chosen), rest[~torch.isin(rest, chosen)]
        is_lost = is_present & (whole.labels[rest].bincount(minlength=len(is_present)) == 0)
        if is_lost.any():
            lost = names[int(is_lost.nonzero()[0])]
            raise ValueError(f"class {lost!r} has too few images to be in every split")
        return held | {"train": Objects(compacted(whole.images, rest), whole.labels[rest], rest)}


class OwnDataset(Source, OpenOptions):
    """`set` is the `package.module:Name` that gives Datasets.

    Every other key is one of its keywords or, if it has none of that name, an option of `own`.
    """

    def default_canvas(self) -> int:
        return self._taken_apart()[0].default_canvas()

    def resized_to(self) -> int | None:
        return self._taken_apart()[0].size

    def read(self, folder: Path) -> Splits:
        own, keywords = self._taken_apart()
        return own.read(folder, keywords)

    def _taken_apart(self) -> tuple[OwnImages, dict[str, Any]]:
        ours = OwnImages.model_fields.keys() - {"path"} - keywords_of(self.set).names
        options = {key: value for key, value in self.keywords.items() if key in ours}
        keywords = {key: value for key, value in self.keywords.items() if key not in ours}
        return OwnImages.parse({"set": "own", "path": self.set, **options}, "data.train"), keywords


def local_paths(*paths: str | None) -> list[Path]:
    return [Path(path).expanduser() for path in paths if path and not is_well_formed(path)]


def read_contents(
    path: str, options: Reading, keywords: Mapping[str, Any] | None = None, split: str | None = None
) -> Contents:
    """Of Datasets, only `split` is read, if they have it. The warnings name the path."""
    file = Path(path).expanduser()
    with reading(path, way_out=""):
        if is_well_formed(path):
            datasets = open_datasets(path, keywords or {}, "data.train" if split is None else path)
            wanted = {split: datasets[split]} if split in datasets else datasets
            contents = read_datasets(path, wanted, options)
        elif file.exists():
            contents = (read_folders if file.is_dir() else read_arrays)(file, options)
        else:
            raise InputError(
                f"{file.absolute()} does not exist. Give an .npz, or a folder of classes."
            )
        warnings = list(contents.warnings)
        for name, labelled in contents.splits.items():
            warnings += darkness(name, labelled, options)
    return replace(contents, warnings=about(path, dict.fromkeys(warnings)))


def about(path: str, warnings: Iterable[str]) -> list[str]:
    return [f"{path}: {warning}" for warning in warnings]


def _classes(given: dict[str, Labelled]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The training set's class names, and any numbers that its Dataset has for them."""
    numbering = given["train"].numbering
    if numbering and numbering.basis in ("declared", "relabelled"):
        return tuple(numbering.names.values()), tuple(numbering.names)
    # Splits that are numbered alike need no names, and doubtful ones would only get in the way.
    for split, labelled in given.items():
        if labelled.numbering == numbering:
            given[split] = replace(labelled, numbering=None)
    return in_order(given["train"].labels), ()


def as_objects(
    labelled: Labelled, names: tuple[str, ...], numbers: tuple[str, ...], side: int, channels: int
) -> Objects:
    labels = numbered(labelled.labels, labelled.numbering, names, numbers)
    return Objects(fitted(labelled.images, side, channels), labels, torch.arange(len(labels)))
