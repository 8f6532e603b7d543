"""What a sweep costs besides its trials. Run as `python -m benchmarks.sweeps`.

Every sweep is a new process in a new folder, timed from its start to its exit, on two slots.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from sweeper.record.trials import Trial
from sweeper.record.workspace import open_stored
from sweeper.spec.document import to_yaml

ROOT, SLOTS = Path(__file__).parents[1], 2
_SECONDS_BETWEEN_MEMORY_READINGS = 1
_ROUNDS = 3
_START_RAY = "import torch, ray; ray.init(include_dashboard=False)"
_TIME_BEST = """
import time, sweeper, sweeper.results, sweeper.tracking.reader
began = time.perf_counter()
sweeper.load("bench").best()
print(time.perf_counter() - began)
"""


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int
    """The proportional set size of all its processes together."""
    ended: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, peak {self.peak_bytes / 2**20:,.0f} MiB"


Command = Callable[[Path], Run]
"""Runs in the given new folder."""


def first_trial() -> None:
    """A sweep of one empty trial in a new workspace, against importing torch and starting Ray."""
    in_turns({"one trial": _empty_sweep(1)}, "starting Ray", lambda at: timed(at, "-c", _START_RAY))


def check() -> None:
    def ours(folder: Path) -> Run:
        return timed(folder, "-m", "sweeper", "check", "capsules-vs-cnns")

    in_turns({"`check`": ours}, "importing torch", lambda at: timed(at, "-c", "import torch"))


def overhead() -> None:
    """100 empty trials, against the stock recipe at its best."""
    ours = {"100 empty functions": _function_sweep(100), "100 empty models": _empty_sweep(100)}
    in_turns(ours, "stock, with reuse_actors", _stock_sweep("--reuse-actors"))


def default_overhead() -> None:
    """The same against the stock recipe's defaults, which take minutes."""
    in_turns({"100 empty functions": _function_sweep(100)}, "stock", _stock_sweep(), rounds=1)


def utilisation() -> None:
    """The share of slot time that trials of about 10 s spend training or scoring."""
    spec = _empty_spec(40) | {"arms": {"cnn": {"model": "cnn"}}}
    spec["data"] = {"train": "mnist-sample", "train_size": 5000, "score_size": 500}
    spec["training"] |= {"epochs": 3, "batch_size": 64}
    with _folder() as folder:
        run, trials = _sweep(folder, spec)
    busy = sum(t.metrics["cost/seconds"] + t.metrics["cost/scoring_seconds"] for t in trials)
    span = max(t.ended or 0 for t in trials) - min(t.started for t in trials)
    print(
        f"{len(trials)} trials of {busy / len(trials):.1f} s: {run}; busy for "
        f"{busy / SLOTS / span:.1%} of slot time from the first trial to the last, and "
        f"{busy / SLOTS / run.seconds:.1%} of the whole command's"
    )


def scale() -> None:
    """The cost of a trial in a long sweep against a short one, and a query on the long one."""
    costs = []
    for count in (200, 2000):
        with _folder() as folder:
            run, trials = _sweep(folder, _empty_spec(count))
            query = [sys.executable, "-c", _TIME_BEST]
            best = float(subprocess.check_output(query, cwd=folder, env=settings_for(folder)))
        # Start-up is left out, as spreading it over more trials would flatter the long sweep.
        costs.append((run.ended - min(trial.started for trial in trials)) / count)
        print(f"{count} empty trials: {run}; {1000 * costs[-1]:.0f} ms each; `best` {best:.2f} s")
    print(f"  a trial of the long sweep costs {costs[1] / costs[0]:.2f}× one of the short")


def start_up() -> None:
    command = [sys.executable, "-m", "sweeper", "--help"]
    seconds = timeit.repeat(lambda: subprocess.check_output(command), number=1, repeat=11)
    print(f"`sweeper --help`: {statistics.median(seconds):.2f} s")


