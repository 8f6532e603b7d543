"""MNIST-C: the test digits under 15 corruptions, from the files that Mu and Gilmer published."""

import io
import math
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Literal, get_args

import numpy as np
import torch

from sweeper.errors import InputError
from sweeper.vision.data.downloads import File, Published, reading
from sweeper.vision.data.objects import Objects
from sweeper.vision.data.scored_set import ScoredSet
from sweeper.vision.data.shifts.shift import Scene, Shift

Corruption = Literal[
    "shot_noise",
    "impulse_noise",
    "glass_blur",
    "motion_blur",
    "shear",
    "scale",
    "rotate",
    "brightness",
    "translate",
    "stripe",
    "fog",
    "spatter",
    "dotted_line",
    "zigzag",
    "canny_edges",
]
CORRUPTIONS: tuple[str, ...] = get_args(Corruption)
_WAY_OUT = "Replace it from the published mnist_c.zip."
_FILES = Published(
    "mnist-c",
    "https://zenodo.org/record/3239543/files/",
    {
        "archive": File(
            "mnist_c.zip",
            "4b34b33045869ee6d424616cd3a65da3",
            ("mnist_c/identity/test_images.npy", "identity/test_images.npy"),
        )
    },
)


class MnistC(Shift):
    corruption: Literal["all", "identity", Corruption] = "all"
    """`all` is the benchmark's mean over the 15; `identity` is the digits unchanged."""

    published: ClassVar[Published | None] = _FILES
    needs_mnist_digits: ClassVar[bool] = True

    def splits(self) -> tuple[str, ...]:
        return ("test",)

    def build(self, scene: Scene) -> ScoredSet:
        path = _FILES.get("archive", scene.folder)
        names = CORRUPTIONS if self.corruption == "all" else (self.corruption,)
        digits_each = scene.cap and math.ceil(scene.cap / len(names))
        parts = [_read(path, name, digits_each) for name in names]
        if len({len(part) for part in parts}) > 1:
            raise InputError(f"MNIST-C's corruptions in {path} differ in length. {_WAY_OUT}")
        # Digit by digit, so that a cap leaves the corruptions in balance.
        objects = Objects(
            torch.stack([part.images for part in parts], dim=1).flatten(0, 1),
            torch.stack([part.labels for part in parts], dim=1).flatten(),
            torch.stack([part.index for part in parts], dim=1).flatten(),
        )
        rows = torch.arange(len(objects))[: scene.cap]
        objects = objects.take(rows)
        if len(names) > 1:
            objects = replace(objects, groups={"corruption": rows % len(names)})
        return ScoredSet.of(objects, scene.placed(objects), objects.digest())


def _read(path: Path, corruption: str, count: int | None) -> Objects:
    images, labels = (
        _array(path, f"{corruption}/test_{part}.npy") for part in ("images", "labels")
    )
    with reading(path if path.suffix == ".zip" else path.parents[1], _WAY_OUT):
        if labels.ndim != 1 or not np.isin(labels, range(10)).all():
            raise ValueError(f"the labels of {corruption} are not all digits")
        if images.dtype != np.uint8 or images.shape != (len(labels), 28, 28, 1):
            raise ValueError(f"{corruption} has {images.dtype} images of shape {images.shape}")
    return Objects.from_arrays(images.transpose(0, 3, 1, 2), labels).sample(count)


def _array(path: Path, member: str) -> np.ndarray:
    """From the archive, or from the unpacked folder that `path` is a file of."""
    if path.suffix != ".zip":
        with reading(path.parents[1] / member, _WAY_OUT):
            return np.load(path.parents[1] / member)
    with reading(path), zipfile.ZipFile(path) as archive:
        return np.load(io.BytesIO(zipfile.Path(archive, f"mnist_c/{member}").read_bytes()))
