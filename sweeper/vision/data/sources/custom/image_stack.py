"""Holding a user's images in little more memory than their pixels take."""

from collections.abc import Iterator

import psutil
import torch
from torch import Tensor

from sweeper.vision.data.geometry import centre
from sweeper.vision.data.sources.custom.pixels import resized, with_channels

_PIXELS_AT_ONCE = 2**20
_COPIES = 2
"""The fewest that a sweep holds: its own, and one that trains."""
_UNEVEN = 1.25


def check_fits(count: int, channels: int, side: int) -> None:
    check_room(
        _COPIES * count * channels * side**2,
        f"a sweep on its {count:,} images of {side}×{side}",
        "Give the set a smaller `size`, or fewer images",
    )


def check_room(needed: int, purpose: str, way_out: str) -> None:
    if needed > (free := psutil.virtual_memory().available):
        raise ValueError(
            f"{purpose} needs at least {needed / 2**30:,.1f} GiB of memory, and "
            f"{free / 2**30:,.1f} GiB is free. {way_out}"
        )


def chunks(count: int, pixels_each: int) -> Iterator[slice]:
    """Rows that are few enough to convert at once."""
    step = max(1, _PIXELS_AT_ONCE // pixels_each)
    return (slice(start, min(count, start + step)) for start in range(0, count, step))


def fitted(images: Tensor, side: int, channels: int) -> Tensor:
    """Centred on a square, with so many channels. Images that already fit are not copied."""
    if images.shape[1:] == (channels, side, side):
        return images
    result = torch.empty(len(images), channels, side, side, dtype=torch.uint8)
    for rows in chunks(len(images), channels * side**2):
        result[rows] = centre(with_channels(images[rows], channels), side)
    return result


def compacted(images: Tensor, rows: Tensor) -> Tensor:
    """The rising `rows` of the images, in their memory, which is overwritten."""
    for part in chunks(len(rows), images[0].numel()):
        images[part] = images[rows[part]]
    # Through NumPy, since a view of a tensor would be pickled with all that it was cut from.
    return torch.from_numpy(images.numpy()[: len(rows)])


class ImageStack:
    """Collects images of any size one at a time. It is grey until the first one in colour."""

    def __init__(self, count: int, size: int | None, side: int = 1) -> None:
        self.images = torch.empty(count, 1, side, side, dtype=torch.uint8)
        self._size, self._filled = size, 0
        self._sides: set[int] = set()

    def add(self, image: Tensor) -> None:
        image = resized(image, self._size)
        self._sides.add(max(image.shape[2:]))
        count, channels, side, _ = self.images.shape
        if image.shape[1] > channels or max(image.shape[2:]) > side:
            channels, side = max(channels, image.shape[1]), max(side, *image.shape[2:])
            check_fits(count, channels, side)
            before = self.images
            self.images = before.new_empty(count, channels, side, side)
            for rows in chunks(self._filled, channels * side**2):
                self.images[rows] = fitted(before[rows], side, channels)
        self.images[self._filled] = fitted(image, side, channels)[0]
        self._filled += 1

    def warnings(self) -> Iterator[str]:
        if max(self._sides) > _UNEVEN * min(self._sides):
            yield (
                f"its images are from {min(self._sides)} to {max(self._sides)} pixels across, and "
                "the smaller ones were padded. To resize them instead, give the set a `size`."
            )
