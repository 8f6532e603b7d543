"""What each contestant's trials took, and whether that could explain a lead."""

from collections.abc import Iterator
from dataclasses import asdict
from statistics import fmean

import pandas as pd

from sweeper.record.compute import CAPTURED, compute_of
from sweeper.record.snapshot import Snapshot
from sweeper.spec.contrasts import rival_pairs
from sweeper.spec.metrics import SECONDS
from sweeper.spec.space import arm_of
from sweeper.text import wording
from sweeper.text.tables import Table
from sweeper.verdict.findings import Finding
from sweeper.verdict.judge import Judge

MAX_COMPUTE_RATIO = 3
LEAST_SECONDS = 600
"""Shorter searches are mostly overhead and noise, and anyone can afford them."""


def compute_frame(snapshot: Snapshot) -> pd.DataFrame:
    spent = compute_of(snapshot).items()
    return pd.DataFrame({"arm": arm_of(n), "contestant": n} | asdict(each) for n, each in spent)


def compute_table(frame: pd.DataFrame) -> Table:
    times = {"Search": "search_seconds", "Confirmation": "confirm_seconds"}
    times |= {"Replaced": "replaced_seconds"} if frame["replaced_seconds"].any() else {}
    rows = [
        [
            row["contestant"],
            f"{row['trials']:,}",
            *(
                wording.total_duration(row[key]) if row[key] else wording.MISSING
                for key in times.values()
            ),
            "≥ " * bool(row["untimed"]) + wording.total_duration(row["total_seconds"]),
        ]
        for row in frame.to_dict("records")
    ]
    caption = "Training time, summed over all trials, including any that were pruned or lost."
    return Table(caption, ["Arm", "Trials", *times, "Total"], rows)


def unequal_compute(judge: Judge, whole: Snapshot) -> Iterator[Finding]:
    """Only where the dearer side leads, since less compute explains no lead.

    Between arms only: within one, a change of cost is part of what the varied option does. Under a
    budget in time, the rule on unequal budgets compares the same figures more strictly.
    """
    settings = [within.evidence for within in whole.by_setting.values()]
    seconds = {
        name: fmean(search.seconds for own in settings for search in own[name].searches)
        for name in judge.measured
        if not judge.evidence[name].is_checkpoint
    }
    ratios = {
        (dear, cheap): seconds[dear] / seconds[cheap]
        for pair in rival_pairs(judge.sweep)
        if all(map(seconds.get, pair))
        if not all(whole.rules(name).search.training_time for name in pair)
        for dear, cheap in (pair, pair[::-1])
        if seconds[dear] * len(judge.evidence[dear].searches) >= LEAST_SECONDS
        if judge.direction * (judge.measured[dear].mean - judge.measured[cheap].mean) > 0
    }
    if (ratio := max(ratios.values(), default=1)) > MAX_COMPUTE_RATIO:
        dear, cheap = max(ratios, key=ratios.__getitem__)
        times = " against ".join(wording.total_duration(seconds[name]) for name in (dear, cheap))
        cure = (
            "give each arm the same `search.training_time` in a new sweep"
            if judge.sweep.contestants[cheap].searched
            else f"let {cheap} train longer in a new sweep"
        )
        message = (
            f"Unequal compute: {dear} leads {cheap}, but its search trained for {ratio:.1f}× as "
            f"long ({times}). Report that beside the result, or {cure}."
        )
        if _replayed(whole) & {dear, cheap} == {cheap}:
            message += f" Part of that gap is because only {cheap} ran as a CUDA graph."
        yield Finding("unequal-compute", "medium", [dear, cheap], message)


def unequal_replay(judge: Judge, whole: Snapshot) -> Iterator[Finding]:
    """Wherever time decides anything: the verdict, the winners or the budget."""
    names = [name for name in judge.measured if not judge.evidence[name].is_checkpoint]
    is_budget = any(whole.rules(name).search.training_time for name in names)
    if not (is_budget or SECONDS in (judge.metric, *judge.sweep.objectives)):
        return
    replayed = _replayed(whole)
    fast, slow = ([n for n in names if (n in replayed) == wanted] for wanted in (True, False))
    if fast and slow:
        message = (
            f"Unequal speeds: {wording.listed(fast)} trained as a CUDA graph, which can be several "
            f"times as fast, and {wording.listed(slow)} did not. Time counts in this contest, so "
            "run a new sweep with `training.capture: false`."
        )
        yield Finding("unequal-speeds", "medium", names, message)


def _replayed(snapshot: Snapshot) -> set[str]:
    return {t.contestant for t in snapshot.trials if t.environment.get(CAPTURED) == "graph"}
