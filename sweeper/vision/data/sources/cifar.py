"""CIFAR-10, from its binary release. The Python release is pickled, so it is never read."""

import tarfile
from pathlib import Path, PurePosixPath
from typing import ClassVar

import numpy as np
from pydantic import Field

from sweeper.vision.data.downloads import File, Published, reading
from sweeper.vision.data.objects import Objects, Splits
from sweeper.vision.data.sources.source import Source, Traits

_SIZE = 32
_RECORD_BYTES = 1 + 3 * _SIZE**2
_TRAINING_BATCHES = tuple(f"data_batch_{number}.bin" for number in range(1, 6))
_TEST_BATCH = "test_batch.bin"
_CLASSES = (
    *("airplane", "automobile", "bird", "cat", "deer"),
    *("dog", "frog", "horse", "ship", "truck"),
)
_FILES = Published(
    "cifar10",
    "https://www.cs.toronto.edu/~kriz/",
    {
        "binary": File(
            "cifar-10-binary.tar.gz",
            "c32a1d4ab5d03f1284b67883e8d87530",
            ("cifar-10-binary.tar", f"cifar-10-batches-bin/{_TEST_BATCH}", _TEST_BATCH),
        )
    },
    other_folders=("cifar-10", "CIFAR10"),
)


class Cifar10(Source):
    crop: int = Field(_SIZE, ge=8, le=_SIZE)

    published: ClassVar[Published | None] = _FILES

    def known_traits(self) -> Traits:
        return Traits(self.crop, channels=3, class_names=_CLASSES, blank_background=False)

    def default_canvas(self) -> int:
        return self.crop

    def read(self, folder: Path) -> Splits:
        batches = _read_batches(_FILES.get("binary", folder))
        training = _objects(np.concatenate([batches[name] for name in _TRAINING_BATCHES]))
        test = _objects(batches[_TEST_BATCH])
        train, val = training.hold_out_last(len(training) // 10)
        return Splits(train, val, test, _CLASSES, training.digest() + test.digest())


def _read_batches(path: Path) -> dict[str, np.ndarray]:
    names = (*_TRAINING_BATCHES, _TEST_BATCH)
    with reading(path):
        if path.name == _TEST_BATCH:
            contents = {name: path.with_name(name).read_bytes() for name in names}
        else:
            contents = _archive_contents(path)
        for name in names:
            if name not in contents:
                raise ValueError(f"it lacks {name}")
        batches = {name: _records(name, contents[name]) for name in names}
        if len({len(records) for records in batches.values()}) > 1:
            raise ValueError("the six batches differ in length, so one is cut short")
    return batches


def _archive_contents(path: Path) -> dict[str, bytes]:
    with tarfile.open(path) as archive:
        files = ((member.name, archive.extractfile(member)) for member in archive)
        contents = {PurePosixPath(name).name: file.read() for name, file in files if file}
        # gzip checks its CRC only at the end of the stream, past where tar stops reading.
        archive.fileobj.read()  # type: ignore[call-arg]
    return contents


def _records(name: str, content: bytes) -> np.ndarray:
    """A row for each image: its label, then its red, green and blue planes."""
    if not content or len(content) % _RECORD_BYTES:
        raise ValueError(f"{name} is not whole records of {_RECORD_BYTES} bytes")
    records = np.frombuffer(content, np.uint8).reshape(-1, _RECORD_BYTES)
    if records[:, 0].max() >= len(_CLASSES):
        raise ValueError(f"{name} has labels that are not CIFAR-10's")
    return records


def _objects(records: np.ndarray) -> Objects:
    return Objects.from_arrays(records[:, 1:].reshape(-1, 3, _SIZE, _SIZE), records[:, 0])
