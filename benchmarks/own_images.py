"""The peak memory of reading a user's images, as a multiple of their pixels.

Run as `python -m benchmarks.own_images`. Each form is read in a process of its own, after a few
images of the same form, so that imports don't count.
"""

import multiprocessing
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from sweeper.vision import data

FEW, MANY, SIDE = 20, 2000, 224
PICTURE = np.random.RandomState(0).randint(256, size=(SIDE, SIDE, 3), dtype=np.uint8)


class Tensors:
    def __init__(self, count: int) -> None:
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, row: int) -> tuple[np.ndarray, int]:
        return PICTURE / np.float32(255), row % 2


def write(form: str, count: int, folder: Path) -> dict[str, Any]:
    """The entry for `data.train`."""
    if form == "Dataset":
        return {"set": "benchmarks.own_images:Tensors", "count": count}
    path = folder / f"{form} {count}"
    if form == "folder":
        for row in range(count):
            (path / str(row % 2)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(PICTURE).save(path / str(row % 2) / f"{row}.jpg")
        return {"path": str(path)}
    picture = PICTURE if form == "npz of bytes" else PICTURE / np.float32(255)
    np.savez(path, x=np.broadcast_to(picture, (count, *picture.shape)), y=np.arange(count) % 2)
    return {"path": f"{path}.npz"}


def peak_after(entry: dict[str, Any]) -> int:
    data.load(data.DataOptions.parse({"train": entry, "canvas": SIDE}))
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


if __name__ == "__main__":
    for form in ("folder", "npz of bytes", "npz of floats", "Dataset"):
        spawn = multiprocessing.get_context("spawn")
        with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1, spawn) as reader:
            few, many = reader.map(peak_after, [write(form, n, Path(scratch)) for n in (FEW, MANY)])
        print(f"{form}: {(many - few) / ((MANY - FEW) * PICTURE.size):.2f}× the pixels")
