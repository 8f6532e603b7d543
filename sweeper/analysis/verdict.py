"""The verdict: each contestant's winner measured on fresh seeds, and the differences asked for."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import pandas as pd

from sweeper.analysis import sentences
from sweeper.analysis.audit import audit_results
from sweeper.analysis.caveats import cautions, notes
from sweeper.analysis.changes import changes_from_base
from sweeper.analysis.comparison import Comparison
from sweeper.analysis.conditions import Where, narrow, only_arms
from sweeper.analysis.effects import effects
from sweeper.analysis.evidence import Evidence, choose_metric
from sweeper.analysis.intervals import (
    mean_interval,
    standard_deviation,
)
from sweeper.analysis.judge import Judge
from sweeper.analysis.predictions import Predictions, read_predictions
from sweeper.analysis.sampling_error import gap_over_images
from sweeper.record.snapshot import Snapshot
from sweeper.spec import wording
from sweeper.spec.contrasts import asked, mean_difference, rival_pairs
from sweeper.spec.space import arm_of
from sweeper.spec.sweep import COSTS

_PAIR_COLUMNS = [
    *("a", "b", "difference", "low", "high", "significant"),
    *("sampling_low", "sampling_high", "sentence", "equal"),
]


def compare(
    snapshot: Snapshot,
    metric: str | None = None,
    where: Where | None = None,
    arms: Sequence[str] = (),
    flags: str = "",
) -> Comparison:
    """Compare the winners on `metric`, by default the objective's test counterpart."""
    metric = choose_metric(snapshot, metric)
    snapshot = only_arms(snapshot, arms) if arms else snapshot
    snapshot = narrow(snapshot, where) if where else snapshot
    judge, sweep = Judge(snapshot, metric), snapshot.sweep
    pairs = pd.DataFrame(_pairs(judge), columns=_PAIR_COLUMNS)
    pairs, changes = pairs.astype({"significant": bool, "equal": bool}), effects(judge)
    found = [row for frame in (pairs, changes) for row in frame.itertuples()]
    compared = {name for weights in asked(sweep) if judge.can_measure(weights) for name in weights}
    unmeasured = [name for name in sweep.arms if not judge.scores[name]]
    alone = unmeasured if compared else list(sweep.arms)
    training_sets = dict.fromkeys(snapshot.rules(name).training_set for name in sweep.arms)
    return Comparison(
        metric=metric,
        label=sweep.label(metric),
        training_set=wording.listed(training_sets),
        where=dict(where or {}),
        arms=pd.DataFrame([_arm_row(each, metric) for each in judge.evidence.values()]),
        pairs=pairs,
        effects=changes,
        margin=judge.margin,
        extensions=len(snapshot.header.extensions),
        sentences=[
            *(row.sentence for row in sorted(found, key=lambda row: not row.significant)),
            *(sentences.of_one(judge, name) for name in alone),
        ],
        warnings=[*cautions(judge, where), *audit_results(snapshot)],
        notes=list(notes(judge)),
        _changes=[] if snapshot.origins else changes_from_base(snapshot, metric),
    )


def _arm_row(evidence: Evidence, metric: str) -> dict[str, Any]:
    scores = evidence.scores(metric)
    mean, low, high = mean_interval(scores).clipped(metric)
    first = evidence.winner.first if evidence.winner else None
    # A winner's size is known before it is confirmed.
    costed = evidence.complete() or ([first] if first else [])
    costs = pd.DataFrame([trial.metrics for trial in costed], columns=COSTS, dtype=float).mean()
    return {
        **{"arm": arm_of(evidence.arm), "mean": mean, "low": low, "high": high},
        "sd": standard_deviation(scores),
        "seeds": len(scores),
        "diverged": evidence.count("diverged"),
        **{name.removeprefix("cost/"): costs[name] for name in COSTS},
        "config_id": first and first.config_id,
        "config": first and first.point,
        "contestant": evidence.arm,
    }


def _pairs(judge: Judge) -> Iterator[tuple[Any, ...]]:
    @cache
    def runs(name: str) -> list[Predictions]:
        return read_predictions(judge.snapshot, judge.evidence[name].complete(), judge.metric)

    for a, b in filter(judge.can_measure, rival_pairs(judge.sweep)):
        over_seeds = judge.interval(mean_difference([(a, b)]))
        over_images = gap_over_images(runs(a), runs(b))
        yield (
            *(a, b, *over_seeds, over_seeds.excludes_zero, *over_images[1:]),
            sentences.of_pair(judge, a, b, over_seeds, over_images),
            over_seeds.is_within(judge.margin),
        )
