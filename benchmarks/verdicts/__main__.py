"""Prints the tables of docs/method.md that come from tables of trained configs."""

import argparse
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean, median
from typing import Any

import torch

from benchmarks.verdicts import scoring
from benchmarks.verdicts.playing import play, sweep_on
from benchmarks.verdicts.tables import Table, own_table, public_table
from sweeper.record.snapshot import Header, Snapshot
from sweeper.record.trials import Trial
from sweeper.verdict.verdict import compare

BUDGETS = (4, 8, 20, 50)
SWEEPS = {"qmc": [200] * 4, "random": [200] * 4, "tpe": [100] * 4, "gp": [100, 100, 60, 30]}
"""For each table, by budget. A sampler that learns takes far longer to replay."""
Rows = Iterator[list[Any]]


class Bench:
    def __init__(self, tables: list[Table], cache: Path | None, most: int) -> None:
        self.tables, self._cache, self._most = tables, cache, most

    def sweeps(
        self, table: Table, count: int, halves: bool = True, **search: Any
    ) -> list[Snapshot]:
        """Of two arms, which search one half of the table each, or else all of it."""
        arms = {name: table.arm(half if halves else None) for half, name in enumerate("ab")}
        sweep, count = sweep_on(table, arms, **search), min(count, self._most)
        name = "-".join(map(str, (table.name, *search.values())))
        file = self._cache and self._cache / f"{name}.jsonl"
        kept = file.read_text().splitlines() if file and file.exists() else []
        header = Header(id="0", sweep=sweep, fingerprint="", state="finished")
        found = []
        for seed in range(count):
            if seed < len(kept):
                trials = list(map(Trial.from_json, json.loads(kept[seed])))
            else:
                trials = play(table, sweep, seed).trials
                if file:
                    with file.open("a") as lines:
                        print(json.dumps([trial.to_json() for trial in trials]), file=lines)
            found.append(Snapshot(header, trials, fetch=lambda trial, name: b""))
        return found


def _lowest_and_median(shares: list[float]) -> str:
    return f"{min(shares):.1%}, {median(shares):.1%}"


def _row(bench: Bench, count: int, **search: Any) -> list[str]:
    found, false = [], []
    for table in bench.tables:
        sweeps = bench.sweeps(table, count, **search)
        found.append(scoring.coverage(table, sweeps))
        false.append(scoring.share_with_a_difference(sweeps))
    widths = [each["against_plain"] for each in found]
    return [
        *(
            _lowest_and_median([each[kind] for each in found])
            for kind in ("arm", "pair", "configs")
        ),
        f"{median(false):.1%}",
        f"{min(widths):.2f}, {median(widths):.2f}, {max(widths):.2f}",
    ]


_MEASURES = ["An arm", "A difference", "Seeds alone", "Identical arms differ", "Width"]


def samplers(bench: Bench, names: list[str]) -> Rows:
    yield ["Sampler", "Trials", *_MEASURES]
    for sampler in names:
        for trials, count in zip(BUDGETS, SWEEPS[sampler], strict=True):
            row = _row(bench, count, sampler=sampler, trials=trials, searches=1)
            yield [f"`{sampler}`", trials, *row]


def searches(bench: Bench, names: list[str]) -> Rows:
    """Widths are against those of one search by `qmc`, on the median table."""

    def widths(**search: Any) -> tuple[list[dict[str, float]], list[float]]:
        found = [scoring.coverage(t, bench.sweeps(t, 40, **search)) for t in bench.tables]
        return found, [each["width"] for each in found]

    yield ["Sampler", "Searches of 8 trials", *_MEASURES[:2], "Width"]
    unit = widths(sampler="qmc", trials=8, searches=1)[1]
    for sampler in (name for name in names if name in ("qmc", "tpe")):
        for count in (1, 2, 5):
            found, own = widths(sampler=sampler, trials=8, searches=count)
            covered = (_lowest_and_median([f[kind] for f in found]) for kind in ("arm", "pair"))
            width = median(one / other for one, other in zip(own, unit, strict=True))
            yield [f"`{sampler}`", count, *covered, f"{width:.2f}"]


def pruning(bench: Bench, names: list[str]) -> Rows:
    yield ["Table", "Sampler", "Pruner", "Trials", *_MEASURES[:2], _MEASURES[3]]
    for table, trials in ((own_table("wide"), 20), (own_table("narrow"), 12)):
        for sampler, pruner in (("qmc", "asha"), ("qmc", "median"), ("tpe", "asha")):
            search = {"sampler": sampler, "trials": trials, "pruner": pruner}
            sweeps = bench.sweeps(table, 100, halves=False, **search)
            found, false = scoring.coverage(table, sweeps), scoring.share_with_a_difference(sweeps)
            shares = (f"{share:.1%}" for share in (found["arm"], found["pair"], false))
            yield [f"`{table.name}`", f"`{sampler}`", f"`{pruner}`", trials, *shares]


def twelve_arms(bench: Bench, names: list[str]) -> Rows:
    yield ["Table", "Contests of twelve identical arms in which any pair differs"]
    for table in bench.tables:
        sweeps = bench.sweeps(table, 200, sampler="qmc", trials=20, searches=1)
        yield [table.name, f"{scoring.share_with_a_difference(sweeps, rivals=12):.1%}"]


def commands(bench: Bench, names: list[str]) -> Rows:
    """Follows the command that an undecided verdict ends with."""
    yield ["Table", "Undecided", "Decided by the command", "Trials, against the forecast"]
    for table in bench.tables:
        decided, ratios = [], []
        for seed, first in enumerate(bench.sweeps(table, 20, sampler="qmc", trials=4, searches=1)):
            before = compare(first)
            if before.command:
                changes = re.findall(r"search\.(\w+)=(\S+)", before.command)
                search = first.sweep.search.model_copy(
                    update={k: json.loads(v) for k, v in changes}
                )
                then = play(table, first.sweep.model_copy(update={"search": search}), seed)
                (pair,) = compare(then).pairs.itertuples()
                decided.append(pair.significant or pair.equal)
                forecast = int(
                    re.findall(r"takes ([\d,]+)", before.sentences[-1])[0].replace(",", "")
                )
                ratios.append((len(then.trials) - len(first.trials)) / forecast)
        yield [table.name, len(decided), f"{fmean(decided):.0%}", f"{median(ratios):.2f}"]


PARTS: dict[str, Callable[[Bench, list[str]], Rows]] = {
    part.__name__: part for part in (samplers, searches, pruning, twelve_arms, commands)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.verdicts", description=__doc__)
    parser.add_argument("tables", type=Path, help="a folder of .npz tables")
    parser.add_argument("--part", choices=PARTS, action="append")
    parser.add_argument("--sampler", choices=SWEEPS, action="append")
    parser.add_argument("--sweeps", type=int, default=200, help="at most")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the searches for next time")
    given = parser.parse_args()
    torch.set_num_threads(1)
    tables = [public_table(path) for path in sorted(given.tables.glob("*.npz"))]
    for part in given.part or PARTS:
        for row in PARTS[part](
            Bench(tables, given.cache, given.sweeps), given.sampler or [*SWEEPS]
        ):
            print("|", " | ".join(map(str, row)), "|", flush=True)
        print()
