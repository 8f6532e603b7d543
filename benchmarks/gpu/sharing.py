"""Whole trials in several processes that share a card, as `resources.gpu: 0.25` runs them."""

import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from statistics import median

import torch

from benchmarks import epoch
from benchmarks.harness import Settings, Work
from sweeper.runtime.process import defer_full_collections
from sweeper.vision.training.process import free_memory

_DEMO_EPOCHS = 3
_TINY = epoch.DATA | {"train_size": 2 * epoch.BATCH, "score_size": 8}


@contextmanager
def processes(count: int) -> Iterator[list[ProcessPoolExecutor]]:
    spawn = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        yield [stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in range(count)]


def shared(workers: list[ProcessPoolExecutor], family: str, device: str, rounds: int) -> dict:
    def trials_an_hour(busy: list[ProcessPoolExecutor], capture: bool) -> float:
        start = time.perf_counter()
        for trial in [worker.submit(_run_a_trial, family, device, capture) for worker in busy]:
            trial.result()
        return 3600 * len(busy) / (time.perf_counter() - start)

    ways = (workers, True), (workers[:1], True), (workers[:1], False)
    # The first turn imports the libraries and loads the data.
    _, *turns = ([trials_an_hour(*way) for way in ways] for _ in range(1 + rounds))
    together, alone, eager = (median(rates) for rates in zip(*turns, strict=True))
    return {"eager": eager, "alone": alone, "together": together}


def _run_a_trial(family: str, device: str, capture: bool) -> None:
    _trial(family, device, capture)()
    free_memory(torch.device(device))


@cache
def _trial(family: str, device: str, capture: bool) -> Work:
    defer_full_collections()
    digits = _TINY if device == "cpu" else epoch.DATA
    return epoch.sweeper_epoch(family, Settings(device, 1), digits, capture, epochs=_DEMO_EPOCHS)
