"""What Sweeper adds to a trial of an empty program. Run as `python -m benchmarks.programs`.

Each sweep is real: Ray, the journal and MLflow, with one trial at a time. A trial's cost is the gap
from its end to the next one's, so it includes all that the driver does in between.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stderr
from io import StringIO
from itertools import pairwise
from pathlib import Path

import sweeper
from sweeper.record.workspace import read_stored


def empty(x: float = 0.0) -> dict[str, float]:
    return {"val/loss": x}


ARMS = {
    "function": {"function": "benchmarks.programs:empty"},
    "echo": {"command": "echo loss {x} {seed}"},
    "python": {"command": [sys.executable, "-c", "print('loss {x}')", "{seed}"]},
}
BARE = {"function": [], "echo": ["echo"], "python": [sys.executable, "-c", "print()"]}


def in_a_sweep(name: str, trials: int, home: Path) -> list[float]:
    spec = {
        "name": name,
        "objective": "val/loss",
        "metrics": {"val/loss": {"goal": "min", "pattern": r"loss (\S+)"}},
        "search": {"trials": trials, "sampler": "random", "confirm": 0, "parallel": 1},
        "resources": {"gpu": 0},
        "arms": {name: ARMS[name] | {"x": {"min": 0.0, "max": 1.0}}},
    }
    with redirect_stderr(StringIO()):
        sweeper.run(spec, home=home)
    done = read_stored(home, name).trials
    assert [trial.state for trial in done] == ["complete"] * trials
    return [after - before for before, after in pairwise(sorted(trial.ended for trial in done))]


def alone(command: list[str]) -> float:
    began = time.perf_counter()
    if command:
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    trials = parser.parse_args().trials
    print("| Program | Alone | In a sweep: median, mean | Added: median, mean |")
    print("| --- | --: | --: | --: |")
    for name in ARMS:
        with tempfile.TemporaryDirectory() as home:
            gaps = in_a_sweep(name, trials, Path(home))
        own = 1000 * statistics.median(alone(BARE[name]) for _ in range(30))
        median, mean = 1000 * statistics.median(gaps), 1000 * statistics.mean(gaps)
        figures = f"{median:.1f}, {mean:.1f} ms | {median - own:.1f}, {mean - own:.1f} ms"
        print(f"| {name} | {own:.1f} ms | {figures} |", flush=True)


if __name__ == "__main__":
    main()
