"""How the verdicts of many replayed sweeps compare with the truth."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, median, variance

import numpy as np

from benchmarks.verdicts.tables import Table
from sweeper.record.snapshot import Snapshot
from sweeper.verdict.judge import Judge
from sweeper.verdict.verdict import compare

_DRAFT_T = 3.182
"""Student's, at three degrees of freedom."""


def truths(table: Table, sweeps: Sequence[Snapshot]) -> dict[str, float]:
    """For each arm, the mean true score of the configs that its searches picked."""
    return {
        name: fmean(
            table.truth(space.values(winner.first.point))
            for each in sweeps
            for winner in each.winners(name)
        )
        for name, space in sweeps[0].sweep.contestants.items()
    }


def coverage(table: Table, sweeps: Sequence[Snapshot]) -> dict[str, float]:
    """For sweeps of the arms `a` and `b`. A verdict that gives no interval is left out."""
    truth, hits, widths = truths(table, sweeps), {"arm": [], "pair": [], "configs": []}, []
    for snapshot in sweeps:
        found = compare(snapshot)
        (pair,), gap = found.pairs.itertuples(), truth["a"] - truth["b"]
        claims = [("arm", row.low, truth[row.arm], row.high) for row in found.arms.itertuples()]
        claims += [("pair", pair.low, gap, pair.high)]
        claims += [("configs", pair.configs_low, gap, pair.configs_high)]
        for kind, low, true, high in claims:
            if not math.isnan(low):
                hits[kind].append(low - 1e-9 <= true <= high + 1e-9)
        widths.append(pair.high - pair.low)
    width = float(np.nanmedian(widths))
    return {kind: fmean(each or [math.nan]) for kind, each in hits.items()} | {
        "width": width,
        "against_plain": width / median(plain_bootstrap_width(each) for each in sweeps),
    }


def plain_bootstrap_width(snapshot: Snapshot) -> float:
    """The simplest interval with luck: the bootstrap variance of the best validation score."""
    total, sweep = 0.0, snapshot.sweep
    for name in sweep.contestants:
        scores = np.array([config.mean(sweep.objective) for config in snapshot.ranking(name)])
        wins = -np.diff((1 - np.arange(len(scores) + 1) / len(scores)) ** len(scores))
        winner = snapshot.winner(name)
        seeds = [trial.metrics[snapshot.verdict_metric] for trial in winner.tested]
        total += wins @ (scores - wins @ scores) ** 2
        total += variance(seeds) / len(seeds) if len(seeds) > 1 else 0
    return 2 * _DRAFT_T * math.sqrt(total)


def as_rivals(sweeps: Sequence[Snapshot], name: str, lift: float = 0) -> Snapshot:
    """One arm of several sweeps, as identical arms of one. `lift` is added to the first's."""
    first, trials = sweeps[0], []
    for at, snapshot in enumerate(sweeps):
        for trial in (trial for trial in snapshot.trials if trial.contestant == name):
            scores = {m: v + lift for m, v in trial.metrics.items() if "clean" in m and not at}
            trials.append(replace(trial, contestant=f"twin{at}", metrics=trial.metrics | scores))
    arms = {f"twin{at}": first.sweep.contestants[name] for at in range(len(sweeps))}
    header = first.header.model_copy(
        update={"sweep": first.sweep.model_copy(update={"contestants": arms})}
    )
    return replace(first, header=header, trials=trials)


def share_with_a_difference(sweeps: Sequence[Snapshot], rivals: int = 2, lift: float = 0) -> float:
    """Of contests between identical arms. Their searches share no points: the hard case."""
    contests = (
        Judge(as_rivals(sweeps[at : at + rivals], name, lift), sweeps[0].verdict_metric)
        for name in sweeps[0].sweep.contestants
        for at in range(0, len(sweeps) - rivals + 1, rivals)
    )
    return fmean(any(each.interval(pair).excludes_zero for pair in each.asked) for each in contests)
