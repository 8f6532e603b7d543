"""Prints the figures under "Search" in docs/performance.md.

python -m benchmarks.search [regret] [parallel] [failures] [pruning]
"""

import sys
from collections.abc import Callable, Iterator
from itertools import product
from statistics import fmean, stdev
from typing import Any
from unittest.mock import patch

import optuna
import torch

from benchmarks.search.replay import Replay, StockStudy, TrialTable, replay
from sweeper.search.study import Study
from sweeper.vision.models.costs import Costs

SEARCHES = {10: 200, 20: 100, 50: 30}
"""How many are averaged, by their number of trials. Long ones vary less."""
GP_SEARCHES = {10: 20, 20: 10, 50: 4}
Rows = Iterator[list[Any]]


def replays(
    table: TrialTable, count: int, slots: int, kind: type = Study, evaluations: int = 12, **search
) -> list[Replay]:
    sweeps = (table.sweep(**{"pruner": "none", **search}, seed=seed) for seed in range(count))
    return [replay(table, sweep, slots, kind, evaluations) for sweep in sweeps]


def winner(table: TrialTable, run: Replay) -> float:
    return max(table.score(trial.point) * (trial.state == "complete") for trial in run.trials)


def winner_unpruned(table: TrialTable, run: Replay) -> float:
    return max(table.score(trial.point) for trial in run.trials)


def mean_and_error(values: list[float], digits: int = 2) -> str:
    return f"{fmean(values):.{digits}f} ± {stdev(values) / len(values) ** 0.5:.{digits}f}"


def mean_regret(table: TrialTable, runs: list[Replay]) -> str:
    return mean_and_error([100 * (table.best - winner(table, run)) for run in runs])


def regret() -> Rows:
    table, stock = TrialTable("wide"), {"kind": StockStudy, "parallel": None}
    yield ["Search", "Slots", *(f"{trials} trials" for trials in SEARCHES)]
    for name, all_slots, searches, options in (
        ("`random`", [1], SEARCHES, {"sampler": "random"}),
        ("`qmc`", [1], SEARCHES, {"sampler": "qmc"}),
        ("Stock TPE", [1, 16], SEARCHES, stock),
        ("`tpe` with `asha`, the default", [1, 16], SEARCHES, {"pruner": "asha"}),
        ("`tpe`", [1, 16], SEARCHES, {}),
        ("`gp`", [1, 16], GP_SEARCHES, {"sampler": "gp"}),
    ):
        for slots in all_slots:
            runs = (replays(table, searches[n], slots, trials=n, **options) for n in searches)
            cells = [mean_regret(table, each) for each in runs]
            yield [name, slots if len(all_slots) > 1 else "any", *cells]


def parallel() -> Rows:
    table = TrialTable("wide")
    yield ["`parallel`", "Regret", "Time, in trials' lengths"]
    for limit in (1, 2, 5, 10, 16):
        runs = replays(table, SEARCHES[20], 16, trials=20, parallel=limit)
        yield [limit, mean_regret(table, runs), f"{fmean(run.duration for run in runs):.1f}"]


def failures() -> Rows:
    table = TrialTable(
        "wide", fails=lambda point: (point["kernel_size"], point["norm"]) == (5, "batch")
    )
    yield ["Search", "Failed trials of 30", "Searches with more than 10"]
    for name, count, options in (
        ("`random`", 30, {"sampler": "random"}),
        ("Stock TPE", 30, {"kind": StockStudy}),
        ("`tpe`", 30, {}),
        ("`gp`", 4, {"sampler": "gp"}),
    ):
        runs = replays(table, count, 1, trials=30, **options)
        failed = [sum(trial.state == "failed" for trial in run.trials) for run in runs]
        yield [name, mean_and_error(failed, 1), f"{sum(n > 10 for n in failed)} of {count}"]


def pruning() -> Rows:
    yield ["Table", "Scored", "`prune_after`", "Winner cut", "Points lost", "Training saved"]
    for name, evaluations, share in product(("wide", "narrow"), (3, 12), (0.25, 0.5)):
        table, options = TrialTable(name), {"sampler": "qmc", "pruner": "asha", "trials": 12}
        runs = replays(table, 200, 1, evaluations=evaluations, prune_after=share, **options)
        lost = [100 * (winner_unpruned(table, run) - winner(table, run)) for run in runs]
        cut = mean_and_error([100.0 * (points > 0) for points in lost], 0)
        saved = fmean(100 - trial.curve[-1].percent for run in runs for trial in run.trials)
        yield [
            name,
            f"{evaluations} times",
            share,
            f"{cut}%",
            mean_and_error(lost),
            f"{saved:.0f}%",
        ]


PARTS: dict[str, Callable[[], Rows]] = {
    part.__name__: part for part in (regret, parallel, failures, pruning)
}

if __name__ == "__main__":
    torch.set_num_threads(1)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    # Every config of a table can be built, and measuring each anew would take most of the time.
    with patch("sweeper.vision.models.costs.measure", lambda *model: Costs(0, 0, 0)):
        for part in sys.argv[1:] or PARTS:
            for row in PARTS[part]():
                print("|", " | ".join(map(str, row)), "|", flush=True)
            print()
