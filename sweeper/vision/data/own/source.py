"""The user's own images, as a training set."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar, cast

import numpy as np
import torch
from pydantic import Field, model_validator

from sweeper.errors import InputError, suggest
from sweeper.spec.options import OpenOptions, complaint
from sweeper.user_code import is_well_formed
from sweeper.vision.data.copies import holds_all
from sweeper.vision.data.downloads import reading
from sweeper.vision.data.objects import Objects, Splits, class_list
from sweeper.vision.data.own.arrays import read_arrays
from sweeper.vision.data.own.classes import in_order, numbered
from sweeper.vision.data.own.contents import (
    UNSPLIT,
    Contents,
    Labelled,
    Listing,
    PathAsTyped,
    Reading,
    darkness,
)
from sweeper.vision.data.own.datasets import keywords_of, open_datasets, read_datasets
from sweeper.vision.data.own.decoded import old_reading
from sweeper.vision.data.own.folders import Folders, list_folders, read_files
from sweeper.vision.data.own.pixels import fitted
from sweeper.vision.data.own.table import Columns, Table, is_table
from sweeper.vision.data.sources.source import DEFAULT_CANVAS, Source
from sweeper.vision.data.splitting import Division, carved, without_domain
from sweeper.vision.task import DOMAIN, GROUP

_READ: ContextVar[dict[str, Any] | None] = ContextVar("read", default=None)
_T = TypeVar("_T")


@contextmanager
def reading_once() -> Iterator[None]:
    """Resolving a spec and loading its data both read the user's images. Inside, they share."""
    token = _READ.set({})
    try:
        yield
    finally:
        _READ.reset(token)


def _once(key: object, make: Callable[[], _T]) -> _T:
    if (known := _READ.get()) is None:
        return make()
    if (text := repr((key, old_reading.get()))) not in known:
        known[text] = make()
    return cast(_T, known[text])


class OwnFiles(Reading, OpenOptions):
    """Further keys are the options of a table or a folder, or the keywords of the user's loader."""

    path: PathAsTyped
    """A folder, a table, an .npz, or the `package.module:Name` that gives Datasets."""

    @model_validator(mode="after")
    def _keywords_suit_the_path(self) -> Self:
        if not is_well_formed(self.path):
            kind = Columns if is_table(self.path) else Folders
            known = [*type(self).model_fields, *kind.model_fields]
            for key in (key for key in self.keywords if key not in known):
                is_column = key in Columns.model_fields and key != DOMAIN
                hint = "It needs a table as the `path`." if is_column else suggest(key, known)
                raise complaint(key, f"unknown key. {hint}")
            try:
                kind.parse(self.keywords)
            except InputError as error:
                raise complaint(*str(error).split(": ", 1)) from None
        return self

    def paths_at(self, path: str | None, like: Mapping[str, Any]) -> list[Path]:
        """A table comes with its images. One with an absolute path may be on another machine."""
        if not path or is_well_formed(path):
            return []
        file = Path(path).expanduser()
        if not is_table(path) or file.is_absolute() or not file.is_file():
            return [file]
        with reading(path, way_out=""):
            images = Table(file, Columns.parse(self.keywords), like).files()
        # Reading the table names a missing image better, with its row.
        present = (each for each in images if each.is_absolute() or each.exists())
        return [file, *(Path(os.path.normpath(each)) for each in present)]


