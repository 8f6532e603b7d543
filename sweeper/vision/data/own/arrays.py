"""A user's images from an .npz, under the names, layouts and types that people give them."""

import hashlib
import math
import re
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

import numpy as np

from sweeper.runtime import cache
from sweeper.vision.data.lazy import LazyImages, chunks
from sweeper.vision.data.own.classes import Numbering, labels_as_text
from sweeper.vision.data.own.contents import (
    ROLES,
    SPLIT_NAMES,
    UNSPLIT,
    Contents,
    Labelled,
    Reading,
)
from sweeper.vision.data.own.decoded import decoded_once, with_progress
from sweeper.vision.data.own.pixels import (
    SeenPixels,
    channels_first,
    check_room,
    from_array,
    resized,
    resized_shape,
)


@dataclass(frozen=True)
class _Array:
    """One array of the file, which is read a few rows at a time."""

    archive: zipfile.ZipFile
    member: str
    shape: tuple[int, ...]
    is_column_major: bool
    dtype: np.dtype

    @classmethod
    def of(cls, archive: zipfile.ZipFile, member: str) -> Self:
        with archive.open(member) as file:
            return cls(archive, member, *_header(file))

    def check(self) -> Self:
        key = self.member.removesuffix(".npy")
        if self.dtype.hasobject:
            raise ValueError(
                f"{key!r} holds Python objects, which are never unpickled; "
                "save it as numbers, or as text with .astype(str)"
            )
        if not self.shape or not math.prod(self.shape):
            raise ValueError(f"{key!r} has no rows")
        return self

    def image_shape(self, size: int | None) -> tuple[int, ...]:
        """[N, C, H, W], once read."""
        channels, *plane = channels_first(np.empty((0, *self.shape[1:]))).shape[1:]
        return (self.shape[0], min(channels, 3), *resized_shape(tuple(plane), size))

    def whole(self) -> np.ndarray:
        way_out = "Save it after np.ascontiguousarray, so that it can be read in pieces"
        check_room(math.prod(self.shape) * self.dtype.itemsize, f"reading {self.member}", way_out)
        with self.archive.open(self.member) as file:
            return np.lib.format.read_array(file)

    def pieces(self) -> Iterator[tuple[slice, np.ndarray]]:
        each = math.prod(self.shape[1:])
        if self.is_column_major:  # Each of its images is spread over the whole file.
            whole = self.whole()
            yield from ((rows, whole[rows]) for rows in chunks(len(whole), each))
            return
        with self.archive.open(self.member) as file:
            _header(file)
            for rows in chunks(self.shape[0], each):
                count = rows.stop - rows.start
                content = file.read(count * each * self.dtype.itemsize)
                yield rows, np.frombuffer(content, self.dtype).reshape(count, *self.shape[1:])


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


def read_arrays(path: Path, options: Reading) -> Contents:
    return decoded_once([("", path)], options, lambda: _decoded(path, options))


def _decoded(path: Path, options: Reading) -> Contents:
    if not zipfile.is_zipfile(path):
        raise ValueError("it is neither a whole .npz file nor a folder")
    with zipfile.ZipFile(path) as archive:
        members = (name for name in archive.namelist() if name.endswith(".npy"))
        saved = {name.removesuffix(".npy"): _Array.of(archive, name) for name in members}
        pairs = {
            split: (saved[keys["images"]].check(), saved[keys["labels"]].check())
            for split, keys in sorted(_keys_by_split(saved).items())
        }
        splits, digest = {}, hashlib.sha256()
        for split, (images, labels) in pairs.items():
            splits[split] = _read_split(split, images, labels, options, digest)
    return Contents(splits, digest.hexdigest(), list(_unread(saved, [*pairs.values()])))


def _read_split(
    split: str, saved: _Array, saved_labels: _Array, options: Reading, digest: "hashlib._Hash"
) -> Labelled:
    labels = labels_as_text(saved_labels.whole())
    if saved.shape[0] != len(labels):
        raise ValueError(f"it has {saved.shape[0]} images for {len(labels)} labels")
    seen, shape = SeenPixels(), saved.image_shape(options.size)
    writer, steps = cache.Writer(math.prod(shape)), [*chunks(shape[0], math.prod(saved.shape[1:]))]
    for _, pixels in saved.pieces():
        seen.add(pixels)
    pixel_range = options.pixel_range or seen.inferred_range()
    for rows, pixels in with_progress(saved.pieces(), len(steps), saved.member):
        piece = from_array(channels_first(pixels), pixel_range)
        if rows.start == 0:
            digest.update(repr((split, (len(labels), *piece.shape[1:]), labels.tolist())).encode())
        digest.update(piece.numpy().data)
        writer.write(resized(piece, options.size).numpy())
    images = LazyImages.of(writer.finish(), shape)
    are_numbers = saved_labels.dtype.kind in "buif"
    return Labelled(images, labels, seen, Numbering({}, "saved") if are_numbers else None)


def _keys_by_split(keys: Iterable[str]) -> dict[str, dict[str, str]]:
    """Reads names such as `images`, `train_images`, `x_test` and `Y-val`; ignores the rest."""
    found: dict[str, dict[str, str]] = {}
    for key in keys:
        words = re.split("[_-]", key.lower())
        splits = [SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES]
        roles = [ROLES[word] for word in words if word in ROLES]
        if len(roles) == 1 and len(splits) == len(words) - 1 <= 1:
            known = found.setdefault(splits[0] if splits else UNSPLIT, {})
            if known.setdefault(roles[0], key) != key:
                raise ValueError(f"both {known[roles[0]]!r} and {key!r} could be its {roles[0]}")
    if not found or any(len(pair) < 2 for pair in found.values()):
        raise ValueError(
            "it needs arrays called images and labels, or train_images, train_labels, "
            f"test_images and so on, and has {', '.join(keys) or 'none'}"
        )
    if UNSPLIT in found and len(found) > 1:
        raise ValueError(f"{found[UNSPLIT]['images']!r} names no split, though other arrays do")
    return found


def _unread(saved: dict[str, _Array], pairs: list[tuple[_Array, _Array]]) -> Iterator[str]:
    read, shapes = [images for images, _ in pairs], {images.shape[1:] for images, _ in pairs}
    if unread := [
        key for key, each in saved.items() if each.shape[1:] in shapes and each not in read
    ]:
        yield (
            f"{', '.join(unread)} may hold images, and was not read. Splits go by names such as "
            "train_images, val_images and test_images."
        )
