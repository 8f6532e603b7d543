"""A user's images from a torch Dataset, or from anything else that has a length and items."""

import hashlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from sweeper.errors import InputError
from sweeper.spec.seeds import derive_seed
from sweeper.user_code import Keywords, describe_error, import_reference
from sweeper.user_code.isolation import forked_generators, kept_apart
from sweeper.vision.data.lazy import pieces
from sweeper.vision.data.own.classes import Numbering, labels_as_text
from sweeper.vision.data.own.contents import (
    ROLES,
    SPLIT_NAMES,
    UNSPLIT,
    Contents,
    Labelled,
    Reading,
)
from sweeper.vision.data.own.decoded import ImageStack, Sizing, old_reading, with_progress
from sweeper.vision.data.own.inspection import (
    LabelWatch,
    Normalising,
    names_in_fingerprint,
    normalising,
)
from sweeper.vision.data.own.pixels import (
    UNIT,
    PixelRange,
    SeenPixels,
    channels_first,
    from_array,
    from_picture,
    squared,
)
from sweeper.vision.data.own.transforms import Redrawing

_WANTED = "a Dataset of (image, label), or a dict of them under train, val and test"


def keywords_of(reference: str) -> Keywords:
    target = import_reference(reference)
    return Keywords(target if _is_maker(target) else lambda: None)


def open_datasets(reference: str, keywords: Mapping[str, Any], path: str = "") -> dict[str, Any]:
    """By split. `path` is where the spec has the keywords."""
    found, signature = import_reference(reference), keywords_of(reference)
    arguments = signature.arguments(signature.check(keywords, path))
    if _is_maker(found):
        # Seeded, so that a `random_split` falls the same way each time the sweep is run.
        with seeded("open"), blaming(reference):
            found = found(**arguments)
    if not isinstance(found, Mapping):
        return {UNSPLIT: _checked(found, reference)}
    splits = {SPLIT_NAMES.get(str(key).lower(), UNSPLIT): each for key, each in found.items()}
    if UNSPLIT in splits or len(splits) != max(1, len(found)):
        keys = ", ".join(map(str, found)) or "nothing"
        raise InputError(f"{reference} gave a dict of {keys:.80}. It should give {_WANTED}.")
    return {split: _checked(splits[split], reference) for split in sorted(splits)}


def _is_maker(target: Any) -> bool:
    return isinstance(target, type) or (callable(target) and not hasattr(target, "__getitem__"))


def _checked(dataset: Any, reference: str) -> Any:
    has_items = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    if isinstance(dataset, DataLoader):
        fault = "a DataLoader. Give its Dataset, or a Subset of it, since Sweeper makes the batches"
    elif isinstance(dataset, IterableDataset | Iterator):
        fault = "items that can only be iterated. Give `list(...)` of them"
    elif not has_items or isinstance(dataset, tuple | str | Tensor | np.ndarray):
        fault = f"{kind_of(dataset)}. It should give {_WANTED}"
    elif not len(dataset):
        fault = "an empty Dataset"
    else:
        return dataset
    raise InputError(f"{reference} gave {fault}.")


def kind_of(value: Any) -> str:
    length = f" of {len(value)}" if isinstance(value, tuple | list) else ""
    return "None" if value is None else f"a {type(value).__name__}{length}"


@contextmanager
def seeded(*purpose: str) -> Iterator[None]:
    """Standard output is kept for the command's own, which may be JSON."""
    seed = derive_seed("dataset", *purpose)
    with forked_generators(seed), kept_apart(), redirect_stdout(sys.stderr):
        yield


