"""Bringing a user's images to one size, and keeping them in the cache."""

import hashlib
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import PIL
import torch
from torch import Tensor

from sweeper.runtime import cache
from sweeper.runtime.process import build_id
from sweeper.vision.data.lazy import LazyImages, chunks
from sweeper.vision.data.own.classes import Numbering
from sweeper.vision.data.own.contents import Contents, Labelled, Reading
from sweeper.vision.data.own.pixels import SeenPixels, resized, resized_shape, squared

old_reading: ContextVar[bool] = ContextVar("old_reading", default=False)
"""Set while the data of a sweep is loaded whose `Problem` has `old_reading`."""

_UNEVEN = 1.25
_MOST = 0.9
_CLOCK_TICK_NS = 2 * 10**9
"""That of the coarsest file systems. A file can change twice within one, and keep its times."""
_SECONDS_BETWEEN_LINES = 10
_T = TypeVar("_T")


@dataclass(frozen=True)
class Sizing:
    """Without a `size`, images keep theirs, but for a few that are larger than the rest."""

    size: int | None
    usual: int | None = None
    largest: float = float("inf")

    @classmethod
    def of(cls, size: int | None, sides: Sequence[int] | np.ndarray) -> Self:
        """From the longer sides of the images of all splits."""
        if size or old_reading.get():
            return cls(size)
        usual = int(np.quantile(sides, _MOST, method="lower"))
        are_alike = np.equal(sides, usual).mean() >= _MOST
        return cls(None, usual, usual if are_alike else _UNEVEN * usual)

    def size_for(self, side: int) -> int | None:
        return self.usual if side > self.largest else self.size

    def side_for(self, side: int) -> int:
        return resized_shape((side,), self.size_for(side))[0]

    def __call__(self, images: Tensor) -> Tensor:
        return resized(images, self.size_for(max(images.shape[2:])))


class ImageStack:
    """Writes images of any size to the cache. It is grey until the first one in colour."""

    def __init__(self, count: int, sizing: Sizing, side: int = 1) -> None:
        self._count, self._sizing, self._filled = count, sizing, 0
        self._channels, self._side = 1, side
        self._writer = cache.Writer(count * side**2)
        self._sides: set[int] = set()
        self._reduced: list[str] = []

    def add(self, image: Tensor, saved_side: int, name: str) -> None:
        """`image` has been through the sizing."""
        side = max(image.shape[2:])
        self._sides.add(side)
        self._reduced += [name] * (saved_side > self._sizing.largest)
        if image.shape[1] > self._channels or side > self._side:
            self._grow(max(self._channels, image.shape[1]), max(self._side, side))
        self._write(image)
        self._filled += 1

    def finish(self) -> LazyImages:
        shape = self._count, self._channels, self._side, self._side
        return LazyImages.of(self._writer.finish(), shape)

    def warnings(self) -> Iterator[str]:
        if self._reduced:
            yield (
                f"{len(self._reduced):,} of its images, such as {self._reduced[0]}, are larger "
                f"than the rest, and were reduced to {self._sizing.usual} pixels. To resize them "
                "all, give the set a `size`."
            )
        if max(self._sides) > _UNEVEN * min(self._sides):
            yield (
                f"its images are from {min(self._sides)} to {max(self._sides)} pixels across, and "
                "the smaller ones were padded. To resize them instead, give the set a `size`."
            )

    def _grow(self, channels: int, side: int) -> None:
        before, shape = self._writer, (-1, self._channels, self._side, self._side)
        each = self._channels * self._side**2
        self._writer = cache.Writer(self._count * channels * side**2)
        self._channels, self._side = channels, side
        for rows in chunks(self._filled, channels * side**2):
            content = before.read(rows.start * each, (rows.stop - rows.start) * each)
            self._write(torch.frombuffer(bytearray(content), dtype=torch.uint8).view(shape))

    def _write(self, images: Tensor) -> None:
        self._writer.write(squared(images, self._side, self._channels).contiguous().numpy())


def with_progress(items: Iterable[_T], count: int, what: str) -> Iterator[_T]:
    """A bar in a terminal, and a line now and then in a log."""
    if sys.stderr.isatty():
        from rich import console, progress

        shown = console.Console(stderr=True)
        yield from progress.track(items, f"Decoding {what}", count, console=shown, transient=True)
        return
    said_at = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - said_at > _SECONDS_BETWEEN_LINES:
            said_at = time.monotonic()
            print(f"Decoding {what}: {done / count:.0%}", file=sys.stderr, flush=True)
        yield item


def decoded_once(
    files: Iterable[tuple[str, Path]], options: Reading, decode: Callable[[], Contents]
) -> Contents:
    """What `decode` gave before, if none of the files, nor what is said of each, has changed."""
    how = options.size, options.pixel_range, old_reading.get()
    key = hashlib.sha256(repr((how, build_id(), PIL.__version__, torch.__version__)).encode())
    settled_before, are_settled = time.time_ns() - _CLOCK_TICK_NS, True
    try:
        for said, file in files:
            # The time of the last change is one that no copying tool can set back.
            stat = file.stat()
            marks = stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino
            key.update(repr((said, str(file.absolute()), marks)).encode())
            are_settled &= stat.st_ctime_ns < settled_before
    except OSError:
        are_settled = False  # Decoding it will say what is wrong.
    if not are_settled:
        return decode()
    with cache.notes(key.hexdigest()) as notes:
        if not (contents := _recalled(notes)):
            notes |= _noted(contents := decode())
    return contents


def _noted(contents: Contents) -> dict[str, Any]:
    splits = {}
    for split, labelled in contents.splits.items():
        assert isinstance(labelled.images, LazyImages)
        file, shape, _ = labelled.images.arguments
        splits[split] = {
            "file": [file.origin.name, file.size],
            "shape": shape,
            "labels": labelled.labels.tolist(),
            "seen": vars(labelled.seen) | {"types": sorted(labelled.seen.types)},
            "are_numbers": labelled.numbering is not None,
        }
    return {"splits": splits, "digest": contents.digest, "warnings": contents.warnings}


def _recalled(notes: dict[str, Any]) -> Contents | None:
    splits = {}
    for split, noted in notes.get("splits", {}).items():
        name, size = noted["file"]
        if not (file := cache.CachedFile(cache.cache_folder() / name, size)).is_here():
            return None
        splits[split] = Labelled(
            LazyImages.of(file, noted["shape"]),
            np.array(noted["labels"]),
            SeenPixels(**noted["seen"] | {"types": set(noted["seen"]["types"])}),
            Numbering({}, "saved") if noted["are_numbers"] else None,
        )
    return Contents(splits, notes["digest"], notes["warnings"]) if splits else None
