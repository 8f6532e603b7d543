"""What mattered: the change that each config of a grid or an ablation makes."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import pandas as pd

from sweeper.record.evidence import figures, score_of
from sweeper.record.selection import Candidate
from sweeper.record.snapshot import Snapshot
from sweeper.spec.metrics import in_split
from sweeper.text import wording
from sweeper.text.tables import Table
from sweeper.verdict.intervals import (
    Interval,
    average,
    intervals_together,
    over_seeds,
    standard_deviation,
)
from sweeper.verdict.metric_choice import accuracies
from sweeper.vision.metrics import is_accuracy
from sweeper.vision.problem import problem_of


@dataclass(frozen=True, eq=False)
class Changes:
    """Every config of a grid or an ablation arm, beside the arm's base."""

    arm: str
    metric: str
    frame: pd.DataFrame
    """config, seeds, diverged; `M mean` and `M sd` for each accuracy M; and, in `metric`, the
    change from the base: change, low, high, significant."""
    table: Table


def changes_from_base(snapshot: Snapshot, metric: str) -> list[Changes]:
    """For each arm of a grid or an ablation that has begun two configs.

    From the search's repeats: every config is shown, so no selection has biased them.
    """
    sweep = snapshot.sweep
    if not sweep.search.runs_in_full or not is_accuracy(metric):
        return []
    if sweep.search.confirm and metric.startswith("test/"):
        # Only winners are tested.
        metric = (
            in_split(metric, "val")
            if in_split(metric, "val") in problem_of(sweep).accuracies
            else "val/clean"
        )
    arms = (across_searches(snapshot, contestant) for contestant in sweep.contestants)
    return [_changes(snapshot, configs, metric) for configs in arms if len(configs) > 1]


def across_searches(snapshot: Snapshot, contestant: str) -> list[Candidate]:
    """Each config once, with its seeds from every search, as a grid tries the same in each."""
    merged: dict[str, Candidate] = defaultdict(Candidate)
    for config in snapshot.candidates:
        if config.first.contestant == contestant:
            merged[config.first.config_id].search += config.search
    return list(merged.values())


def _changes(snapshot: Snapshot, configs: list[Candidate], metric: str) -> Changes:
    sweep, contestant, split = snapshot.sweep, configs[0].first.contestant, metric.partition("/")[0]
    shown = [name for name in accuracies(snapshot) if name.startswith(f"{split}/")]
    first_values = {key: axis.at(0) for key, axis in sweep.contestants[contestant].searched.items()}
    # A grid may start with a point that can't be built.
    base = next((each for each in configs if each.first.point == first_values), configs[0])
    others = [config for config in configs if config is not base]
    measured = over_seeds({c.first.key: scores_of(c, metric) for c in configs})
    asked = {c.first.key: {c.first.key: 1.0, base.first.key: -1.0} for c in others}
    asked = {key: weights for key, weights in asked.items() if weights.keys() <= measured.keys()}
    found = intervals_together(list(asked.values()), measured, metric, len(others))
    changes = dict(zip(asked, found, strict=True))

    rows = []
    for config in (base, *others):
        point = config.first.point
        row: dict[str, object] = {
            "config": wording.settings(
                {k: v for k, v in point.items() if v != base.first.point[k]}
            ),
            "seeds": sum(t.state == "complete" and metric in t.metrics for t in config.search),
            "diverged": sum(trial.state == "diverged" for trial in config.search),
        }
        for name in shown:
            scores = scores_of(config, name)
            row[f"{name} mean"] = average(scores)
            row[f"{name} sd"] = standard_deviation(scores)
        if config is base:
            row["config"] = f"base: {wording.settings(point)}"
        change = changes.get(config.first.key, Interval())
        row |= {"change": change.estimate, "low": change.low, "high": change.high}
        rows.append(row | {"significant": change.excludes_zero})
    frame = pd.DataFrame(rows)
    briefly = list(dict.fromkeys([*problem_of(sweep).suite.overview(shown), metric]))
    return Changes(contestant, metric, frame, _table(snapshot, contestant, metric, briefly, frame))


def scores_of(config: Candidate, metric: str) -> list[float]:
    """Of its repeats, with those that diverged."""
    return figures(config.search, partial(score_of, metric=metric))


def _table(
    snapshot: Snapshot, arm: str, metric: str, shown: list[str], frame: pd.DataFrame
) -> Table:
    sweep = snapshot.sweep
    rows = [
        [
            row["config"],
            wording.seeds(row["seeds"], row["diverged"]),
            *(wording.mean_and_sd(row[f"{m} mean"], row[f"{m} sd"], m) for m in shown),
            wording.score(row["change"], metric, "+"),
            wording.span(row["low"], row["high"], metric, "+")
            + (" *" if row["significant"] else ""),
        ]
        for row in frame.to_dict("records")
    ]
    caption = (
        f"{arm}, trained on {sweep.training_set}: mean ± sd in %, and the change from the base in "
        f"{sweep.label(metric)} in points. Intervals are corrected for "
        f"{wording.counted(len(rows) - 1, 'comparison')}; * marks those that exclude zero."
    )
    columns = ["Config", "Seeds", *map(sweep.label, shown), "Change", "95% interval"]
    return Table(caption, columns, rows)
