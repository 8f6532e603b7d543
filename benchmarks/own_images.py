"""A folder of photographs at 224 pixels: the memory that it takes, and the speed of an epoch.

Run as `python -m benchmarks.own_images [FEW]`. A set of FEW images and one of ten times as many are
each decoded, loaded, trained on and scored in a process of their own. Memory is the peak of what
the system can't reclaim, which leaves out the pages of mapped files. It needs Linux.
"""

import multiprocessing
import os
import re
import sys
import tempfile
import threading
import time
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Subset
from torchvision import datasets, transforms

from sweeper.runtime.process import allowed_cores
from sweeper.vision import data
from sweeper.vision.data.loading import image_digests

FEW, SIDE, BATCH, ROUNDS = 600, 224, 64, 2
MOST_MEMORY, LEAST_SPEED = 1.3, 2


def write(count: int, folder: Path) -> Path:
    """Smooth JPEGs that need no resizing, which is the best case for `ImageFolder`."""
    noise = np.random.RandomState(0)
    for row in range(count):
        (folder / str(row % 10)).mkdir(parents=True, exist_ok=True)
        coarse = Image.fromarray(noise.randint(256, size=(14, 14, 3), dtype=np.uint8))
        coarse.resize((SIDE, SIDE)).save(folder / str(row % 10) / f"{row}.jpg", quality=90)
    return folder


def load(folder: Path) -> data.Data:
    return data.load(data.DataOptions.parse({"train": {"path": str(folder), "size": SIDE}}))


def unreclaimable() -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * sum(map(int, re.findall(r"(?:RssAnon|RssShmem|VmSwap):\s+(\d+)", status)))


def peak_memory(folder: Path) -> int:
    peak, done = unreclaimable(), threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.002):
            peak = max(peak, unreclaimable())

    threading.Thread(target=watch, daemon=True).start()
    loaded = load(folder)
    image_digests(loaded)
    seconds(loaded.train.batches(BATCH, seed=0))
    for scored in loaded.scored.values():
        seconds(scored.batches(BATCH))
    done.set()
    return peak


def seconds(batches: Iterable[object]) -> float:
    began = time.perf_counter()
    for _ in batches:
        pass
    return time.perf_counter() - began


def speed_up(folder: Path) -> float:
    """Over the faster of a DataLoader without workers, and one with a worker on each core."""
    torch.set_num_threads(cores := allowed_cores())
    train = load(folder).train
    pictures = Subset(datasets.ImageFolder(folder, transforms.ToTensor()), range(len(train)))
    loaders = [
        DataLoader(pictures, BATCH, True, num_workers=workers, persistent_workers=workers > 0)
        for workers in (0, cores)
    ]
    theirs = min(seconds(loader) for _ in range(ROUNDS) for loader in loaders)
    ours = min(seconds(train.batches(BATCH, seed)) for seed in range(ROUNDS))
    print(f"{len(train):,} images on {cores} cores: {ours:.2f} s, and ImageFolder {theirs:.2f} s")
    return theirs / ours


if __name__ == "__main__":
    few = int(sys.argv[1]) if sys.argv[1:] else FEW
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SWEEPER_DATA"] = scratch
        folders = [write(count, Path(scratch, str(count))) for count in (few, 10 * few)]
        spawn = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as process:
            small, large = process.map(peak_memory, folders)
        print(f"{few:,} images: {small / 2**20:,.0f} MiB; ten times: {large / 2**20:,.0f} MiB")
        print(f"Memory: {large / small:.2f}× (target: at most {MOST_MEMORY})")
        print(f"An epoch: {speed_up(folders[1]):.1f}× as fast (target: at least {LEAST_SPEED})")
