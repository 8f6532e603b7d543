"""How many trials one driver can direct. Run as `python -m benchmarks.driver`.

The scheduler, the journal and the mirror are real. MLflow is a SQLite file, or for `server` a real
server of one process with its own. The slots are simulated: they train nothing and take no time,
so the driver never waits. Ray is not involved.
"""

import argparse
import heapq
import math
import os
import random
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks.harness import Settings, Work, compare
from sweeper.record.locations import sqlite_uri
from sweeper.record.selection import Candidate
from sweeper.record.trials import PREDICTIONS, WEIGHTS, Evaluation, Trial
from sweeper.record.workspace import Workspace, open_workspace
from sweeper.runtime.beginning import begin
from sweeper.runtime.progress import Progress
from sweeper.search.scheduler import Scheduler
from sweeper.search.study import Study
from sweeper.spec.configs import Configs
from sweeper.spec.resolve import resolve
from sweeper.spec.space import Point
from sweeper.spec.sweep import Sweep
from sweeper.tracking.environment import silenced
from sweeper.tracking.mirror import Mirror
from sweeper.tracking.mlflow_client import mlflow_settings
from sweeper.tracking.reader import read_sweep
from sweeper.tracking.ui import SERVER_SETTINGS
from sweeper.trainer import Assignment, Report

EPOCHS, FILE_BYTES, PROPOSALS, ROUNDS = 4, 4096, 30, 9
PARTS = ("scheduler", "journal", "mirror")


class Costs:
    """Seconds by part. Time in a part that another calls counts for the inner one alone."""

    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()
        self._outer = ["simulation"]

    @contextmanager
    def of(self, part: str) -> Iterator[None]:
        self._outer.append(part)
        began = time.perf_counter()
        yield
        spent = time.perf_counter() - began
        self.seconds[self._outer.pop()] += spent
        self.seconds[self._outer[-1]] -= spent


def sweep_of(trials: int, sampler: str) -> Sweep:
    training = {
        "epochs": EPOCHS,
        "lr": {"min": 1e-4, "max": 1e-1, "log": True},
        "weight_decay": {"min": 1e-6, "max": 1e-2, "log": True},
    }
    return resolve(
        {
            "name": "bench",
            "data": {"train": "mnist-sample", "score": []},
            "search": {"trials": trials, "sampler": sampler, "confirm": 0},
            "probes": False,
            "training": training,
            "arms": {"cnn": {"model": "cnn", "width": [4, 8, 16]}},
        }
    )


def score(point: Point, rng: random.Random) -> float:
    return 0.9 / (1 + math.log(point["training.lr"] / 0.003) ** 2) + rng.uniform(0, 0.05)


