"""Trains every config of a small space to the end, and writes its validation curves to NAME.csv.

python -m benchmarks.search.make_tables [wide] [narrow]
"""

import csv
import sys
from pathlib import Path
from typing import Any

from sweeper.record.trials import Trial
from sweeper.runtime.running import run_assignment
from sweeper.spec.resolve import resolve
from sweeper.trainer import Assignment, Host
from sweeper.vision import data
from sweeper.vision.training.process import configure

FOLDER = Path(__file__).parent
PERCENTS = [100 * twelfth // 12 for twelfth in range(1, 13)]
SEEDS = {"wide": 1, "narrow": 3}
"""All the configs come once for each seed."""
_RATES = [float(f"{10 ** (third / 3):.3g}") for third in range(-12, 1)]
SPECS: dict[str, dict[str, Any]] = {
    # A first search, in which most configs are far from the best.
    "wide": {
        "data": {
            "train": "mnist-sample",
            "canvas": 28,
            "train_size": 1280,
            "score_size": 600,
            "score": [],
        },
        "arms": {
            "cnn": {
                "model": "cnn",
                "depth": 3,
                "width": 8,
                "kernel_size": [3, 5],
                "norm": ["none", "batch"],
                "head": ["flatten", "global_avg", "global_max"],
                "training": {
                    "epochs": 3,
                    "batch_size": 32,
                    "eval_every": 10,
                    "schedule": "one_cycle",
                    "optimizer": ["adam", "sgd"],
                    "lr": _RATES,
                },
            }
        },
    },
    # Close rivals, trained for longer and judged on shifted images: a hard case for a pruner.
    "narrow": {
        "data": {
            "train": "mnist-sample",
            "train_size": 4096,
            "score_size": 600,
            "score": ["affnist"],
        },
        "arms": {
            "cnn": {
                "model": "cnn",
                "width": 8,
                "head": "global_avg",
                "training": {
                    "epochs": 6,
                    "batch_size": 64,
                    "eval_every": 32,
                    "schedule": "one_cycle",
                    "optimizer": ["adam", "sgd"],
                    "weight_decay": [0, 5e-4],
                    "lr": _RATES[5:11],
                },
            }
        },
    },
}


def make(name: str) -> None:
    sweep = resolve({"name": name, "search": {"sampler": "grid"}, **SPECS[name]})
    arm, images = sweep.contestants["cnn"], data.load(data.DataOptions.parse(sweep.data))
    with (FOLDER / f"{name}.csv").open("w", newline="", buffering=1) as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow([*arm.searched, "state", *PERCENTS])
        for number, point in enumerate([*arm.grid()] * SEEDS[name]):
            trial = Trial("cnn", number, "search", "", point, repeat=0, seed=number)
            reports = list(run_assignment(Assignment(sweep, trial), Host(1, 0, images)))
            scores = [r.evaluation.metrics[sweep.objective] for r in reports if r.evaluation]
            table.writerow([*point.values(), reports[-1].state, *(f"{s:.4f}" for s in scores)])


if __name__ == "__main__":
    configure(threads=1)
    for name in sys.argv[1:] or SPECS:
        make(name)