class OwnImages(Source, OwnFiles):
    val_share: float = Field(0.15, gt=0, lt=0.5)
    """Of the training images, held out where the files have no such split."""
    test_share: float = Field(0.15, gt=0, lt=0.5)

    def default_canvas(self) -> int:
        return self.size or DEFAULT_CANVAS

    def resized_to(self) -> int | None:
        return self.size

    def columns(self) -> dict[str, Any]:
        return self.keywords if is_table(self.path) else {}

    def summary(self) -> list[str]:
        if not is_table(self.path):
            return []
        return [Table(Path(self.path).expanduser(), Columns.parse(self.keywords), {}).summary()]

    def local_paths(self) -> list[Path]:
        return self.paths_at(self.path, {})

    def tag_names(self) -> dict[str, tuple[str, ...]]:
        with reading(self.path, way_out=""):
            listing = _listing(self.path, self, self.keywords, {})
        return _tag_names(listing.tags.values()) if listing else {}

    def read(self, folder: Path) -> Splits:
        return self.divided(folder, Division())

    def divided(
        self, folder: Path, division: Division, keywords: Mapping[str, Any] | None = None
    ) -> Splits:
        read = partial(read_contents, self.path, self, keywords or self.keywords)
        contents = _once((self, keywords), read)
        with reading(self.path, way_out=""):
            return _once((self, keywords, division), lambda: self._split(contents, division))

    def _split(self, contents: Contents, division: Division) -> Splits:
        given = dict(contents.splits)
        if UNSPLIT in given:
            given["train"] = given.pop(UNSPLIT)
        if "train" not in given:
            raise ValueError(f"it has no training images, only {' and '.join(given)}")
        names, numbers = _classes(given)
        if len(present := in_order(given["train"].labels)) < 2:
            only = names[numbers.index(present[0])] if numbers else present[0]
            raise ValueError(f"it has one class, {only!r}, and training needs two or more")
        saved_as = {split: str(labelled.seen) for split, labelled in given.items()}
        train = given["train"]
        tag_names = _tag_names(labelled.tags for labelled in given.values())
        side = max(max(split.images.shape[2:]) for split in given.values())
        channels = max(split.images.shape[1] for split in given.values())
        objects = {
            name: as_objects(given.pop(name), names, numbers, side, channels, tag_names)
            for name in list(given)
        }
        digest, warnings = contents.digest, []
        others = [objects[name].images for name in ("val", "test") if name in objects]
        if len(others) == 2 and holds_all(objects["train"].images, others):
            objects = {"train": objects["train"]}
            digest += " split anew"
            warnings.append(
                f"all its {sum(map(len, others)):,} val and test images are copies of training "
                "images, so they are left out, and others are held out from training."
            )
        unseen = None
        if division.hold_out is not None:
            domain = tag_names[DOMAIN].index(division.hold_out)
            objects, unseen, shared = without_domain(objects, domain)
            if shared:
                warnings.append(
                    f"{shared:,} images of other domains are left out, because their groups also "
                    f"have images in {division.hold_out}."
                )
        if division.folds and objects.pop("test", None):
            warnings.append(
                "the folds are cut from its training images, so its test images go unused."
            )
        saved_as = {split: seen for split, seen in saved_as.items() if split in objects}
        objects |= self._held_out(objects, names, division)
        if tag_names or division.folds:
            warnings += _lacking_classes(objects, unseen, names)
        return Splits(
            objects["train"],
            objects["val"],
            objects["test"],
            names,
            digest,
            saved_as,
            (*contents.warnings, *about(self.path, warnings)),
            numbers,
            is_random=train.is_random,
            drawn=None if train.drawn is None else fitted(train.drawn, side, channels),
            mean=train.normalising.mean[:channels] if train.normalising else (),
            std=train.normalising.std[:channels] if train.normalising else (),
            tag_names=tag_names,
            unseen=unseen,
        )

    def _held_out(
        self, objects: dict[str, Objects], names: tuple[str, ...], division: Division
    ) -> dict[str, Objects]:
        """The splits that the files lack, and what is left to train on."""
        whole, rows = objects["train"], {}
        rest = torch.arange(len(whole))
        if division.folds:
            rows["test"], rest = division.fold_rows(whole)
        shares = {"test": self.test_share, "val": self.val_share}
        rows |= carved(whole, rest, {s: shares[s] for s in shares if s not in (*objects, *rows)})
        rest, units = rows.pop("train"), "groups" if GROUP in whole.groups else "images"
        for lost in np.setdiff1d(whole.labels.numpy(), whole.labels[rest].numpy()):
            raise ValueError(f"class {names[lost]!r} has too few {units} to be in every split")
        for split in (split for split in rows if not len(rows[split])):
            raise ValueError(f"it has too few {units} to hold any out as its {split} split")
        return {split: whole.take(chosen) for split, chosen in (rows | {"train": rest}).items()}


def _lacking_classes(
    objects: dict[str, Objects], unseen: Objects | None, names: tuple[str, ...]
) -> Iterator[str]:
    trained = objects["train"].labels.numpy()
    for split in ("val", "test"):
        if len(lost := np.setdiff1d(trained, objects[split].labels.numpy())):
            yield f"its {split} split has no image of {class_list(lost, names)}."
    if unseen and len(lost := np.setdiff1d(unseen.labels.numpy(), trained)):
        yield f"only the held-out domain has {class_list(lost, names)}, which no model can learn."