def reports(job: Assignment, rng: random.Random) -> Iterator[Report]:
    for epoch in range(1, EPOCHS + 1):
        accuracy = score(job.trial.point, rng) * epoch / EPOCHS
        metrics = {job.sweep.objective: accuracy, "train/loss": 1 - accuracy}
        evaluation = Evaluation(1000 * epoch, 100 * epoch // EPOCHS, time.time(), metrics)
        if epoch < EPOCHS:
            yield Report(evaluation=evaluation, checkpoint=rng.randbytes(FILE_BYTES))
        else:
            files = {name: rng.randbytes(FILE_BYTES) for name in (WEIGHTS, PREDICTIONS)}
            yield Report("complete", evaluation=evaluation, files=files)


def simulate(workspace: Workspace, slots: int, costs: Costs) -> Iterator[None]:
    """Runs the sweep, yielding as each trial ends."""
    scheduler, rng, order = Scheduler(workspace, Progress()), random.Random(0), count()
    now, running = 0.0, []
    while True:
        with costs.of("scheduler"):
            while len(running) < slots and (job := scheduler.next_job()):
                due = now + rng.uniform(0.5, 1.5)
                heapq.heappush(running, (due, next(order), job, reports(job, rng)))
            if scheduler.is_finished():
                return
        now, _, job, coming = heapq.heappop(running)
        report = next(coming)
        with costs.of("scheduler"):
            goes_on = scheduler.report(job, report)
        if goes_on:
            heapq.heappush(running, (now + rng.uniform(0.5, 1.5), next(order), job, coming))
        else:
            yield


@contextmanager
def in_a_file(home: Path) -> Iterator[str]:
    yield sqlite_uri(home / "mlflow.db")


@contextmanager
def on_a_server(home: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --workers 1 --backend-store-uri sqlite:///db"
    command = [sys.executable, "-m", "mlflow", "server", *options.split()]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    settings = os.environ | SERVER_SETTINGS
    with subprocess.Popen(command, cwd=home, env=settings, process_group=0, **quiet) as process:
        try:
            while process.poll() is None and not _listens(port):
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def mirrored(home: Path, uri: str, sweep: Sweep) -> Iterator[tuple[Workspace, Mirror]]:
    with (
        (home / "log").open("w") as log,
        redirect_stderr(log),
        open_workspace(home, "bench", print) as workspace,
        mlflow_settings(),
        silenced("optuna"),
    ):
        begin(workspace, sweep, "simulated")
        yield workspace, Mirror(workspace, uri, print)


def drive(home: Path, uri: str, trials: int, options: argparse.Namespace) -> list[Counter[str]]:
    """The seconds spent by the end of each tenth of the sweep.

    The mirror takes a turn after `every` trials, in this thread, so that its cost can be told.
    """
    costs, tenths = Costs(), []
    with mirrored(home, uri, sweep_of(trials, options.sampler)) as (workspace, mirror):
        workspace.save = costs.of("journal")(workspace.save)
        cpu_before = time.process_time()
        for ended, _ in enumerate(simulate(workspace, options.slots, costs), start=1):
            ends_tenth = ended % (trials // 10) == 0
            if ends_tenth or ended % options.every == 0:
                with costs.of("mirror"):
                    list(mirror.catch_up())
            if ends_tenth:
                tenths.append(Counter({**costs.seconds, "cpu": time.process_time() - cpu_before}))
    assert read_sweep("bench", uri).trials == list(workspace.trials.values())
    assert sum(trial.is_over for trial in workspace.trials.values()) == trials
    return tenths


def whole(options: argparse.Namespace) -> None:
    """What a trial costs in each tenth of one sweep, and in all of it."""
    _by_tenths(in_a_file, options.trials, options)


def server(options: argparse.Namespace) -> None:
    """The same over HTTP, for a sweep a twentieth as long."""
    _by_tenths(on_a_server, options.trials // 20, options)


def _by_tenths(tracking: Callable, trials: int, options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder, tracking(Path(folder)) as uri:
        tenths, size = drive(Path(folder), uri, trials, options), trials // 10
        began = time.perf_counter()
        read_sweep("bench", uri).winner("cnn")
        query = time.perf_counter() - began
    print(f"| Trials | {' | '.join(PARTS)} | ms a trial | CPU ms | Trials a second |")
    print("| --- " * 7 + "|")
    spans = [(at, at + 1) for at in range(10)] + [(0, 10)]
    for first, last in spans:
        seconds = tenths[last - 1] - (tenths[first - 1] if first else Counter())
        *each, cpu = (1000 * seconds[part] / (size * (last - first)) for part in (*PARTS, "cpu"))
        cells = " | ".join(f"{cost:.1f}" for cost in (*each, sum(each), cpu, 1000 / sum(each)))
        print(f"| {first * size + 1:,} to {last * size:,} | {cells} |")
    print(f"\nReading the sweep from MLflow and finding its winner: {query:.1f} s")


def rounds(home: Path, length: int, options: argparse.Namespace) -> Iterator[None]:
    """Runs a sweep, yielding each time that `length` more trials have ended and are in MLflow."""
    # The budget is never spent, so that every slot is busy in every round.
    sweep = sweep_of(2 * options.trials, options.sampler)
    with in_a_file(home) as uri, mirrored(home, uri, sweep) as (workspace, mirror):
        for ended, _ in enumerate(simulate(workspace, options.slots, Costs()), start=1):
            if ended % length == 0:
                list(mirror.catch_up())
                yield


def nearing(
    size: int, length: int, folder: str, options: argparse.Namespace, settings: Settings
) -> Work:
    """A contender whose last timed round ends with trial number `size`."""
    coming = rounds(Path(tempfile.mkdtemp(dir=folder)), length, options)
    for _ in range(size // length - settings.rounds - 1):  # the harness warms up with one more
        next(coming)
    return partial(next, coming)


def growth(options: argparse.Namespace) -> None:
    """A trial's cost in a long sweep and in one a tenth as long. Taking turns cancels drift."""
    sizes, length = (options.trials, options.trials // 10), options.trials // 200
    with tempfile.TemporaryDirectory() as folder:
        long, short = (partial(nearing, size, length, folder, options) for size in sizes)
        result = compare(long, short, Settings(rounds=ROUNDS))
    for size, measured in zip(sizes, (result.baseline, result.product), strict=True):
        each = 1000 * statistics.median(measured.seconds) / length
        print(f"Nearing {size:,} trials: {each:.1f} ms a trial, {measured.peak_bytes >> 20} MiB")
    ratios = result.ratios
    print(f"Ratio: {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")


def proposals(options: argparse.Namespace) -> None:
    """What `gp` takes to propose a config, after a tenth of the trials and after all of them."""
    sweep, rng, studies = sweep_of(options.trials, "gp"), random.Random(0), {}
    configs = Configs(sweep, "cnn")
    for size in (options.trials // 10, options.trials):
        studies[size] = Study(sweep, "cnn")
        for number in range(size):
            point = next(configs.points(number))
            metrics = {sweep.objective: score(point, rng)}
            trial = Trial(
                "cnn", number, "search", f"{number}", point, 0, 0, "complete", "", metrics
            )
            studies[size].adopt(trial.config_id, point)
            studies[size].tell(Candidate([trial]))
    costs = Costs()
    with silenced("optuna"):
        for turn in range(PROPOSALS + 1):
            for size, study in studies.items():
                with costs.of(f"{size}" if turn else "warming up"):
                    study.propose()
    for size in studies:
        each = 1000 * costs.seconds[f"{size}"] / PROPOSALS
        print(f"A proposal by gp after {size:,} configs: {each:.0f} ms")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (whole, server, growth, proposals)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--trials", type=int, default=20_000, help="a multiple of 200")
    parser.add_argument("--slots", type=int, default=256)
    parser.add_argument("--every", type=int, default=500, help="trials between the mirror's turns")
    parser.add_argument("--sampler", default="random")
    arguments = parser.parse_args()
    for name in arguments.only:
        parts[name](arguments)
