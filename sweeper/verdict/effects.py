"""What an option is worth: the mean difference between sides that are alike in all else.

The sides are tuned contestants in `effects`, which the verdict judges, and the configs of a grid
or an ablation in `changes_from_base` and `grid_effects`. Those show every config, so no selection
has biased them, and their intervals are over the search's repeats.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from sweeper.record.evidence import figures, score_of
from sweeper.record.precision import bias_of
from sweeper.record.selection import Candidate, each_once
from sweeper.record.snapshot import Snapshot
from sweeper.spec.contrasts import Effect, Weights, effects_among, effects_asked, mean_difference
from sweeper.spec.metrics import Metric, in_split, split_of
from sweeper.spec.settings import ALL
from sweeper.spec.sweep import Sweep
from sweeper.stats.spread import Spread
from sweeper.text import wording
from sweeper.text.tables import Table
from sweeper.verdict import sentences
from sweeper.verdict.intervals import (
    Interval,
    average,
    intervals_together,
    over_seeds,
    standard_deviation,
)
from sweeper.verdict.judge import Judge, key_of

COLUMNS = [
    *("arm", "option", "value", "base", "difference", "low", "high", "significant"),
    *("equal", "depends_on", "sentence", "configs_low", "configs_high"),
]


class _Breakdown(NamedTuple):
    """An effect, apart at each value of another varied option."""

    option: str
    by_value: dict[str, Weights]

    def differences(self) -> Iterator[Weights]:
        first, *others = self.by_value.values()
        for other in others:
            yield other | {name: -weight for name, weight in first.items()}


def with_settings(judge: Judge, frame_of: Callable[[Judge], pd.DataFrame]) -> pd.DataFrame:
    """The rows of the average, and then those of each setting, if the sweep has any."""
    if not judge.by_setting:
        return frame_of(judge)
    frames = [
        frame_of(j).assign(setting=name) for name, j in {ALL: judge, **judge.by_setting}.items()
    ]
    return pd.concat([each for each in frames if len(each)] or frames[:1], ignore_index=True)


def effects(judge: Judge) -> pd.DataFrame:
    """A row for each varied value against its option's base."""
    return with_settings(judge, average_effects)


def average_effects(judge: Judge) -> pd.DataFrame:
    """Without the rows of single settings."""
    asked = [(effect, _breakdowns(judge.sweep, effect)) for effect in effects_asked(judge.sweep)]
    checks = [weights for _, own in asked for each in own for weights in each.differences()]
    # Each dependence is met twice, once from each of its two options.
    distinct = {key_of(each): each for each in checks if judge.can_measure(each)}
    intervals = judge.together(list(distinct.values()))
    found = {key for key, each in zip(distinct, intervals, strict=True) if each.excludes_zero}
    rows = []
    for effect, own in asked:
        decisive = [each for each in own if found.intersection(map(key_of, each.differences()))]
        rows.append(_effect_row(judge, effect, [each.option for each in own], decisive))
    frame = pd.DataFrame(rows, columns=COLUMNS, dtype=object)
    kinds = dict.fromkeys(("difference", "low", "high", "configs_low", "configs_high"), float)
    return frame.astype(kinds | {"significant": bool, "equal": bool})


def _breakdowns(sweep: Sweep, effect: Effect) -> list[_Breakdown]:
    breakdowns = []
    for option in sweep.varied[effect.arm]:
        groups = defaultdict(list)
        for match in effect.matches:
            groups[wording.option_value(sweep.contestants[match[0]].fixed[option])].append(match)
        if len(groups) > 1:
            by_value = {value: mean_difference(matches) for value, matches in groups.items()}
            breakdowns.append(_Breakdown(option, by_value))
    return breakdowns


def _effect_row(
    judge: Judge, effect: Effect, averaged_over: list[str], decisive: list[_Breakdown]
) -> list[Any]:
    change = judge.interval(effect.weights)
    # Effects that cancel on average are not equal to nothing.
    is_equal = judge.is_equal(effect.weights) and not decisive
    sentence = sentences.of_effect(judge, effect, is_equal, averaged_over)
    sentence += "".join(sentences.of_dependence(judge, *each) for each in decisive)
    return [
        *(effect.arm, effect.option, effect.value, effect.base, *change, change.excludes_zero),
        is_equal,
        [each.option for each in decisive],
        sentences.scoped(judge, sentence, effect.weights),
        *judge.of_configs(effect.weights)[1:],
    ]


class _Configs:
    """Those of a grid or an ablation, each with its repeats from every search."""

    def __init__(self, snapshot: Snapshot, contestant: str, metric: Metric) -> None:
        own = snapshot.configs_of(contestant)
        self.by_id = {each.first.config_id: each for each in each_once(own, own, "search")}
        self.metric, self.axes = metric, snapshot.sweep.contestants[contestant].searched
        ignores_seed = snapshot.evidence[contestant].ignores_seed
        alone = {name: _scores_of(config, metric) for name, config in self.by_id.items()}
        self.measured = {
            name: replace(
                each,
                noise=Spread() if ignores_seed else each.noise,
                bias=bias_of(self.by_id[name].search, metric),
            )
            for name, each in over_seeds(alone).items()
        }

    def differences(self, matches: Sequence[list[tuple[str, str]]], count: int) -> list[Interval]:
        """The mean difference in each list of matches, corrected for `count` comparisons."""
        weights = [mean_difference(each) for each in matches]
        return intervals_together(weights, self.measured, self.metric, count)


