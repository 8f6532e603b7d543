"""Scored sets that are read from published files."""

import io
import math
import re
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import ClassVar, Literal, get_args

import numpy as np
import torch

from sweeper.errors import InputError
from sweeper.vision.data.downloads import File, Published, reading
from sweeper.vision.data.geometry import centre
from sweeper.vision.data.objects import Objects
from sweeper.vision.data.own.classes import find_classes
from sweeper.vision.data.own.contents import Size, unequal_objects
from sweeper.vision.data.own.pixels import resized, with_channels
from sweeper.vision.data.shifts.shift import Scene, ScoredSet, Shift
from sweeper.vision.data.sources import cifar, mnist, smallnorb, usps
from sweeper.vision.data.sources.source import Source, Traits

_AFFNIST_SIZE = 40
_AFFNIST_BATCHES = 32
_REPLACE_AFFNIST = "Replace it with the published file."
_AFFNIST_FILES = Published(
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
    """Each MNIST test digit under 32 transforms."""

    published: ClassVar[Published | None] = _AFFNIST_FILES
    needs_mnist_digits: ClassVar[bool] = True

    def splits(self) -> tuple[str, ...]:
        return ("test",)

    def smallest_canvas(self, size: int) -> int:
        return _AFFNIST_SIZE

    def build(self, scene: Scene) -> ScoredSet:
        objects = _read_affnist(_AFFNIST_FILES.get("test", scene.folder), scene.cap)
        return ScoredSet.of(objects, centre(objects.images[:], scene.canvas), objects.digest())


def _read_affnist(path: Path, cap: int | None) -> Objects:
    """The first `cap` images; batches past those are not opened."""
    batches: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
    count = 0
    with reading(path, _REPLACE_AFFNIST):
        for where, content in _mat_files(path):
            with reading(where, _REPLACE_AFFNIST):
                batches.append(_parse_mat(content(), count))
            count += len(batches[-1][1])
            if cap and count >= cap:
                break
    images, labels, originals = (
        np.concatenate(arrays)[:cap] for arrays in zip(*batches, strict=True)
    )
    return replace(Objects.from_arrays(images, labels), index=torch.from_numpy(originals))


def _mat_files(path: Path) -> Iterator[tuple[Path, Callable[[], bytes]]]:
    """Each .mat file in order, with the means to read it."""
    batches = [f"{number}.mat" for number in range(1, _AFFNIST_BATCHES + 1)]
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


def _parse_mat(content: bytes, first: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Images, labels, and the digit that each came from; failing that, its place in the set."""
    from scipy.io import matlab  # slow to import

    try:
        record = matlab.loadmat(io.BytesIO(content), simplify_cells=True)["affNISTdata"]
        pixels, labels = record["image"], np.ravel(record["label_int"])
    except (matlab.MatReadError, LookupError, TypeError, NotImplementedError):
        raise ValueError("it is no MATLAB file of affNISTdata with image and label_int") from None
    if pixels.dtype != np.uint8 or pixels.shape != (_AFFNIST_SIZE**2, len(labels)):
        raise ValueError(f"it has {pixels.dtype} images {pixels.shape} for {len(labels)} labels")
    if not np.isin(labels, range(10)).all():
        raise ValueError("its labels are not all digits")
    originals = np.ravel(record.get("original_id", first + np.arange(len(labels))))
    return pixels.T.reshape(-1, 1, _AFFNIST_SIZE, _AFFNIST_SIZE), labels, originals.astype(np.int64)


MnistCorruption = Literal[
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
MNIST_C_CORRUPTIONS: tuple[str, ...] = get_args(MnistCorruption)
_REPLACE_MNIST_C = "Replace it from the published mnist_c.zip."
_MNIST_C_FILES = Published(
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
    """The test digits under 15 corruptions, from the files that Mu and Gilmer published."""

    corruption: Literal["all", "identity", MnistCorruption] = "all"
    """`all` is the benchmark's mean over the 15; `identity` is the digits unchanged."""

    published: ClassVar[Published | None] = _MNIST_C_FILES
    needs_mnist_digits: ClassVar[bool] = True

    def splits(self) -> tuple[str, ...]:
        return ("test",)

    def build(self, scene: Scene) -> ScoredSet:
        path = _MNIST_C_FILES.get("archive", scene.folder)
        names = MNIST_C_CORRUPTIONS if self.corruption == "all" else (self.corruption,)
        digits_each = scene.cap and math.ceil(scene.cap / len(names))
        sets = [_read_mnist_c(path, name, digits_each) for name in names]
        if len({len(each) for each in sets}) > 1:
            raise InputError(
                f"MNIST-C's corruptions in {path} differ in length. {_REPLACE_MNIST_C}"
            )
        # Digit by digit, so that a cap leaves the corruptions in balance.
        objects = Objects(
            torch.stack([each.images[:] for each in sets], dim=1).flatten(0, 1),
            torch.stack([each.labels for each in sets], dim=1).flatten(),
            torch.stack([each.index for each in sets], dim=1).flatten(),
        )
        rows = torch.arange(len(objects))[: scene.cap]
        objects = objects.take(rows)
        if len(names) > 1:
            objects = replace(objects, groups={"corruption": rows % len(names)})
        return ScoredSet.of(objects, scene.placed(objects), objects.digest())


def _read_mnist_c(path: Path, corruption: str, count: int | None) -> Objects:
    images, labels = (
        _mnist_c_array(path, f"{corruption}/test_{kind}.npy") for kind in ("images", "labels")
    )
    with reading(path if path.suffix == ".zip" else path.parents[1], _REPLACE_MNIST_C):
        if labels.ndim != 1 or not np.isin(labels, range(10)).all():
            raise ValueError(f"the labels of {corruption} are not all digits")
        if images.dtype != np.uint8 or images.shape != (len(labels), 28, 28, 1):
            raise ValueError(f"{corruption} has {images.dtype} images of shape {images.shape}")
    return Objects.from_arrays(images.transpose(0, 3, 1, 2), labels).sample(count)


def _mnist_c_array(path: Path, member: str) -> np.ndarray:
    """From the archive, or from the unpacked folder that `path` is a file of."""
    if path.suffix != ".zip":
        with reading(path.parents[1] / member, _REPLACE_MNIST_C):
            return np.load(path.parents[1] / member)
    with reading(path), zipfile.ZipFile(path) as archive:
        return np.load(io.BytesIO(zipfile.Path(archive, f"mnist_c/{member}").read_bytes()))


_SOURCES: dict[str, type[Source]] = {
    "mnist": mnist.Mnist,
    "mnist-sample": mnist.MnistSample,
    "fashion-mnist": mnist.FashionMnist,
    "cifar10": cifar.Cifar10,
    "smallnorb": smallnorb.SmallNorb,
    "usps": usps.Usps,
}


class OtherSource(Shift):
    """The held-out images of another training set, as a natural shift.

    Classes are matched by name, and the images are placed as the clean ones are.
    """

    size: Size | None = None
    """The side that the images are resized to: by default, that of the training images."""

    @property
    def source(self) -> Source:
        return _SOURCES[self.set](set=self.set)

    def smallest_canvas(self, size: int) -> int:
        return self.size or size

    def objection(self, train: Source, traits: Traits | None) -> str | None:
        own = self.source.known_traits()
        if own is None or traits is None:
            return None
        found = find_classes(own.class_names, traits.class_names)
        if strange := [name for name, position in found.items() if position is None]:
            return (
                f"{self.set} can't score training on {train.set}, because their classes don't "
                f"correspond. It has {', '.join(strange)}, and the training set has "
                f"{', '.join(traits.class_names[:12])}{', ...' * (traits.classes > 12)}."
            )
        if own.channels != traits.channels and {own.channels, traits.channels} != {1, 3}:
            return f"{self.set} has {own.channels} channels, and {train.set} {traits.channels}."
        return None

    def build(self, scene: Scene) -> ScoredSet:
        splits, traits = self.source.read(scene.folder), self.source.known_traits()
        assert traits
        labels = torch.tensor([*find_classes(splits.class_names, scene.class_names).values()])
        whole: Objects = getattr(splits, scene.split)
        relabelled = replace(whole, labels=labels[whole.labels])
        as_trained = resized(whole.images[:], scene.copies.side)
        kept = scene.copies.without(scene.split, self.name, relabelled, as_trained)
        # Sampled by the set's own labels, so that the choice is the same for any training set.
        objects = whole.where(torch.isin(whole.index, kept.index)).sample(scene.cap)
        channels, size = scene.pool.images.shape[1:3]
        images = resized(centre(objects.images[:], traits.size), self.size or size)
        objects = replace(
            objects, images=with_channels(images, channels), labels=labels[objects.labels]
        )
        scored = ScoredSet.of(objects, scene.placed(objects), splits.digest)
        if scene.split != "test":
            return scored
        return replace(
            scored, warnings=(*unequal_objects(self.name, images, scene.objects.images),)
        )


OTHER_SOURCES = dict.fromkeys(_SOURCES, OtherSource)