def _tag_names(splits: Iterable[Mapping[str, list[str]]]) -> dict[str, tuple[str, ...]]:
    found: dict[str, list[str]] = defaultdict(list)
    for tags in splits:
        for tag, names in tags.items():
            found[tag] += names
    return {tag: in_order(np.array(names)) for tag, names in found.items()}


class OwnDataset(Source, OpenOptions):
    """`set` is the `package.module:Name` that gives Datasets.

    Every other key is one of its keywords or, if it has none of that name, an option of `own`.
    """

    def default_canvas(self) -> int:
        return self._taken_apart()[0].default_canvas()

    def resized_to(self) -> int | None:
        return self._taken_apart()[0].size

    def read(self, folder: Path) -> Splits:
        return self.divided(folder, Division())

    def divided(self, folder: Path, division: Division) -> Splits:
        own, keywords = self._taken_apart()
        return own.divided(folder, division, keywords)

    def _taken_apart(self) -> tuple[OwnImages, dict[str, Any]]:
        ours = OwnImages.model_fields.keys() - {"path"} - keywords_of(self.set).names
        options = {key: value for key, value in self.keywords.items() if key in ours}
        keywords = {key: value for key, value in self.keywords.items() if key not in ours}
        return OwnImages.parse({"set": "own", "path": self.set, **options}, "data.train"), keywords


def read_contents(
    path: str,
    options: Reading,
    keywords: Mapping[str, Any],
    split: str | None = None,
    like: Mapping[str, Any] | None = None,
) -> Contents:
    """Of Datasets, only `split` is read, if they have it. The warnings name the path."""
    with reading(path, way_out=""):
        if is_well_formed(path):
            datasets = open_datasets(path, keywords, "data.train" if split is None else path)
            wanted = {split: datasets[split]} if split in datasets else datasets
            contents = read_datasets(path, wanted, options, is_trained_on=split is None)
        elif listing := _listing(path, options, keywords, like or {}):
            contents = _read_listed(listing, options)
        else:
            contents = read_arrays(Path(path).expanduser(), options)
        warnings = list(contents.warnings)
        for name, labelled in contents.splits.items():
            warnings += darkness(name, labelled, options)
    return replace(contents, warnings=about(path, dict.fromkeys(warnings)))


def _listing(
    path: str, options: Reading, keywords: Mapping[str, Any], like: Mapping[str, Any]
) -> Listing | None:
    """None for Datasets and arrays, which have no file for each image."""
    file = Path(path).expanduser()
    if is_well_formed(path):
        return None
    if not file.exists():
        raise InputError(
            f"{file.absolute()} does not exist. Give an .npz, a .csv, or a folder of classes."
        )
    if file.is_dir():
        return list_folders(file, Folders.parse(keywords), options.merge_sub_folders)
    if is_table(path):
        return Table(file, Columns.parse(keywords), like).listing()
    if Folders.parse(keywords).domains:
        raise ValueError("`domains` needs a folder")
    return None


def _read_listed(listing: Listing, options: Reading) -> Contents:
    contents = read_files(listing.files, options)
    splits = {s: replace(each, tags=listing.tags.get(s, {})) for s, each in contents.splits.items()}
    of_tags = hashlib.sha256(repr(listing.tags).encode()).hexdigest() if listing.tags else ""
    return Contents(splits, contents.digest + of_tags, [*listing.warnings, *contents.warnings])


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
    labelled: Labelled,
    names: tuple[str, ...],
    numbers: tuple[str, ...],
    side: int,
    channels: int,
    tag_names: Mapping[str, tuple[str, ...]],
) -> Objects:
    """A group or domain that is not among the training set's `tag_names` gets a new number."""
    tags = {}
    for tag, given in labelled.tags.items():
        known = {name: at for at, name in enumerate(tag_names.get(tag, ()))}
        tags[tag] = torch.tensor([known.setdefault(name, len(known)) for name in given])
    labels = numbered(labelled.labels, labelled.numbering, names, numbers)
    return Objects(fitted(labelled.images, side, channels), labels, torch.arange(len(labels)), tags)
