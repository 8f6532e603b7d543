"""Prints the figures under "Search" in docs/performance.md."""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np
from optuna.trial import TrialState

from benchmarks.search.baselines import RandomSearch, stock_tpe
from benchmarks.verdicts.playing import play, sweep_on
from benchmarks.verdicts.tables import Listed, own_table, public_table
from sweeper.record.snapshot import Snapshot
from sweeper.spec.search import default_parallel
from sweeper.tracking.environment import silenced

BUDGETS, STOCK, ARM = (20, 50), "stock", "a"
SEARCHES = [
    "random",
    "qmc",
    *(f"{s}{at}" for s in (STOCK, "tpe", "gp") for at in ("", "-parallel")),
]
"""One trial at a time, or as many as a sampler that learns runs by default."""
Rows = Iterator[list[Any]]


def searched(table: Listed, count: int, slots: int = 1, **search: Any) -> list[Snapshot]:
    sweep = sweep_on(table, {ARM: table.arm()}, **{"confirm": 0, "pruner": "none", **search})
    return [play(table, sweep, seed, slots) for seed in range(count)]


def picks(table: Listed, name: str, trials: int, count: int, **search: Any) -> np.ndarray:
    """The true score of each search's winner."""
    sampler, _, is_parallel = name.partition("-")
    slots = default_parallel("gp", trials) if is_parallel else 1
    if sampler == STOCK:
        studies = (stock_tpe(table, trials, slots, seed) for seed in range(count))
        return np.array([study.best_trial.user_attrs["truth"] for study in studies])
    sweeps = searched(table, count, slots, sampler=sampler, trials=trials, **search)
    return np.array([table.truth(sweep.winner(ARM).first.point) for sweep in sweeps])


def mean_and_error(values: Any, form: str = ".2f") -> str:
    return f"{fmean(values):{form}} ± {stdev(values) / len(values) ** 0.5:{form}}"


def samplers(given: argparse.Namespace) -> Rows:
    """The median's standard error is a bootstrap's, over each table's searches."""
    tables = [Listed.of(public_table(path)) for path in sorted(given.tables.glob("*.npz"))]
    blind, rng = list(map(RandomSearch, tables)), np.random.default_rng(0)
    yield ["Search", "Trials", "Median multiple", *(table.name for table in tables)]
    for name, trials in product(given.search or SEARCHES, BUDGETS):
        cells, multiples = [], []
        for table, random in zip(tables, blind, strict=True):
            found = picks(table, name, trials, given.count)
            means = np.append(found.mean(), rng.choice(found, (1000, len(found))).mean(1))
            multiples.append(random.multiple(means, trials))
            score = mean_and_error(found * (1 if table.is_loss else 100), ".4g")
            cells.append(f"{score} ({multiples[-1][0]:.1f}×)")
        median, *resampled = np.median(multiples, axis=0)
        yield [name, trials, f"{median:.1f} ± {stdev(resampled):.1f}", *cells]


def curves(given: argparse.Namespace) -> Rows:
    """On a table with learning curves, where the default pruner takes part."""
    table = Listed.of(own_table("wide"))
    yield ["Search of 20 trials", "Pruner", "Points behind the best config"]
    for name, pruner in (*product((STOCK, "qmc", "gp"), ["none"]), ("gp", "asha")):
        found = picks(table, name, 20, given.count, pruner=pruner)
        yield [name, pruner, mean_and_error(100 * (np.nanmax(table.curves[..., -1]) - found))]


def failures(given: argparse.Namespace) -> Rows:
    """Every config with the larger kernel and batch norm is lost: a quarter of them."""
    table = Listed.of(own_table("wide"))
    table = replace(table, curves=table.curves[..., -1:].copy())
    table.curves[1, 1] = np.nan
    yield ["Search", "Lost trials of 30"]
    studies = (stock_tpe(table, 30, 1, seed) for seed in range(given.count))
    yield [STOCK, mean_and_error([len(s.get_trials(states=[TrialState.FAIL])) for s in studies])]
    for sampler in ("random", "gp"):
        sweeps = searched(table, given.count, sampler=sampler, trials=30)
        lost = [sum(trial.state != "complete" for trial in sweep.trials) for sweep in sweeps]
        yield [sampler, mean_and_error(lost)]


def is_winner_cut(table: Listed, sweep: Snapshot) -> bool:
    """Whether a trial that was pruned would have ended ahead of the winner."""
    ends = [table.run(trial.point, trial.seed)[-1] for trial in sweep.trials]
    return bool(np.nanmax(ends) > sweep.winner(ARM).mean(sweep.sweep.objective))


def pruning(given: argparse.Namespace) -> Rows:
    yield ["Table", "`prune_after`", "Winner cut, %", "Training saved, %"]
    for name, share in product(("wide", "narrow"), (0.25, 0.5)):
        table = Listed.of(own_table(name))
        sweeps = searched(table, 200, sampler="qmc", trials=12, pruner="asha", prune_after=share)
        cut = mean_and_error([100 * is_winner_cut(table, sweep) for sweep in sweeps], ".0f")
        saved = fmean(100 - t.curve[-1].percent for s in sweeps for t in s.trials if t.curve)
        yield [name, share, cut, f"{saved:.0f}"]


PARTS: dict[str, Callable[[argparse.Namespace], Rows]] = {
    part.__name__: part for part in (samplers, curves, failures, pruning)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.search", description=__doc__)
    parser.add_argument("tables", type=Path, help="a folder of .npz tables")
    parser.add_argument("--part", choices=PARTS, action="append")
    parser.add_argument("--search", choices=SEARCHES, action="append")
    parser.add_argument("--count", type=int, default=60, help="searches for each figure")
    arguments = parser.parse_args()
    with silenced("optuna"):
        for part in arguments.part or PARTS:
            for row in PARTS[part](arguments):
                print("|", " | ".join(map(str, row)), "|", flush=True)
            print()
