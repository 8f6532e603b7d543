"""A user's images from a torch Dataset, or from anything else that has a length and items."""

import hashlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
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
from sweeper.vision.data.own.classes import Numbering, labels_as_text
from sweeper.vision.data.own.contents import (
    ROLES,
    SPLIT_NAMES,
    UNSPLIT,
    Contents,
    Labelled,
    Reading,
)
from sweeper.vision.data.own.inspection import (
    LabelWatch,
    Normalising,
    names_in_fingerprint,
    normalising,
)
from sweeper.vision.data.own.pixels import (
    UNIT,
    ImageStack,
    PixelRange,
    SeenPixels,
    channels_first,
    check_fits,
    from_array,
    from_picture,
    resized_shape,
)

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


NORMALIZE_UNDONE = (
    "Sweeper undid its Normalize transform, because shifts and attacks work on pixels from 0 to 1, "
    "and models get those. If a model needs normalised input, normalise in the model."
)
_FIRST_LOOK = 32
_KEYS = ROLES | {"img": "images", "pixel_values": "images"}

Picture = Image.Image | np.ndarray
"""An array is [1, C, H, W]."""


def read_datasets(reference: str, datasets: Mapping[str, Any], options: Reading) -> Contents:
    readers = {
        split: _DatasetReader(reference, split, each, options) for split, each in datasets.items()
    }
    channels, side = map(max, zip(*(each.shape for each in readers.values()), strict=True))
    check_fits(sum(map(len, datasets.values())), channels, side)
    splits, digest, warnings = {}, hashlib.sha256(), []
    for split, reader in readers.items():
        labelled = splits[split] = reader.read()
        names, labels = names_in_fingerprint(datasets[split]), labelled.labels.tolist()
        if labelled.numbering and set(labels) <= set(map(str, range(len(names)))):
            labels = [names[int(label)] for label in labels]
        digest.update(repr((split, tuple(labelled.images.shape), labels)).encode())
        digest.update(labelled.images.numpy().data)
        warnings += reader.warnings
    return Contents(splits, digest.hexdigest(), warnings)


class _DatasetReader:
    """Takes a first look at a few items, which decides how all of them are read."""

    def __init__(self, reference: str, split: str, dataset: Any, options: Reading) -> None:
        self._reference, self._split = reference, split
        self._dataset, self._options = dataset, options
        self._images = "its images" if split == UNSPLIT else f"its {split} images"
        self.warnings: list[str] = []
        rows = np.unique(np.linspace(0, len(dataset) - 1, _FIRST_LOOK).round().astype(int)).tolist()
        self._undo: Normalising | None = None
        seen, self._is_random, self.shape = SeenPixels(), False, (1, 1)
        with seeded("look", split):
            for row in rows:
                picture, again = self._item(row)[0], self._item(row)[0]
                self._is_random |= not np.array_equal(np.asarray(picture), np.asarray(again))
                channels, *plane = _shape(picture)
                side = max(resized_shape(tuple(plane), options.size))
                self.shape = max(self.shape[0], min(channels, 3)), max(self.shape[1], side)
                if isinstance(picture, np.ndarray):
                    seen.add(picture)
        self._range = self._settle_range(seen)

    def read(self) -> Labelled:
        stack = ImageStack(len(self._dataset), self._options.size, self.shape[1])
        labels, seen, converted = [], SeenPixels(), SeenPixels()
        watch = LabelWatch(self._dataset, _number_in)
        with seeded("read", self._split), watch.watching():
            for row in range(len(self._dataset)):
                picture, label = self._item(row)
                labels.append(label)
                watch.end_item()
                stack.add(self._as_bytes(picture, seen, converted))
        if converted.types and not self._options.pixel_range:
            self._check_range(converted)
        self.warnings += stack.warnings()
        text, numbering = _read_labels(labels, watch)
        return Labelled(stack.images, text, seen, numbering, self._is_random)

    def _settle_range(self, seen: SeenPixels) -> PixelRange:
        if self._options.pixel_range or not seen.types:
            return self._options.pixel_range or UNIT
        if seen.low < 0 and not seen.fits_unit_range:
            self._undo = normalising(self._dataset)
        if self._undo is None:
            return seen.inferred_range()
        self.warnings.append(NORMALIZE_UNDONE)
        return UNIT

    def _as_bytes(self, picture: Picture, seen: SeenPixels, converted: SeenPixels) -> Tensor:
        if isinstance(picture, Image.Image):
            return from_picture(picture, self._options.pixel_range, seen)
        seen.add(picture)
        picture = self._undo.undone(picture) if self._undo else picture
        converted.add(picture)
        return from_array(picture, self._range)

    def _check_range(self, converted: SeenPixels) -> None:
        if self._undo and not converted.fits_unit_range:
            raise ValueError(
                f"with their Normalize undone, {self._images} are {converted}, not from 0 to 1. "
                "Leave Normalize, and whatever follows it, out of the Dataset"
            )
        if converted.inferred_range() != self._range:
            raise ValueError(
                f"some of {self._images} run from 0 to 1, and others up to {converted.high:g}. "
                "Put them all on one scale"
            )

    def _item(self, row: int) -> tuple[Picture, Any]:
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
        image, label = (_as_numpy(each) for each in item)
        if not isinstance(image, Image.Image | np.ndarray):
            raise ValueError(f"the image of item {row} is {kind_of(image)}, not a picture or array")
        return channels_first(image[None]) if isinstance(image, np.ndarray) else image, np.array(
            label
        )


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


def _shape(picture: Picture) -> Sequence[int]:
    """Channels, and then the two sides."""
    if isinstance(picture, np.ndarray):
        return picture.shape[1:]
    return (1 if Image.getmodebase(picture.mode) == "L" else 3, *picture.size)