def _scores_of(config: Candidate, metric: Metric) -> list[float]:
    return figures(config.search, partial(score_of, metric=metric))


class GridEffect(NamedTuple):
    option: str
    value: Any
    base: Any
    interval: Interval
    """Corrected for the number of effects in the arm."""
    differences: list[float]
    """For each pair of scored configs that differ in this option alone."""


def grid_effects(snapshot: Snapshot, contestant: str, metric: Metric) -> list[GridEffect]:
    """Each value against its option's first. Where a config is missing, its pair is left out."""
    configs = _Configs(snapshot, contestant, metric)
    if snapshot.sweep.search.sampler != "grid" or len(configs.axes) < 2:
        return []
    points = {name: configs.by_id[name].first.point for name in configs.measured}
    found = effects_among(contestant, configs.axes, points)
    count = sum(int(axis.count) - 1 for axis in configs.axes.values())
    intervals = configs.differences([effect.matches for effect in found], count)
    means = {name: each.mean for name, each in configs.measured.items()}
    return [
        GridEffect(e.option, e.value, e.base, interval, [means[a] - means[b] for a, b in e.matches])
        for e, interval in zip(found, intervals, strict=True)
    ]


@dataclass(frozen=True, eq=False)
class Changes:
    """Every config of a grid or an ablation, beside its base."""

    arm: str
    metric: Metric
    frame: pd.DataFrame
    """config, seeds, diverged; `M mean` and `M sd` for each metric M like this one; and, in
    `metric`, the change from the base: change, low, high, significant."""
    table: Table


def changes_from_base(snapshot: Snapshot, metric: Metric) -> list[Changes]:
    """For each contestant of a grid or an ablation that has begun two configs."""
    sweep = snapshot.sweep
    if sweep.settings:
        return [
            each for own in snapshot.by_setting.values() for each in changes_from_base(own, metric)
        ]
    if not sweep.search.runs_in_full or not _is_score(metric):
        return []
    if sweep.search.confirm and split_of(metric) == "test":
        # Only winners are tested.
        twin = sweep.metrics.get(in_split(metric, "val"))
        metric = twin or next(iter(_metrics_like(snapshot, "val", metric)), sweep.objective)
    grids = {name: _Configs(snapshot, name, metric) for name in sweep.contestants}
    return [_changes(snapshot, name, each) for name, each in grids.items() if len(each.by_id) > 1]


def _is_score(metric: Metric) -> bool:
    return metric.is_share or metric.is_brief


def _metrics_like(snapshot: Snapshot, split: str, like: Metric) -> list[Metric]:
    """Those of the split that are shown in the same unit."""
    return [
        metric
        for metric in snapshot.metrics
        if split_of(metric) == split and _is_score(metric) and metric.unit == like.unit
    ]


def _changes(snapshot: Snapshot, contestant: str, configs: _Configs) -> Changes:
    metric, points = configs.metric, {name: c.first.point for name, c in configs.by_id.items()}
    first_values = {key: axis.at(0) for key, axis in configs.axes.items()}
    # A grid may start with a point that can't be built.
    base = next((name for name in points if points[name] == first_values), next(iter(points)))
    others = [name for name in points if name != base]
    compared = [name for name in others if {name, base} <= configs.measured.keys()]
    found = configs.differences([[(name, base)] for name in compared], len(others))
    changes = dict(zip(compared, found, strict=True))
    shown = list(dict.fromkeys([*_metrics_like(snapshot, split_of(metric), metric), metric]))

    rows = []
    for name in (base, *others):
        changed = {key: value for key, value in points[name].items() if value != points[base][key]}
        title = (
            wording.settings(changed) if name != base else f"base: {wording.settings(points[base])}"
        )
        change = changes.get(name, Interval())
        rows.append(
            {"config": title, **_levels(configs.by_id[name], metric, shown)}
            | {"change": change.estimate, "low": change.low, "high": change.high}
            | {"significant": change.excludes_zero}
        )
    frame = pd.DataFrame(rows)
    brief = list(dict.fromkeys([*(each for each in shown if each.is_brief), metric]))
    contestant = wording.in_setting(contestant, snapshot.sweep.setting)
    title = contestant + wording.trained_on(snapshot.sweep.training_set)
    return Changes(contestant, metric, frame, _table(title, metric, brief, frame))


def _levels(config: Candidate, metric: Metric, shown: list[Metric]) -> dict[str, float]:
    row: dict[str, float] = {
        "seeds": sum(t.state == "complete" and metric in t.metrics for t in config.search),
        "diverged": sum(trial.state == "diverged" for trial in config.search),
    }
    for each in shown:
        scores = _scores_of(config, each)
        row |= {f"{each} mean": average(scores), f"{each} sd": standard_deviation(scores)}
    return row


def _table(title: str, metric: Metric, shown: list[Metric], frame: pd.DataFrame) -> Table:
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
    level, gap = (" in %", " in points") if metric.is_share else ("", "")
    caption = (
        f"{title}: mean ± sd{level}, and the change from the base in {metric.label}{gap}. "
        f"Intervals are corrected for {wording.counted(len(rows) - 1, 'comparison')}; * marks "
        "those that exclude zero."
    )
    columns = ["Config", "Seeds", *(each.label for each in shown), "Change", "95% interval"]
    return Table(caption, columns, rows)
