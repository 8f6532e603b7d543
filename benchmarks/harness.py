"""Times Sweeper against a baseline: a process each, taking turns, with peak memory beside the time.

A contender is a picklable function of `Settings` that sets up its work and returns a function
that does the work once. Allocator settings belong to a process, so contenders never share one.
"""

import argparse
import multiprocessing
import platform
import resource
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch


@dataclass(frozen=True)
class Settings:
    device: str = "cpu"
    threads: int = 2
    rounds: int = 5
    cpu_time: bool = False


Work = Callable[[], object]
Contender = Callable[[Settings], Work]


@dataclass(frozen=True)
class Measurement:
    seconds: list[float]
    """One figure for each round."""
    peak_bytes: int
    """Resident memory beyond the imports; on a GPU, allocated device memory."""


@dataclass(frozen=True)
class Comparison:
    baseline: Measurement
    product: Measurement

    @property
    def ratios(self) -> list[float]:
        """The speed-up in each round."""
        pairs = zip(self.baseline.seconds, self.product.seconds, strict=True)
        return [baseline / product for baseline, product in pairs]


def compare(baseline: Contender, product: Contender, settings: Settings) -> Comparison:
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as first, ProcessPoolExecutor(1, spawn) as second:
        workers = (first, second)
        for started in [
            first.submit(_start, baseline, settings),
            second.submit(_start, product, settings),
        ]:
            started.result()
        rounds = [[each.submit(_time).result() for each in workers] for _ in range(settings.rounds)]
        peaks = [each.submit(_peak_bytes).result() for each in workers]
    baseline_seconds, product_seconds = map(list, zip(*rounds, strict=True))
    return Comparison(
        Measurement(baseline_seconds, peaks[0]), Measurement(product_seconds, peaks[1])
    )


def main(description: str | None, rows: Mapping[str, tuple[Contender, Contender]]) -> None:
    """A benchmark's command line: compares each row's baseline and product, and prints a table."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", default=Settings.device)
    parser.add_argument("--threads", type=int, default=Settings.threads)
    parser.add_argument("--rounds", type=int, default=Settings.rounds)
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    parser.add_argument("--only", nargs="+", choices=list(rows), default=list(rows), metavar="ROW")
    arguments = vars(parser.parse_args())
    names = arguments.pop("only")
    settings = Settings(**arguments)
    print(f"{hardware(settings)}; medians of {settings.rounds} rounds\n")
    print("| Work | Baseline | Sweeper | Speed-up (range) | Peak memory: baseline, Sweeper |")
    print("| --- | --- | --- | --- | --- |")
    for name in names:
        print(table_row(name, compare(*rows[name], settings)), flush=True)


def table_row(name: str, comparison: Comparison) -> str:
    both, ratios = (comparison.baseline, comparison.product), comparison.ratios
    times = " | ".join(f"{1000 * statistics.median(each.seconds):,.1f} ms" for each in both)
    speed_up = f"{statistics.median(ratios):.1f}× ({min(ratios):.1f} to {max(ratios):.1f})"
    memory = ", ".join(f"{each.peak_bytes / 2**20:,.0f} MiB" for each in both)
    return f"| {name} | {times} | {speed_up} | {memory} |"


def hardware(settings: Settings) -> str:
    if settings.device != "cpu":
        return f"{torch.cuda.get_device_name(settings.device)}, torch {torch.__version__}"
    name = platform.processor()
    if sys.platform == "linux":
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        name = next((line.split(": ")[1] for line in lines if "model name" in line), name)
    return f"{name}, {settings.threads} thread(s), torch {torch.__version__}"


@dataclass
class _Running:
    work: Work
    settings: Settings
    bytes_at_start: int


_SHORTEST_ROUND_SECONDS = 0.5
_running: _Running  # a worker's one contender


def _start(contender: Contender, settings: Settings) -> None:
    global _running
    torch.set_num_threads(settings.threads)
    torch.manual_seed(0)
    # The first optimiser imports much of torch, which is no part of the work's memory.
    torch.optim.SGD([torch.zeros(1)]).step()
    bytes_at_start = psutil.Process().memory_info().rss
    _running = _Running(contender(settings), settings, bytes_at_start)
    _time()


def _time() -> float:
    """Seconds for one run of the work, which is repeated if it is short."""
    clock = time.process_time if _running.settings.cpu_time else time.perf_counter
    start, runs = clock(), 0
    while not runs or clock() - start < _SHORTEST_ROUND_SECONDS:
        _running.work()
        runs += 1
    if _running.settings.device != "cpu":
        torch.cuda.synchronize(_running.settings.device)
    return (clock() - start) / runs


def _peak_bytes() -> int:
    if _running.settings.device != "cpu":
        return torch.cuda.max_memory_allocated(_running.settings.device)
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit - _running.bytes_at_start
