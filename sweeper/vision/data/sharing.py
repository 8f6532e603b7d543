"""The data of several settings, in which an image is stored once however many of them show it."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sweeper.vision.data.lazy import LazyImages
from sweeper.vision.data.loading import Data


@dataclass(frozen=True)
class _Stored:
    """Stands for a tensor of images."""

    shape: tuple[int, ...]
    places: np.ndarray
    """[N, 2]: each image's block, and its row there."""


class SharedImages(Mapping[str, Data]):
    """A setting's tensors are put together when it is asked for, so only those in use take room.

    The blocks are arrays, which Ray lets the workers of a node read without a copy.
    """

    def __init__(self, loaded: Iterable[tuple[str, Data]]) -> None:
        self._blocks: list[np.ndarray] = []
        self._outlines: dict[str, Any] = {}
        known: dict[tuple[object, ...], tuple[int, int]] = {}
        for name, data in loaded:
            self._outlines[name] = _swapped(data, Tensor, lambda each: self._store(each, known), {})
            del data  # before the next is loaded

    def __getitem__(self, setting: str) -> Data:
        return _swapped(self._outlines[setting], _Stored, self._gather, {})

    def __iter__(self) -> Iterator[str]:
        return iter(self._outlines)

    def __len__(self) -> int:
        return len(self._outlines)

    def _store(self, images: Tensor, known: dict[tuple[object, ...], tuple[int, int]]) -> Any:
        if images.dtype != torch.uint8 or images.ndim < 4 or not images.is_contiguous():
            return images
        array, places, new = images.numpy(), [], list[int]()
        for row, image in enumerate(array):
            key = image.shape, hashlib.sha256(image.data).digest()
            if key not in known:
                known[key] = len(self._blocks), len(new)
                new.append(row)
            places.append(known[key])
        self._blocks.append(array[new])
        return _Stored(array.shape, np.array(places, np.int32).reshape(-1, 2))

    def _gather(self, stored: _Stored) -> Tensor:
        images, (blocks, rows) = np.empty(stored.shape, np.uint8), stored.places.T
        for block in np.unique(blocks):
            images[blocks == block] = self._blocks[block][rows[blocks == block]]
        return torch.from_numpy(images)


def _swapped(value: Any, kind: type, swap: Callable[[Any], Any], done: dict[int, Any]) -> Any:
    """With `swap` applied to each thing of that kind inside. What was one object stays one."""
    if isinstance(value, kind):
        if id(value) not in done:
            done[id(value)] = swap(value)
        return done[id(value)]
    if isinstance(value, dict):
        return {key: _swapped(each, kind, swap, done) for key, each in value.items()}
    # Lazy images are already rows of one cache.
    if is_dataclass(value) and not isinstance(value, type | LazyImages):
        own = {each.name: getattr(value, each.name) for each in fields(value) if each.init}
        return replace(value, **_swapped(own, kind, swap, done))
    return value
