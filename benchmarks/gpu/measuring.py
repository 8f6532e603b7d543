"""One timed stage, which saves its results after every row."""

import argparse
import gc
import json
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import torch

from benchmarks.gpu.rows import Row, TrialSteps, rows
from benchmarks.gpu.sharing import processes, shared
from benchmarks.harness import Settings, Work, hardware
from sweeper.vision.task import Task
from sweeper.vision.training.capture.cuda_graph import GRAPHS
from sweeper.vision.training.capture.replaying import CALLS_TO_SETTLE
from tests.capture.stand_in import RecordedGraph

Measurements = Iterator[tuple[str, Callable[[], object]]]


@dataclass(frozen=True)
class Bench:
    device: torch.device
    rounds: int
    round_seconds: float
    trials_at_once: int
    small_models: tuple[str, ...]

    @property
    def is_tiny(self) -> bool:
        return self.device.type == "cpu"

    def seconds(self, work: Work, calls: int) -> float:
        wait = torch.get_device_module(self.device).synchronize
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            work()
        wait()
        return time.perf_counter() - start


class Contender:
    def __init__(self, make: Callable[[], Work], row: Row, bench: Bench, is_usual: bool) -> None:
        self._bench, self._is_usual, self._rounds = bench, is_usual, []
        torch.manual_seed(0)
        gc.collect()
        torch.cuda.empty_cache()
        if not bench.is_tiny:
            torch.cuda.reset_peak_memory_stats()
        reserved = torch.cuda.memory_reserved()
        self._work = make()
        self._first_seconds = self._seconds(row.first_calls)
        # Reserved, not allocated: a graph keeps its memory to itself between replays.
        self._bytes = torch.cuda.max_memory_reserved() - reserved
        self._calls = max(1, min(2000, int(bench.round_seconds / self._seconds(1))))

    def take_turn(self) -> None:
        self._rounds.append(self._seconds(self._calls) / self._calls)

    def result(self) -> dict:
        path = "" if self._is_usual else self._work()
        return {
            "rounds": self._rounds,
            "first": self._first_seconds,
            "bytes": self._bytes,
            "path": path,
        }

    def _seconds(self, calls: int) -> float:
        # These belong to the process, and a baseline has torch's defaults.
        torch.backends.cudnn.allow_tf32 = self._is_usual
        torch.backends.cudnn.deterministic = not self._is_usual
        return self._bench.seconds(self._work, calls)


def _race(row: Row, bench: Bench, makers: dict[str, Callable[[], Work]]) -> dict:
    contenders = {k: Contender(make, row, bench, k == "usual") for k, make in makers.items()}
    for _ in range(bench.rounds):
        for contender in contenders.values():
            contender.take_turn()
    results = {name: contender.result() for name, contender in contenders.items()}
    return results | {"first_calls": row.first_calls, "calls_in_a_trial": row.calls_in_a_trial}


def machine(bench: Bench) -> Measurements:
    yield "name", partial(hardware, Settings(bench.device.type, torch.get_num_threads()))


def eager(bench: Bench) -> Measurements:
    for name, row in rows(bench.is_tiny).items():
        makers = {
            "usual": partial(row.usual, bench.device, lambda function: function),
            "off": partial(row.sweeper, bench.device, False),
            "on": partial(row.sweeper, bench.device, True),
        }
        yield name, partial(_race, row, bench, makers)


def compiled(bench: Bench) -> Measurements:
    how = {"backend": "eager"} if bench.is_tiny else {"mode": "reduce-overhead"}
    for name, row in rows(bench.is_tiny).items():
        torch.compiler.reset()
        makers = {
            "on": partial(row.sweeper, bench.device, True),
            "usual": partial(row.usual, bench.device, partial(torch.compile, **how)),
        }
        yield name, partial(_race, row, bench, makers)


def sharing(bench: Bench) -> Measurements:
    with processes(bench.trials_at_once) as workers:
        for name in bench.small_models:
            measure = partial(shared, workers, name, bench.device.type, bench.rounds)
            yield f"{len(workers)} trials of a tuned `{name}`", measure


def streams(bench: Bench) -> Measurements:
    """An experiment: Sweeper itself gives each trial a process."""
    count = bench.trials_at_once
    for name in bench.small_models:
        yield f"{count} trials of `{name}`", partial(_side_by_side, name, count, bench)


def _side_by_side(name: str, count: int, bench: Bench) -> dict:
    module = torch.get_device_module(bench.device)
    lanes = [module.Stream() for _ in range(count)]
    batch_size, steps = (2, 2) if bench.is_tiny else (64, 100)

    def step(trial: TrialSteps, lane: object) -> str:
        with module.stream(lane):
            return trial()

    def started(seed: int) -> tuple[TrialSteps, object]:
        """Captured on the stream that it will be replayed on."""
        torch.manual_seed(seed)
        with module.stream(lanes[seed]):
            trial = TrialSteps(name, Task(), batch_size, bench.device, capture=True)
            paths = [trial() for _ in range(CALLS_TO_SETTLE + 1)]
        assert paths[-1] == "graph", paths[-1]
        return trial, lanes[seed]

    alone, packed = ([started(seed) for seed in range(count)] for _ in range(2))
    ratios = [
        sum(bench.seconds(partial(step, *each), steps) for each in alone)
        / bench.seconds(lambda: [step(*each) for each in packed], steps)
        for _ in range(bench.rounds)
    ]
    is_same = all(
        torch.equal(ours, theirs)
        for (first, _), (second, _) in zip(alone, packed, strict=True)
        for ours, theirs in zip(
            first.learner.model.parameters(), second.learner.model.parameters(), strict=True
        )
    )
    return {"ratio": median(ratios), "is_same": is_same}


def main() -> int:
    stages = {stage.__name__: stage for stage in (machine, eager, compiled, sharing, streams)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=stages)
    parser.add_argument("file", type=Path)
    parser.add_argument("--rehearse", action="store_true")
    arguments = parser.parse_args()
    if arguments.rehearse:
        GRAPHS["cpu"] = RecordedGraph
        bench = Bench(torch.device("cpu"), 1, 0, trials_at_once=2, small_models=("cnn",))
    elif torch.cuda.is_available():
        bench = Bench(
            torch.device("cuda"), 3, 0.25, trials_at_once=4, small_models=("cnn", "capsnet")
        )
    else:
        sys.exit("Torch finds no CUDA device. To try the command on the CPU, add --rehearse.")
    torch.set_num_threads(1 if bench.is_tiny else Settings.threads)
    results, has_failed = {}, False
    for name, measure in stages[arguments.stage](bench):
        try:
            results[name] = measure()
        except Exception as error:
            traceback.print_exc()
            results[name], has_failed = {"error": type(error).__name__}, True
        # The process may be stopped at any moment.
        draft = arguments.file.with_suffix(".draft")
        draft.write_text(json.dumps(results), encoding="utf-8")
        draft.replace(arguments.file)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
