"""Images that are read only when rows of them are asked for, and what suits tensors as well."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from sweeper.runtime.cache import CachedFile

_PIXELS_AT_ONCE = 2**20
_SHARE_OF_GPU = 0.2
"""Of its free memory, the most that one set may take. A larger set is sent a batch at a time."""


@dataclass(frozen=True, eq=False)
class LazyImages:
    """uint8 [N, C, H, W]. Indexing calls `make` with those rows of each of its arguments that has
    a row for each image, and gives a tensor."""

    make: Callable[..., Tensor]
    arguments: tuple[Any, ...]
    shape: torch.Size
    device: torch.device = torch.device("cpu")  # noqa: RUF009

    @classmethod
    def of(cls, file: CachedFile, shape: Sequence[int]) -> Self:
        return cls(_read, (file, tuple(shape), torch.arange(shape[0])), torch.Size(shape))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: int | slice | Tensor) -> Tensor:
        if isinstance(rows, int):
            return self[torch.tensor([rows])][0]
        rows = rows.cpu() if isinstance(rows, Tensor) else rows
        arguments = (each[rows] if _has_rows(each) else each for each in self.arguments)
        return self.make(*arguments).to(self.device)

    def __iter__(self) -> Iterator[Tensor]:
        return (image for piece in pieces(self) for image in piece)

    def numel(self) -> int:
        return self.shape.numel()

    def to(self, device: torch.device | str) -> "Images":
        device = torch.device(device)
        if device == self.device:
            return self
        if device.type != "cuda" or self.numel() > _SHARE_OF_GPU * torch.cuda.mem_get_info()[0]:
            return replace(self, device=device)
        whole = torch.empty(self.shape, dtype=torch.uint8, device=device)
        for rows in chunks(len(self), math.prod(self.shape[1:])):
            whole[rows] = self[rows]
        return whole


Images = Tensor | LazyImages


def _has_rows(argument: Any) -> bool:
    return isinstance(argument, Images)


def _read(file: CachedFile, shape: tuple[int, ...], rows: Tensor) -> Tensor:
    return torch.from_numpy(np.frombuffer(file.content, np.uint8).reshape(shape)[rows.numpy()])


def chunks(count: int, pixels_each: int) -> Iterator[slice]:
    """Rows that are few enough to convert at once."""
    step = max(1, _PIXELS_AT_ONCE // pixels_each)
    return (slice(start, min(count, start + step)) for start in range(0, count, step))


def pieces(images: Images) -> Iterator[Tensor]:
    """All the images in order, a few at a time."""
    return (images[rows].contiguous() for rows in chunks(len(images), math.prod(images.shape[1:])))


def each_image(measure: Callable[[Tensor], Tensor], images: Images) -> Tensor:
    """[N], from a function of a batch."""
    return torch.tensor([value for piece in pieces(images) for value in measure(piece).tolist()])


def taken(images: Images, rows: Tensor | slice) -> Images:
    """Of lazy images, a view that copies none of them."""
    if isinstance(images, Tensor):
        return images.index_select(0, rows) if isinstance(rows, Tensor) else images[rows]
    arguments = tuple(taken(each, rows) if _has_rows(each) else each for each in images.arguments)
    count = len(next(filter(_has_rows, arguments)))
    return replace(images, arguments=arguments, shape=torch.Size([count, *images.shape[1:]]))


def mapped(make: Callable[..., Tensor], images: Images, *others: Any) -> Images:
    """`make(images, *others)`, which for lazy images is put off until they are read."""
    if isinstance(images, Tensor):
        return make(images, *others)
    lazy = LazyImages(make, (images, *others), images.shape)
    return replace(lazy, shape=torch.Size([len(images), *lazy[:1].shape[1:]]))


def joined(sets: Sequence[Images]) -> Images:
    if len(tensors := [each for each in sets if isinstance(each, Tensor)]) == len(sets):
        return torch.cat(tensors)
    shape = torch.Size([sum(map(len, sets)), *sets[0].shape[1:]])
    return LazyImages(_read_joined, (tuple(sets), torch.arange(shape[0])), shape)


def _read_joined(sets: Sequence[Images], rows: Tensor) -> Tensor:
    images = torch.empty(len(rows), *sets[0].shape[1:], dtype=torch.uint8)
    for each in sets:
        if (is_here := (rows >= 0) & (rows < len(each))).any():
            images[is_here] = each[rows[is_here]]
        rows = rows - len(each)
    return images
