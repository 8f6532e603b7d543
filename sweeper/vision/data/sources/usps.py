"""USPS: digits scanned from envelopes (Hull, 1994), in LIBSVM's text files or in one .npz."""

import bz2
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from sweeper.vision.data.downloads import File, Published, reading
from sweeper.vision.data.geometry import centre
from sweeper.vision.data.objects import Objects, Splits
from sweeper.vision.data.own.pixels import resized
from sweeper.vision.data.sources.source import DIGITS, Source, Traits

_SIZE, _MNIST_INK, _MNIST_SIZE = 16, 20, 28
_FILES = Published(
    "usps",
    "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/multiclass/",
    {
        "train": File("usps.bz2", "ec16c51db3855ca6c91edd34d0e9b197", ("usps", "usps.npz")),
        "test": File("usps.t.bz2", "8ea070ee2aca1ac39742fdd1ef5ed118", ("usps.t", "usps.npz")),
    },
    other_folders=("USPS",),
)


class Usps(Source):
    like_mnist: bool = True
    """Enlarge the digits to MNIST's 20 pixels in a box of 28. As published they fill 16."""

    published: ClassVar[Published | None] = _FILES
    default_shift: ClassVar[int] = 6

    def known_traits(self) -> Traits:
        return Traits(_MNIST_SIZE if self.like_mnist else _SIZE)

    def read(self, folder: Path) -> Splits:
        training, test = (_read(split, _FILES.get(split, folder)) for split in _FILES.files)
        digest = training.digest() + test.digest()
        if self.like_mnist:
            training, test = (
                replace(each, images=centre(resized(each.images[:], _MNIST_INK), _MNIST_SIZE))
                for each in (training, test)
            )
        return Splits(*training.hold_out_last(len(training) // 6), test, DIGITS, digest)


def _read(split: str, path: Path) -> Objects:
    with reading(path):
        images, labels = _from_arrays(split, path) if path.suffix == ".npz" else _from_text(path)
        if images.dtype != np.uint8 or images.shape != (len(labels), _SIZE, _SIZE):
            raise ValueError(f"it has {images.dtype} images of shape {images.shape}")
        if labels.ndim != 1 or set(labels.tolist()) != set(range(10)):
            raise ValueError("its labels are not the ten digits")
    return Objects.from_arrays(images[:, None], labels)


def _from_arrays(split: str, path: Path) -> tuple[np.ndarray, np.ndarray]:
    with np.load(path) as arrays:
        names = f"{split}_images", f"{split}_labels"
        if not set(names) <= set(arrays):
            raise ValueError(f"it needs arrays called {' and '.join(names)}")
        return arrays[names[0]], arrays[names[1]]


def _from_text(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """A line is the digit plus one, and then `position:value` for each pixel, from -1 to 1."""
    content = path.read_bytes()
    text = bz2.decompress(content) if content.startswith(b"BZh") else content
    lines = [line.replace(b":", b" ").split() for line in text.splitlines() if line.strip()]
    if {len(line) for line in lines} != {1 + 2 * _SIZE**2}:
        raise ValueError(f"its lines are not each a label and {_SIZE**2} pixels")
    values = np.array([line[::2] for line in lines], np.float32)
    # Truncated, as torchvision does, so that figures compare with those made through it.
    images = ((values[:, 1:] + 1) / 2 * 255).astype(np.uint8)
    return images.reshape(-1, _SIZE, _SIZE), values[:, 0] - 1