def in_turns(
    ours: dict[str, Command], other_name: str, other: Command, rounds: int = _ROUNDS
) -> None:
    ratios: dict[str, list[float]] = {name: [] for name in ours}
    for _ in range(rounds):
        with _folder() as folder:
            baseline = other(folder)
        for name, command in ours.items():
            with _folder() as folder:
                run = command(folder)
            ratios[name].append(run.seconds / baseline.seconds)
            print(f"{name}: {run}; {other_name}: {baseline}", flush=True)
    for name, each in ratios.items():
        ratio = statistics.median(each)
        print(
            f"  {name}: {ratio:.2f}× as long ({min(each):.2f} to {max(each):.2f}), "
            f"or {1 / ratio:.2f}× as fast"
        )


def _function_sweep(trials: int) -> Command:
    rate = {"min": 1e-4, "max": 1e-1, "log": True}
    spec = {
        "name": "bench",
        "objective": "val/accuracy",
        "metrics": {"val/accuracy": {"goal": "max"}},
        "search": {"trials": trials, "confirm": 0, "pruner": "none"},
        "arms": {"empty": {"function": "benchmarks.empty_function:train", "lr": rate}},
    }
    return lambda folder: _sweep(folder, spec)[0]


def _empty_sweep(trials: int) -> Command:
    return lambda folder: _sweep(folder, _empty_spec(trials))[0]


def _stock_sweep(*flags: str) -> Command:
    return lambda folder: timed(folder, "-m", "benchmarks.stock_tune", "100", *flags)


def _empty_spec(trials: int) -> dict[str, Any]:
    return {
        "name": "bench",
        "data": {"train": "mnist-sample", "train_size": 2, "score_size": 1, "score": []},
        "search": {"trials": trials, "confirm": 0, "pruner": "none"},
        "probes": False,
        "training": {"epochs": 1, "lr": {"min": 1e-4, "max": 1e-1, "log": True}},
        "arms": {"empty": {"model": "benchmarks.empty_model:Empty"}},
    }


def _sweep(folder: Path, spec: dict[str, Any]) -> tuple[Run, list[Trial]]:
    (folder / "spec.yaml").write_text(to_yaml(spec))
    run = timed(folder, "-m", "sweeper", "run", "spec.yaml")
    with open_stored(folder / "sweeper-runs", spec["name"], print) as workspace:
        trials = list(workspace.trials.values())
    assert [trial.state for trial in trials] == ["complete"] * spec["search"]["trials"]
    return run, trials


def timed(folder: Path, *command: str, checkout: Path = ROOT) -> Run:
    peak, began = 0, time.time()
    with (folder / "log").open("w") as log:
        process = psutil.Popen(
            [python_of(checkout), *command],
            cwd=folder,
            env=settings_for(folder, checkout),
            stdout=log,
            stderr=log,
        )
    while True:
        with suppress(psutil.TimeoutExpired):
            status = process.wait(_SECONDS_BETWEEN_MEMORY_READINGS)
            break
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_full_info().pss for member in family))
    ended = time.time()
    assert status == 0, (folder / "log").read_text()[-3000:]
    return Run(ended - began, peak, ended)


def python_of(checkout: Path) -> str:
    own = checkout / ".venv" / "bin" / "python"
    return str(own) if checkout != ROOT and own.exists() else sys.executable


@contextmanager
def _folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as name:
        # Found in the home folder, this keeps stock Ray from asking for cloud metadata.
        Path(name, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        yield Path(name)


def settings_for(folder: Path, checkout: Path = ROOT) -> dict[str, str]:
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("RAY", "MLF", "SWEEP"))}
    return inherited | {
        "HOME": str(folder),
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "PYTHONPATH": str(checkout),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_OVERRIDE_RESOURCES": f'{{"CPU": {SLOTS}, "GPU": 0}}',
        "RAY_USAGE_STATS_ENABLED": "0",
    }


if __name__ == "__main__":
    every = (first_trial, check, overhead, default_overhead, utilisation, scale, start_up)
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    for name in parser.parse_args().only:
        parts[name]()
