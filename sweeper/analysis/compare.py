"""The verdict: each arm's winner measured on fresh seeds, and every pair's difference."""

import json
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import pandas as pd

from sweeper import wording
from sweeper.analysis.audit import audit_results
from sweeper.analysis.evidence import Evidence, choose_metric, gather
from sweeper.analysis.intervals import (
    Interval,
    bootstrap_interval,
    mean_interval,
    standard_deviation,
    welch_interval,
)
from sweeper.analysis.predictions import Predictions, read_predictions, share_right
from sweeper.analysis.tables import Table
from sweeper.record.snapshot import Snapshot
from sweeper.spec.sweep import COSTS, Sweep, is_accuracy, is_minimised

_PAIR_COLUMNS = [
    *("a", "b", "difference", "low", "high", "significant"),
    *("sampling_low", "sampling_high", "sentence"),
]


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    metric: str
    label: str
    """The metric as it is shown."""
    training_set: str
    arms: pd.DataFrame
    """arm, mean, low, high, sd, seeds, diverged, the four costs, config_id and config."""
    pairs: pd.DataFrame
    """`difference` is a less b; `significant` is whether `low` to `high` excludes zero.
    `sampling_low` and `sampling_high` give the error from the choice of scored images."""
    sentences: list[str]
    """The verdict on each pair, and on each arm that is in none."""
    warnings: list[str]
    notes: list[str]
    """How the winners were chosen and measured, and what the intervals leave out."""

    def __repr__(self) -> str:
        blocks = [_paragraphs(self.sentences), *map(str, self.tables().values())]
        blocks += [_paragraphs(self.warnings, "Warning: "), _paragraphs(self.notes)]
        return "\n\n".join(filter(None, blocks))

    def tables(self) -> dict[str, Table]:
        pairs = {"pairs": self._pair_table()} if len(self.pairs) else {}
        return {"arms": self._arm_table(), **pairs}

    def to_markdown(self) -> str:
        return "\n".join(table.to_markdown() for table in self.tables().values())

    def to_latex(self) -> str:
        return "\n".join(table.to_latex() for table in self.tables().values())

    def to_json(self) -> dict[str, Any]:
        """Plain data, with None for what is unknown."""
        frames = {"arms": self.arms, "pairs": self.pairs}
        return vars(self) | {
            name: json.loads(frame.to_json(orient="records", double_precision=15))
            for name, frame in frames.items()
        }

    def _arm_table(self) -> Table:
        rows = [
            [
                row["arm"],
                wording.score(row["mean"], self.metric),
                wording.span(row["low"], row["high"], self.metric),
                wording.seeds(row["seeds"], row["diverged"]),
                wording.size(row["params"]),
                wording.size(row["flops"]),
                wording.duration(row["seconds"]),
            ]
            for row in self.arms.to_dict("records")
        ]
        mean = wording.heading(self.label, self.metric)
        columns = ["Arm", mean, "95% interval", "Seeds", "Parameters", "FLOPs", "Training"]
        return Table(f"Each arm's winner, trained on {self.training_set}.", columns, rows)

    def _pair_table(self) -> Table:
        rows = [
            [
                f"{pair.a} − {pair.b}",
                wording.score(pair.difference, self.metric, "+"),
                wording.span(pair.low, pair.high, self.metric, "+"),
                wording.span(pair.sampling_low, pair.sampling_high, self.metric, "+"),
                "yes" if pair.significant else "no",
            ]
            for pair in self.pairs.itertuples()
        ]
        unit = ", in points" if is_accuracy(self.metric) else ""
        columns = ["Pair", "Difference", "95% over seeds", "95% over images", "Significant"]
        caption = f"Differences in {self.label}{unit}, trained on {self.training_set}."
        return Table(caption, columns, rows)


def compare(snapshot: Snapshot, metric: str | None = None) -> Comparison:
    """Compare the arms' winners on `metric`, by default the objective's test counterpart."""
    sweep, metric = snapshot.sweep, choose_metric(snapshot, metric)
    arms = gather(snapshot)
    measured = [each for each in arms if each.scores(metric)]
    pairs = pd.DataFrame(_pairs(snapshot, measured, metric), columns=_PAIR_COLUMNS)
    alone = [each for each in arms if len(measured) == 1 or not each.scores(metric)]
    warnings = audit_results(snapshot)
    if (state := snapshot.header.state) != "finished":
        warnings.insert(0, f"The sweep is not finished ({state}), so its winners may change.")
    return Comparison(
        metric=metric,
        label=sweep.label(metric),
        training_set=sweep.training_set,
        arms=pd.DataFrame([_arm_row(each, metric) for each in arms]),
        pairs=pairs.astype({"significant": bool}),
        sentences=[*pairs["sentence"], *(_lone_sentence(sweep, each, metric) for each in alone)],
        warnings=warnings,
        notes=list(_notes(snapshot, metric, len(pairs))),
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


def _pairs(snapshot: Snapshot, arms: list[Evidence], metric: str) -> Iterator[tuple[Any, ...]]:
    pairs = list(combinations(arms, 2))
    runs = {
        each.arm: read_predictions(snapshot, each.complete(), metric)
        for each in (arms if pairs and is_accuracy(metric) else [])
    }
    for a, b in pairs:
        over_seeds = welch_interval(a.scores(metric), b.scores(metric), len(pairs))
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
        hidden = wording.gap(max(abs(over_seeds.low), abs(over_seeds.high)), metric)
        sentence = (
            f"No difference was detected between {a.arm} and {b.arm} {on}: {a.arm} leads by "
            f"{lead} ({interval}), and a gap of up to {hidden} could be hiding."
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
    return (
        f"The best {arm} config scores {wording.level(mean.estimate, metric)} on {label} "
        f"({interval}{wording.counted(len(scores), 'seed')}). No other arm has a score."
    )


def _notes(snapshot: Snapshot, metric: str, pairs: int) -> Iterator[str]:
    sweep = snapshot.sweep
    rule = f"Each arm's winner was chosen by {sweep.label(sweep.objective)}"
    if sweep.objective == "val/clean":
        yield f"{rule}: on clean validation data, without a look at any shift."
    elif is_accuracy(sweep.objective):
        yield f"{rule}: on shifted validation data, so the search has seen that kind of shift."
    else:
        yield f"{rule}, without regard to accuracy."
    if sweep.search.confirm:
        yield "Figures are from fresh seeds, trained after the choice; no search trial counts."
    elif len(snapshot.candidates) <= len(sweep.arms):
        yield "Figures are from the repeats of each arm's only config."
    else:
        yield (
            "Figures are from the same repeats that picked each winner, so they lean high, and "
            "more so in an arm with more configs. Set search.confirm to measure on fresh seeds."
        )
    if metric.partition("/")[2] in sweep.zero_shot:
        yield "Zero-shot: the models were trained on single objects and are scored on pairs."
    corrected = f", widened for {pairs} comparisons (Bonferroni)" if pairs > 1 else ""
    yield (
        f"Intervals over seeds are Student's for an arm and Welch's for a pair{corrected}. They "
        "leave out the luck of the search, the choice of space and the one training set: they "
        "compare these configs, not the architectures at their best."
    )
    if pairs and is_accuracy(metric):
        yield (
            "The interval over images is a paired bootstrap over source objects, with the trained "
            "models held fixed. It stands beside the verdict and doesn't decide it."
        )


def _paragraphs(texts: list[str], lead: str = "") -> str:
    wrapper = textwrap.TextWrapper(100, lead, "  ", break_long_words=False, break_on_hyphens=False)
    return "\n".join(map(wrapper.fill, texts))
