"""smallNORB: stereo pairs of toys from known viewpoints, and the splits by viewpoint."""

import itertools
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from sweeper.errors import InputError
from sweeper.vision.data.downloads import File, Published, reading, unpacked_bytes
from sweeper.vision.data.objects import Objects, Splits
from sweeper.vision.data.sources.source import Source, Traits

_FULL_SIZE = 96
_CLASSES = ("animal", "human", "plane", "truck", "car")
_TYPES = {0x1E3D4C55: "u1", 0x1E3D4C54: "<i4"}
_PREFIXES = {"training": "5x46789x9x18x6x2x96x96", "testing": "5x01235x9x18x6x2x96x96"}
_MD5S = {
    "training-dat": "66054832f9accfe74a0f4c36a75bc0a2",
    "training-cat": "23c8b86101fbf0904a000b43d3ed2fd9",
    "training-info": "51dee1210a742582ff607dfd94e332e3",
    "testing-dat": "e4ad715691ed5a3a5f138751a4ceb071",
    "testing-cat": "5aa791cd7e6016cf957ce9bdb93b8603",
    "testing-info": "a9454f3864d7fd4bb3ea7fc3eb84924e",
}


def _file(key: str) -> File:
    name = f"smallnorb-{_PREFIXES[key.split('-')[0]]}-{key}.mat"
    return File(f"{name}.gz", _MD5S[key], (name,))


_FILES = Published(
    "smallnorb",
    "https://cs.nyu.edu/~ylclab/data/norb-v1.0-small/",
    {key: _file(key) for key in _MD5S},
    other_folders=("smallNORB", "small_norb"),
)


class SmallNorb(Source):
    size: Literal[96, 48, 32] = 48
    """The side that the photographs are reduced to."""
    crop: int = Field(default_factory=lambda given: given["size"] * 2 // 3, ge=8)
    viewpoints: Literal["all", "azimuths", "elevations"] = "all"
    """Train on all, on the six azimuths round the front, or on the three lowest elevations."""

    published: ClassVar[Published | None] = _FILES
    has_viewpoints: ClassVar[bool] = True

    @model_validator(mode="after")
    def _crop_fits(self) -> Self:
        if self.crop > self.size:
            raise ValueError(f"a crop of {self.crop} is larger than the size, {self.size}.")
        return self

    def known_traits(self) -> Traits:
        return Traits(self.crop, channels=2, class_names=_CLASSES, blank_background=False)

    def default_canvas(self) -> int:
        return self.crop

    def default_score(self) -> tuple[str, ...]:
        return () if self.viewpoints == "all" else (f"novel-{self.viewpoints}",)

    def read(self, folder: Path) -> Splits:
        training, test = (_read_split(split, folder, self.size) for split in _PREFIXES)
        # The test file shows other toys than training does, so validation must as well.
        instance = training.groups["instance"]
        held_out = instance == instance.max()
        train, val = training.where(~held_out), training.where(held_out)
        return Splits(train, val, test, _CLASSES, training.digest() + test.digest())

    def familiar(self, objects: Objects) -> Objects:
        return at_least_one(objects.where(is_familiar(objects, self.viewpoints)))


def is_familiar(objects: Objects, viewpoints: str) -> Tensor:
    azimuth, elevation = objects.groups["azimuth"], objects.groups["elevation"]
    if viewpoints == "azimuths":
        return (azimuth >= 300) | (azimuth <= 40)
    if viewpoints == "elevations":
        return elevation <= 40
    return torch.ones(len(objects), dtype=torch.bool)


def at_least_one(objects: Objects) -> Objects:
    if not len(objects):
        raise InputError("The smallnorb files lack toys or viewpoints; use the published ones.")
    return objects


def _read_split(split: str, folder: Path, size: int) -> Objects:
    paths = {kind: _FILES.get(f"{split}-{kind}", folder) for kind in ("dat", "cat", "info")}
    with reading(paths["cat"]):
        labels = _read_matrix(paths["cat"], None)
        _check_range(labels, len(_CLASSES) - 1)
    with reading(paths["info"]):
        info = _read_matrix(paths["info"], (len(labels), 4))
        _check_range(info, np.array([9, 8, 34, 5]))
    with reading(paths["dat"]):
        images = _read_matrix(paths["dat"], (len(labels), 2, _FULL_SIZE, _FULL_SIZE))
    instance, elevation, azimuth, lighting = torch.from_numpy(info.T.astype(np.int64, order="C"))
    groups = {
        "azimuth": 10 * azimuth,
        "elevation": 30 + 5 * elevation,
        "instance": instance,
        "lighting": lighting,
    }
    return replace(Objects.from_arrays(_reduced(images, size), labels), groups=groups)


def _read_matrix(path: Path, expected: tuple[int, ...] | None) -> np.ndarray:
    """A little-endian header (type, rank, at least three sizes), then the values; not MATLAB's.

    Without an expected shape, it must be a vector.
    """
    content = unpacked_bytes(path)
    magic, rank = np.frombuffer(content, "<i4", count=2).tolist()
    if magic not in _TYPES or rank != len(expected or [None]):
        raise ValueError("its header is not that of this smallNORB file")
    shape = tuple(np.frombuffer(content, "<i4", count=rank, offset=8).tolist())
    if expected and shape != expected:
        raise ValueError(f"its shape is {shape}, where the labels call for {expected}")
    return np.frombuffer(content, _TYPES[magic], offset=8 + 4 * max(3, rank)).reshape(shape)


def _check_range(values: np.ndarray, highest: np.ndarray | int) -> None:
    if not len(values) or (values < 0).any() or (values > highest).any():
        raise ValueError("its values are not smallNORB's")


def _reduced(images: np.ndarray, size: int) -> np.ndarray:
    """The rounded mean of each block of pixels, in integers so that every machine agrees."""
    block = _FULL_SIZE // size
    total = np.full((*images.shape[:2], size, size), block**2 // 2, np.uint16)
    for row, column in itertools.product(range(block), repeat=2):
        total += images[..., row::block, column::block]
    total //= block**2
    return total.astype(np.uint8)
