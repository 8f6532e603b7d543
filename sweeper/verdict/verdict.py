"""The verdict: each contestant's winner measured on fresh seeds, and the differences asked for."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from sweeper.errors import InputError
from sweeper.record.evidence import Evidence, score_of
from sweeper.record.snapshot import Snapshot
from sweeper.spec.contrasts import mean_difference, rival_pairs
from sweeper.spec.settings import ALL, describe_settings
from sweeper.spec.space import arm_of
from sweeper.text import wording
from sweeper.verdict import sentences
from sweeper.verdict.audit import audit
from sweeper.verdict.comparison import Comparison
from sweeper.verdict.compute import compute_frame, unequal_compute, unequal_replay
from sweeper.verdict.deciding import next_step
from sweeper.verdict.effects import changes_from_base, effects, with_settings
from sweeper.verdict.findings import Finding, most_severe_first
from sweeper.verdict.headline import headline
from sweeper.verdict.intervals import Interval, standard_deviation
from sweeper.verdict.judge import Judge
from sweeper.verdict.query import (
    Where,
    by_criterion,
    choose_metric,
    narrow,
    only_arms,
    only_settings,
)

_COSTS = ("cost/params", "cost/inference_params", "cost/flops", "cost/seconds")
_MANY_PAIRS = 6
_PAIR_COLUMNS = [
    *("a", "b", "difference", "low", "high", "significant"),
    *("sampling_low", "sampling_high", "sentence", "equal", "configs_low", "configs_high"),
]


def compare(
    snapshot: Snapshot,
    metric: str | None = None,
    where: Where | None = None,
    arms: Sequence[str] = (),
    flags: str = "",
    chosen_by: str | None = None,
) -> Comparison:
    """Compare the winners on `metric`, by default the objective's test counterpart.

    `flags` are what a command needs in order to find the sweep.
    """
    metric = choose_metric(snapshot, metric)
    whole = by_criterion(snapshot, chosen_by) if chosen_by else snapshot
    asked_for = dict(where or {})
    all_configs, where = only_settings(whole, asked_for)
    all_trials = only_arms(all_configs, arms) if arms else all_configs
    snapshot = narrow(all_trials, where) if where else all_trials
    judge, sweep = Judge(snapshot, metric, all_configs if where else None), snapshot.sweep
    if chosen_by not in (None, sweep.criteria[0]):
        _require_all_scored(judge)
    pairs, changes = with_settings(judge, _pair_frame), effects(judge)
    rows = [row for frame in (pairs, changes) for row in frame.itertuples()]
    found = [row for row in rows if getattr(row, "setting", ALL) == ALL]
    if len(pairs) > _MANY_PAIRS:
        found.sort(key=lambda row: _standing(judge, row))
    found.sort(key=lambda row: not row.significant)
    if judge.by_setting and not judge.has_folds:
        found += [row for row in rows if row.setting != ALL and row.significant]
    compared = {name for weights in judge.asked for name in weights}
    unmeasured = [name for name in sweep.contestants if not judge.scores[name]]
    alone = unmeasured if compared else list(sweep.contestants)
    training_sets = dict.fromkeys(snapshot.rules(name).training_set for name in sweep.contestants)
    training_set = wording.listed([each for each in training_sets if each] or [""])
    # Further trials would confirm each search's own winner, and not the best with these values.
    is_tuned = any(
        key in space.searched for space in sweep.contestants.values() for key in where or ()
    )
    step = None if is_tuned and sweep.search.confirm else next_step(judge, whole, flags)
    findings = most_severe_first(
        [
            *audit(snapshot),
            *unequal_compute(judge, all_trials),
            *unequal_replay(judge, all_trials),
            *_unconfirmed(judge, where),
        ]
    )
    return Comparison(
        metric=metric,
        label=metric.label,
        training_set=wording.in_setting(training_set, sweep.setting),
        where=asked_for,
        chosen_by=chosen_by,
        arms=_arm_frame(judge),
        pairs=pairs,
        effects=changes,
        compute=compute_frame(all_trials),
        margin=judge.margin,
        extensions=len(snapshot.header.extensions),
        headline=headline(judge, findings, where or {}),
        sentences=[
            *sentences.of_guessers(judge),
            *(row.sentence for row in found),
            *(sentences.of_one(judge, name) for name in alone),
            *sentences.of_ties(judge),
            *([f"{step.sentence} `{step.command}`"] if step else []),
        ],
        command=step.command if step else None,
        findings=findings,
        notes=list(dict.fromkeys(sentences.notes(judge))),
        _changes=[] if snapshot.origins else changes_from_base(snapshot, metric),
        _examples=judge.examples,
        _by_setting={name: _arm_frame(own) for name, own in judge.by_setting.items()},
        _averaged_over=describe_settings(sweep.settings) if sweep.settings else "",
    )


def _require_all_scored(judge: Judge) -> None:
    """Those that are scored first have also won by the first objective, so they are no sample."""
    searches = [search for each in judge.evidence.values() for search in each.searches]
    if lacking := sum(all(score_of(t, judge.metric) is None for t in s.seeds) for s in searches):
        raise InputError(
            f"chosen_by: {lacking} of the {len(searches)} winners by {judge.sweep.chosen_by} have "
            f"no fresh seed with a score on {judge.metric}, and the others would mislead. If they "
            "have yet to be confirmed, run the sweep again, and let it end."
        )


def _standing(judge: Judge, row: Any) -> list[float]:
    """Among many pairs, those of the leader come first, its closest rivals at their head."""
    sides = (row.a, row.b) if hasattr(row, "a") else ()
    return sorted(-judge.direction * judge.levels[name].estimate for name in sides) or [math.inf]


def _unconfirmed(judge: Judge, where: Where | None) -> Iterator[Finding]:
    evidence = judge.evidence.values()
    names = [each.contestant for each in evidence if not all(s.seeds for s in each.searches)]
    if where and names:
        message = (
            "Only an arm's overall winner is confirmed. To measure the best config with "
            f"{wording.settings(where)}, vary that option in a new sweep."
        )
        yield Finding("unconfirmed-query", "low", names, message)


def _arm_frame(judge: Judge) -> pd.DataFrame:
    return pd.DataFrame([_arm_row(judge, each) for each in judge.evidence.values()])


def _arm_row(judge: Judge, evidence: Evidence) -> dict[str, Any]:
    scores = judge.scores[evidence.contestant]
    of_configs = judge.of_configs({evidence.contestant: 1})
    mean, low, high = judge.levels.get(evidence.contestant, Interval())
    first = evidence.winner.first if evidence.winner and not judge.by_setting else None
    # A winner's size is known before it is confirmed.
    costed = evidence.complete() or ([first] if first else [])
    costs = pd.DataFrame([trial.metrics for trial in costed], columns=_COSTS, dtype=float).mean()
    return {
        **{"arm": arm_of(evidence.contestant), "mean": mean, "low": low, "high": high},
        "sd": math.nan if judge.by_setting else standard_deviation(scores),
        "seeds": len(evidence.complete(judge.metric)),
        "diverged": evidence.count("diverged"),
        **{name.removeprefix("cost/"): costs[name] for name in _COSTS},
        "config_id": first and first.config_id,
        "config": first and first.point,
        "contestant": evidence.contestant,
        **{"configs_low": of_configs.low, "configs_high": of_configs.high},
        "searches": sum(bool(search.seeds) for search in evidence.searches),
        "at_chance": evidence.contestant in judge.guessing,
    }


def _pair_frame(judge: Judge) -> pd.DataFrame:
    pairs = pd.DataFrame(_pairs(judge), columns=_PAIR_COLUMNS)
    return pairs.astype({"significant": bool, "equal": bool})


def _pairs(judge: Judge) -> Iterator[tuple[Any, ...]]:
    pairs = list(filter(judge.can_measure, rival_pairs(judge.sweep)))
    sampling: dict[tuple[str, str], Interval] = {}
    for trainer in () if judge.by_setting else judge.sweep.trainers:
        sampling |= trainer.sampling_errors(judge, pairs)
    for pair in pairs:
        weights = mean_difference([pair])
        gap, over_examples = judge.interval(weights), sampling.get(pair, Interval())
        yield (
            *(*pair, *gap, gap.excludes_zero, *over_examples[1:]),
            sentences.scoped(judge, sentences.of_pair(judge, weights, over_examples), weights),
            judge.is_equal(weights),
            *judge.of_configs(weights)[1:],
        )
