"""The published affNIST test images: each MNIST test digit under 32 transforms."""

import io
import re
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch

from sweeper.vision.data.downloads import File, Published, reading
from sweeper.vision.data.geometry import centre
from sweeper.vision.data.objects import Objects
from sweeper.vision.data.scored_set import ScoredSet
from sweeper.vision.data.shifts.shift import Scene, Shift

_SIZE = 40
_BATCHES = 32
_WAY_OUT = "Replace it with the published file."
_FILES = Published(
    "affnist",
    "https://www.cs.toronto.edu/~tijmen/affNIST/32x/transformed/",
    {
        "test": File(
            "test_batches.zip", other_names=("test_batches/1.mat", "test.mat", "test.mat.zip")
        )
    },
    other_folders=("affNIST", "affnist-official"),
)


class AffnistOfficial(Shift):
    published: ClassVar[Published | None] = _FILES
    needs_mnist_digits: ClassVar[bool] = True

    def splits(self) -> tuple[str, ...]:
        return ("test",)

    def smallest_canvas(self, size: int) -> int:
        return _SIZE

    def build(self, scene: Scene) -> ScoredSet:
        objects = _read(_FILES.get("test", scene.folder), scene.cap)
        return ScoredSet.of(objects, centre(objects.images, scene.canvas), objects.digest())


def _read(path: Path, cap: int | None) -> Objects:
    """The first `cap` images; batches past those are not opened."""
    parts: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
    count = 0
    with reading(path, _WAY_OUT):
        for where, content in _mat_files(path):
            with reading(where, _WAY_OUT):
                parts.append(_parse(content(), count))
            count += len(parts[-1][1])
            if cap and count >= cap:
                break
    images, labels, originals = (
        np.concatenate(arrays)[:cap] for arrays in zip(*parts, strict=True)
    )
    return replace(Objects.from_arrays(images, labels), index=torch.from_numpy(originals))


def _mat_files(path: Path) -> Iterator[tuple[Path, Callable[[], bytes]]]:
    """Each .mat file in order, with the means to read it."""
    batches = [f"{number}.mat" for number in range(1, _BATCHES + 1)]
    if path.suffix != ".zip":
        paths = [path.with_name(name) for name in batches] if path.name in batches else [path]
        yield from ((path, path.read_bytes) for path in paths)
        return
    with zipfile.ZipFile(path) as archive:
        members = {re.sub(".*/", "", member): member for member in archive.namelist()}
        for name in ["test.mat"] if path.name == "test.mat.zip" else batches:
            if name not in members:
                raise ValueError(f"it lacks {name}")
            yield path / name, partial(archive.read, members[name])


def _parse(content: bytes, first: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Images, labels, and the digit that each came from; failing that, its place in the set."""
    from scipy.io import matlab  # slow to import

    try:
        record = matlab.loadmat(io.BytesIO(content), simplify_cells=True)["affNISTdata"]
        pixels, labels = record["image"], np.ravel(record["label_int"])
    except (matlab.MatReadError, LookupError, TypeError, NotImplementedError):
        raise ValueError("it is no MATLAB file of affNISTdata with image and label_int") from None
    if pixels.dtype != np.uint8 or pixels.shape != (_SIZE**2, len(labels)):
        raise ValueError(f"it has {pixels.dtype} images {pixels.shape} for {len(labels)} labels")
    if not np.isin(labels, range(10)).all():
        raise ValueError("its labels are not all digits")
    originals = np.ravel(record.get("original_id", first + np.arange(len(labels))))
    return pixels.T.reshape(-1, 1, _SIZE, _SIZE), labels, originals.astype(np.int64)