@contextmanager
def blaming(what: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise InputError(f"{what} raised {describe_error(error)}") from error


_FIRST_LOOK = 32
_KEYS = ROLES | {"img": "images", "pixel_values": "images"}

Picture = Image.Image | np.ndarray
"""An array is [1, C, H, W]."""


def read_datasets(
    reference: str, datasets: Mapping[str, Any], options: Reading, is_trained_on: bool
) -> Contents:
    readers = {
        split: _DatasetReader(reference, split, each, options) for split, each in datasets.items()
    }
    train = readers.get("train") or readers.get(UNSPLIT)
    train = train if is_trained_on and not old_reading.get() else None
    redrawing = train.redrawing() if train else None
    splits, digest, warnings = {}, hashlib.sha256(), []
    with redrawing.steadied(datasets.values()) if redrawing else nullcontext():
        sides = np.concatenate([reader.look() for reader in readers.values()])
        for split, reader in readers.items():
            labelled = reader.read(
                Sizing.of(options.size, sides), redrawing if reader is train else None
            )
            names, labels = names_in_fingerprint(datasets[split]), labelled.labels.tolist()
            if labelled.numbering and set(labels) <= set(map(str, range(len(names)))):
                labels = [names[int(label)] for label in labels]
            digest.update(repr((split, tuple(labelled.images.shape), labels)).encode())
            for piece in pieces(labelled.images):
                digest.update(piece.numpy().data)
            if reader is train and reader.undo:
                labelled = replace(labelled, normalising=reader.undo)
                digest.update(repr((reader.undo.mean, reader.undo.std)).encode())
            if labelled.drawn is not None:
                with seeded("draw"), blaming(f"{reference}: its transform"):
                    digest.update(labelled.drawn[torch.tensor(reader.rows)].numpy().data)
            splits[split] = labelled
            warnings += reader.warnings
    return Contents(splits, digest.hexdigest(), warnings)


@dataclass(frozen=True)
class _Conversion:
    """From the image of an item to bytes."""

    given: PixelRange | None
    of_arrays: PixelRange
    undo: Normalising | None

    def __call__(self, picture: Picture, seen: SeenPixels, converted: SeenPixels) -> Tensor:
        if isinstance(picture, Image.Image):
            return from_picture(picture, self.given, seen)
        seen.add(picture)
        picture = self.undo.undone(picture) if self.undo else picture
        converted.add(picture)
        return from_array(picture, self.of_arrays)

    def like_the_rest(self, sizing: Sizing, shape: torch.Size, image: Any) -> Tensor:
        pixels = self(_as_picture(image), SeenPixels(), SeenPixels())
        return squared(sizing(pixels), shape[-1], shape[1])


class _DatasetReader:
    """Takes a first look at a few items, which decides how all of them are read."""

    def __init__(self, reference: str, split: str, dataset: Any, options: Reading) -> None:
        self._reference, self._split = reference, split
        self._dataset, self._options = dataset, options
        self._images = "its images" if split == UNSPLIT else f"its {split} images"
        self.warnings: list[str] = []
        spread = np.linspace(0, len(dataset) - 1, _FIRST_LOOK)
        self.rows: list[int] = np.unique(spread.round().astype(int)).tolist()
        self.undo: Normalising | None = None
        self._is_random, self._range = False, UNIT
        self._sides: list[int] = []

    def redrawing(self) -> Redrawing:
        with seeded("transforms"):
            return Redrawing(self._dataset, lambda row: self._item(row)[0], self.rows)

    def look(self) -> np.ndarray:
        """The longer sides that its images seem to have."""
        seen = SeenPixels()
        with seeded("look", self._split):
            for row in self.rows:
                picture, again = (_as_picture(self._item(row)[0]) for _ in range(2))
                self._is_random |= not np.array_equal(np.asarray(picture), np.asarray(again))
                self._sides.append(_longer_side(picture))
                if isinstance(picture, np.ndarray):
                    seen.add(picture)
        self._range = self._settle_range(seen)
        return np.repeat(self._sides, len(self._dataset) // len(self.rows))

    def read(self, sizing: Sizing, redrawing: Redrawing | None) -> Labelled:
        count, convert = (
            len(self._dataset),
            _Conversion(self._options.pixel_range, self._range, self.undo),
        )
        stack = ImageStack(count, sizing, max(map(sizing.side_for, self._sides)))
        labels, seen, converted = [], SeenPixels(), SeenPixels()
        watch = LabelWatch(self._dataset, _number_in)
        with seeded("read", self._split), watch.watching():
            for row in with_progress(range(count), count, self._reference):
                image, label = redrawing.keep(self._item, row) if redrawing else self._item(row)
                labels.append(label)
                watch.end_item()
                pixels = convert(_as_picture(image), seen, converted)
                stack.add(sizing(pixels), max(pixels.shape[2:]), f"item {row}")
        if converted.types and not self._options.pixel_range:
            self._check_range(converted)
        self.warnings += stack.warnings()
        images, drawn = stack.finish(), None
        if redrawing:
            drawn = redrawing.finish(
                partial(convert.like_the_rest, sizing, images.shape), images.shape
            )
        text, numbering = _read_labels(labels, watch)
        return Labelled(images, text, seen, numbering, self._is_random, drawn=drawn)

    def _settle_range(self, seen: SeenPixels) -> PixelRange:
        if self._options.pixel_range or not seen.types:
            return self._options.pixel_range or UNIT
        if seen.low < 0 and not seen.fits_unit_range:
            self.undo = normalising(self._dataset)
        return UNIT if self.undo else seen.inferred_range()

    def _check_range(self, converted: SeenPixels) -> None:
        if self.undo and not converted.fits_unit_range:
            raise ValueError(
                f"with their Normalize undone, {self._images} are {converted}, not from 0 to 1. "
                "Give it pixels from 0 to 1, and let no fixed transform follow it"
            )
        if converted.inferred_range() != self._range:
            raise ValueError(
                f"some of {self._images} run from 0 to 1, and others up to {converted.high:g}. "
                "Put them all on one scale"
            )

    def _item(self, row: int) -> tuple[Any, np.ndarray]:
        with blaming(f"{self._reference}: reading item {row}"):
            item = self._dataset[row]
        if isinstance(item, Mapping):
            by_role = [_in_role(item, role) for role in ("images", "labels")]
            if any(len(found) != 1 for found in by_role):
                raise ValueError(
                    f"its items have the keys {list(item)}, and need `image` and `label`"
                )
            item = [found for [found] in by_role]
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise ValueError(f"item {row} is {kind_of(item)}, and should be (image, label)")
        image, label = item
        if not isinstance(image, Image.Image | np.ndarray | Tensor):
            raise ValueError(f"the image of item {row} is {kind_of(image)}, not a picture or array")
        return image, np.array(_as_numpy(label))


def _as_picture(image: Any) -> Picture:
    return image if isinstance(image, Image.Image) else channels_first(_as_numpy(image)[None])


def _read_labels(given: list[np.ndarray], watch: LabelWatch) -> tuple[np.ndarray, Numbering | None]:
    if len({label.shape for label in given}) > 1 or given[0].dtype.hasobject:
        raise ValueError(f"its labels, such as {given[0].tolist()!r:.60}, are not one class each")
    stacked = np.stack(given)
    labels = labels_as_text(stacked)
    return labels, watch.numbering(labels.tolist()) if stacked.dtype.kind in "buif" else None


def _in_role(item: Mapping[Any, Any], role: str) -> list[Any]:
    return [item[key] for key in item if _KEYS.get(key) == role]


def _number_in(item: Any) -> str | None:
    """The label of an item that a wrapper gets, which may have any form."""
    with suppress(LookupError, TypeError, ValueError):
        label = _in_role(item, "labels")[0] if isinstance(item, Mapping) else item[1]
        if type(label) is int:
            return str(label)
        return str(labels_as_text(np.array(_as_numpy(label))[None])[0])
    return None


def _as_numpy(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)


def _longer_side(picture: Picture) -> int:
    return max(picture.shape[2:] if isinstance(picture, np.ndarray) else picture.size)
