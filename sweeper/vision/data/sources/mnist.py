"""MNIST, the sample of it that ships here, and Fashion-MNIST, which has the same format."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch

from sweeper.vision.data.downloads import File, Published, reading, unpacked_bytes
from sweeper.vision.data.objects import Objects, Splits
from sweeper.vision.data.sources.source import DIGITS, Source, Traits

SAMPLE_PATH = Path(__file__).with_name("mnist_sample.npz")


def _idx_files(*md5s: str) -> dict[str, File]:
    stems = ("train-images-idx3", "train-labels-idx1", "t10k-images-idx3", "t10k-labels-idx1")
    files = {}
    for stem, md5 in zip(stems, md5s, strict=True):
        key, _, kind = stem.rpartition("-")
        dashed, dotted = f"{stem}-ubyte", f"{key}.{kind}-ubyte"
        others = (dashed, dotted, f"{dotted}.gz", f"{dashed}/{dashed}", f"{dashed}/{dotted}")
        files[key] = File(f"{dashed}.gz", md5, others)
    return files


class Mnist(Source):
    published: ClassVar[Published | None] = Published(
        "mnist",
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        _idx_files(
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ),
        other_folders=("MNIST/raw", "MNIST", "mnist/MNIST/raw", "mnist/raw", "raw"),
    )
    unpacked_md5: ClassVar[Mapping[str, str]] = {
        "train-images": "6bbc9ace898e44ae57da46a324031adb",
        "train-labels": "a25bea736e30d166cdddb491f175f624",
        "t10k-images": "2646ac647ad5339dbf082846283269ea",
        "t10k-labels": "27ae3e4e09519cfbb04c329615203637",
    }
    class_names: ClassVar[tuple[str, ...]] = DIGITS
    default_shift: ClassVar[int] = 6
    has_mnist_digits: ClassVar[bool] = True

    def known_traits(self) -> Traits:
        return Traits(size=28, class_names=self.class_names)

    def default_score(self) -> tuple[str, ...]:
        return ("affnist", "multimnist")

    def read(self, folder: Path) -> Splits:
        training, test = (self._read_pair(prefix, folder) for prefix in ("train", "t10k"))
        train, val = training.hold_out_last(len(training) // 6)
        digest = "".join(self.unpacked_md5.values())
        return Splits(train, val, test, self.class_names, digest, lack_copies=self.has_mnist_digits)

    def _read_pair(self, prefix: str, folder: Path) -> Objects:
        images = self._read_idx(f"{prefix}-images", folder)
        return Objects.from_arrays(images[:, None], self._read_idx(f"{prefix}-labels", folder))

    def _read_idx(self, key: str, folder: Path) -> np.ndarray:
        assert self.published
        path = self.published.get(key, folder)
        with reading(path):
            content = unpacked_bytes(path)
            if hashlib.md5(content, usedforsecurity=False).hexdigest() != self.unpacked_md5[key]:
                raise ValueError(f"it is damaged, or not {self.published.name}'s (wrong checksum)")
        shape = np.frombuffer(content, ">i4", count=content[3], offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)


class MnistSample(Mnist):
    published: ClassVar[Published | None] = None

    def read(self, folder: Path) -> Splits:
        with reading(SAMPLE_PATH, "Install Sweeper again."), np.load(SAMPLE_PATH) as arrays:
            train, val, test = (
                replace(
                    Objects.from_arrays(
                        arrays[f"{split}_images"][:, None], arrays[f"{split}_labels"]
                    ),
                    index=torch.from_numpy(arrays[f"{split}_index"].astype(np.int64)),
                )
                for split in ("train", "val", "test")
            )
        digest = train.digest() + val.digest() + test.digest()
        return Splits(train, val, test, DIGITS, digest, lack_copies=True)


class MnistPairs(Mnist):
    labels_per_image: ClassVar[int] = 2
    default_shift: ClassVar[int] = 4


class MnistSamplePairs(MnistSample):
    labels_per_image: ClassVar[int] = 2
    default_shift: ClassVar[int] = 4


class FashionMnist(Mnist):
    published: ClassVar[Published | None] = Published(
        "fashion-mnist",
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        _idx_files(
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "25c81989df183df01b3e8a0aad5dffbe",
            "bef4ecab320f06d8554ea6380940ec79",
            "bb300cfdad3c16e7a12a480ee83cd310",
        ),
        other_folders=("FashionMNIST/raw", "FashionMNIST", "fashion_mnist", "fashion"),
        has_own_file_names=False,
    )
    unpacked_md5: ClassVar[Mapping[str, str]] = {
        "train-images": "f4a8712d7a061bf5bd6d2ca38dc4d50a",
        "train-labels": "9018921c3c673c538a1fc5bad174d6f9",
        "t10k-images": "8181f5470baa50b63fa0f6fddb340f0a",
        "t10k-labels": "15d484375f8d13e6eb1aabb0c3f46965",
    }
    class_names: ClassVar[tuple[str, ...]] = (
        *("t-shirt", "trouser", "pullover", "dress", "coat"),
        *("sandal", "shirt", "sneaker", "bag", "ankle-boot"),
    )
    has_mnist_digits: ClassVar[bool] = False
