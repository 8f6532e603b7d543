"""The verdict: each arm's winner measured on fresh seeds, and every pair's difference."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import pandas as pd

from sweeper.analysis.audit import audit_results
from sweeper.analysis.changes import changes_from_base
from sweeper.analysis.comparison import Comparison
from sweeper.analysis.conditions import Where, narrow
from sweeper.analysis.evidence import Evidence, choose_metric, gather
from sweeper.analysis.intervals import (
    Interval,
    bootstrap_interval,
    mean_interval,
    standard_deviation,
    welch_interval,
)
from sweeper.analysis.predictions import Predictions, read_predictions, share_right
from sweeper.record.snapshot import Snapshot
from sweeper.spec import wording
from sweeper.spec.sweep import COSTS, Sweep, is_accuracy, is_minimised

_PAIR_COLUMNS = [
    *("a", "b", "difference", "low", "high", "significant"),
    *("sampling_low", "sampling_high", "sentence"),
]


def compare(
    snapshot: Snapshot, metric: str | None = None, where: Where | None = None
) -> Comparison:
    """Compare the arms' winners on `metric`, by default the objective's test counterpart."""
    sweep, metric = snapshot.sweep, choose_metric(snapshot, metric)
    if where:
        snapshot = narrow(snapshot, where)
    arms = gather(snapshot)
    measured = [each for each in arms if each.scores(metric)]
    # Where the same seeds pick a winner and measure it, any pair of configs might have been the
    # one reported. Intervals that hold for them all together hold for the lucky pair too.
    comparisons = sum(a.picked_from * b.picked_from for a, b in combinations(measured, 2))
    pairs = pd.DataFrame(_pairs(snapshot, measured, metric, comparisons), columns=_PAIR_COLUMNS)
    found_first = pairs.sort_values("significant", ascending=False, kind="stable")["sentence"]
    alone = [each for each in arms if len(measured) == 1 or not each.scores(metric)]
    warnings = audit_results(snapshot)
    if (state := snapshot.header.state) != "finished":
        warnings.insert(0, f"The sweep is not finished ({state}), so its winners may change.")
    if where and sweep.search.confirm and any(each.winner and not each.seeds for each in arms):
        warnings.append(
            "Only an arm's overall winner is confirmed. To measure the best config with "
            f"{wording.settings(where)}, fix that in a new sweep."
        )
    return Comparison(
        metric=metric,
        label=sweep.label(metric),
        training_set=sweep.training_set,
        where=dict(where or {}),
        arms=pd.DataFrame([_arm_row(each, metric) for each in arms]),
        pairs=pairs.astype({"significant": bool}),
        sentences=[*found_first, *(_lone_sentence(sweep, each, metric) for each in alone)],
        warnings=warnings,
        notes=list(_notes(sweep, arms, metric, comparisons)),
        _changes=changes_from_base(snapshot, metric),
    )


def _arm_row(evidence: Evidence, metric: str) -> dict[str, Any]:
    scores = evidence.scores(metric)
    mean, low, high = mean_interval(scores)
    first = evidence.winner.first if evidence.winner else None
    # A winner's size is known before it is confirmed.
    costed = evidence.complete() or ([first] if first else [])
    costs = pd.DataFrame([trial.metrics for trial in costed], columns=COSTS, dtype=float).mean()
    return {
        **{"arm": evidence.arm, "mean": mean, "low": low, "high": high},
        "sd": standard_deviation(scores),
        "seeds": len(scores),
        "diverged": evidence.count("diverged"),
        **{name.removeprefix("cost/"): costs[name] for name in COSTS},
        "config_id": first and first.config_id,
        "config": first and first.point,
    }


def _pairs(
    snapshot: Snapshot, arms: list[Evidence], metric: str, comparisons: int
) -> Iterator[tuple[Any, ...]]:
    pairs = list(combinations(arms, 2))
    runs = {
        each.arm: read_predictions(snapshot, each.complete(), metric)
        for each in (arms if pairs and is_accuracy(metric) else [])
    }
    for a, b in pairs:
        over_seeds = welch_interval(a.scores(metric), b.scores(metric), comparisons)
        over_images = _over_images(runs.get(a.arm), runs.get(b.arm))
        sentence = _pair_sentence(snapshot.sweep, a, b, metric, over_seeds, over_images)
        yield (a.arm, b.arm, *over_seeds, over_seeds.excludes_zero, *over_images[1:], sentence)


def _over_images(a: list[Predictions] | None, b: list[Predictions] | None) -> Interval:
    if not a or not b:
        return Interval()
    return bootstrap_interval(share_right(a) - share_right(b), a[0].source)


def _pair_sentence(
    sweep: Sweep, a: Evidence, b: Evidence, metric: str, over_seeds: Interval, over_images: Interval
) -> str:
    if (over_seeds.estimate < 0) != is_minimised(metric):
        a, b, over_seeds = b, a, over_seeds.negated()
    on = f"on {sweep.label(metric)}"
    lead = wording.gap(over_seeds.estimate, metric)
    if not over_seeds.is_known:
        few = min(len(a.scores(metric)), len(b.scores(metric))) < 2
        why = "one seed can't" if few else "seeds that all score the same can't"
        cure = f" Raise search.{'confirm' if sweep.search.confirm else 'repeats'}." if few else ""
        return (
            f"No verdict between {a.arm} and {b.arm} {on}: they are {lead} apart, "
            f"but {why} show how much of that is luck.{cure}"
        )
    interval = f"95% interval {wording.span(over_seeds.low, over_seeds.high, metric, '+')}"
    if over_seeds.excludes_zero:
        sentence = (
            f"The best {a.arm} config is better than the best {b.arm} config {on}, "
            f"by {lead} ({interval})."
        )
        if over_images.is_known and not over_images.excludes_zero:
            sentence += " That holds on these images; another sample of them could reverse it."
    else:
        reach = max(abs(over_seeds.low), abs(over_seeds.high))
        is_boundless = is_accuracy(metric) and reach >= 1
        hidden = "any size" if is_boundless else f"up to {wording.gap(reach, metric)}"
        sentence = (
            f"No difference was detected between {a.arm} and {b.arm} {on}: {a.arm} leads by "
            f"{lead} ({interval}), and a gap of {hidden} could be hiding."
        )
    for each in (a, b):
        if diverged := each.count("diverged"):
            sentence += (
                f" This leaves out {wording.counted(diverged, 'diverged seed')} of {each.arm}."
            )
    return sentence


def _lone_sentence(sweep: Sweep, evidence: Evidence, metric: str) -> str:
    arm, label, scores = evidence.arm, sweep.label(metric), evidence.scores(metric)
    if evidence.winner is None:
        return f"{arm} has no complete config."
    if not evidence.complete():
        return f"The winner of {arm} has no complete confirmation, so it has no score."
    if not scores:
        return f"The winner of {arm} was not scored on {label}."
    mean = mean_interval(scores)
    interval = (
        f"95% interval {wording.span(mean.low, mean.high, metric)}, " if mean.is_known else ""
    )
    rivals = " No other arm has a score." if len(sweep.arms) > 1 else ""
    return (
        f"The best {arm} config scores {wording.level(mean.estimate, metric)} on {label} "
        f"({interval}{wording.counted(len(scores), 'seed')}).{rivals}"
    )


def _notes(sweep: Sweep, arms: list[Evidence], metric: str, comparisons: int) -> Iterator[str]:
    rule = f"Each arm's winner was chosen by {sweep.label(sweep.objective)}"
    if sweep.objective == "val/clean":
        yield f"{rule}: on clean validation data, without a look at any shift."
    elif is_accuracy(sweep.objective):
        yield f"{rule}: on shifted validation data, so the search has seen that kind of shift."
    else:
        yield f"{rule}, without regard to accuracy."
    if sweep.search.confirm:
        yield "Figures are from fresh seeds, trained after the choice; no search trial counts."
    elif all(each.picked_from == 1 for each in arms):
        yield "Figures are from the repeats of each arm's only config."
    else:
        yield (
            "Figures are from the same repeats that picked each winner, so they lean high, and a "
            "pair's interval is widened for every pair of configs that could have won. Set "
            "search.confirm to measure on fresh seeds, which gives narrower intervals."
        )
    if metric.partition("/")[2] in sweep.zero_shot:
        yield "Zero-shot: the models were trained on single objects and are scored on pairs."
    corrected = f", widened for {comparisons:,} comparisons (Bonferroni)" if comparisons > 1 else ""
    yield (
        f"Intervals over seeds are Student's for an arm and Welch's for a pair{corrected}. They "
        "leave out the luck of the search, the choice of space and the one training set: they "
        "compare these configs, not the architectures at their best."
    )
    if comparisons and is_accuracy(metric):
        yield (
            "The interval over images is a paired bootstrap over source objects, with the trained "
            "models held fixed. It stands beside the verdict and doesn't decide it."
        )
