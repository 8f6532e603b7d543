"""The section on the search: what was tried, which options mattered, and what tuning bought."""

import math
from collections import defaultdict

import numpy as np
import pandas as pd
from matplotlib.ticker import EngFormatter

from sweeper.record.snapshot import Snapshot
from sweeper.report import charts
from sweeper.report.blocks import Panel, Section, Sheet
from sweeper.report.option_charts import against_option, frame_of, parallel_coordinates
from sweeper.report.theme import contestant_colours
from sweeper.spec.metrics import PARAMS, Metric
from sweeper.spec.search import SAMPLERS
from sweeper.spec.space import arm_of
from sweeper.spec.sweep import Sweep
from sweeper.text import wording
from sweeper.text.tables import Table
from sweeper.verdict.effects import Changes, GridEffect, changes_from_base, grid_effects
from sweeper.verdict.intervals import Interval
from sweeper.verdict.searches import (
    NoImportanceError,
    Tried,
    best_so_far,
    configs_tried,
    expected_best,
    importance,
    is_association,
)

_MAX_CHANGES_DRAWN = 20
_MAX_CONFIGS_LISTED = 50
_LONGEST_OPEN_TABLE = 15
_CONFIGS = Metric("configs")


def what_mattered(snapshot: Snapshot, metric: Metric) -> Section:
    sweep, tried = snapshot.sweep, configs_tried(snapshot)
    section = Section(
        "What mattered", "What the search tried, and how each option moved the score."
    )
    if not any(config.point for config in tried):
        return section
    section.sheets.append(_configs(sweep, tried))
    ended = [config for config in tried if config.state not in ("running", "interrupted")]
    if all(math.isnan(config.score) for config in ended):
        return section
    for changes in changes_from_base(snapshot, metric):
        section.sheets.append(Sheet(f"changes-{changes.arm}", changes.table, changes.frame))
        if effects := grid_effects(snapshot, changes.arm, changes.metric):
            section.panels.append(_effects(sweep, changes, effects))
        if changes.frame["change"].notna().any():
            section.panels.append(_changes(sweep, changes))
    section.panels += [*_by_option(sweep, ended), *_all_options(sweep, ended)]
    if not sweep.search.runs_in_full and any(config.is_winner for config in tried):
        _add_importance(section, sweep, tried)
        section.panels += [_budget(snapshot), *_sizes(snapshot)]
    return section


def _configs(sweep: Sweep, tried: list[Tried]) -> Sheet:
    sign = 1 if sweep.objective.is_minimised else -1
    scores = [config.score for config in tried if math.isfinite(config.score)]
    spread = np.ptp(np.percentile(scores, [25, 75])) if scores else math.nan

    def standing(config: Tried) -> tuple[bool, bool, float]:
        loss = math.inf if math.isnan(config.score) else sign * config.score
        return not config.is_winner, config.state != "complete", loss

    by_contestant = [
        sorted((c for c in tried if c.contestant == contestant), key=standing)
        for contestant in sweep.contestants
    ]
    rows = [
        [
            *(config.contestant, wording.settings(config.point) or wording.MISSING),
            "winner" if config.is_winner else config.state,
            wording.score(config.score, sweep.objective, spread=spread),
        ]
        for own in by_contestant
        for config in own[:_MAX_CONFIGS_LISTED]
    ]
    caption = f"The configs that were tried, best first{wording.trained_on(sweep.training_set)}."
    if len(rows) < len(tried):
        caption += f" Each arm's first {_MAX_CONFIGS_LISTED} are here, and all are in configs.csv."
    score = wording.heading(sweep.objective)
    table = Table(caption, ["Arm", "Config", "Outcome", score], rows, 3)
    frame = frame_of(sweep, [config for own in by_contestant for config in own], _options(tried))
    return Sheet("configs", table, frame, is_folded=len(rows) > _LONGEST_OPEN_TABLE)


def _options(tried: list[Tried]) -> list[str]:
    return list(dict.fromkeys(option for config in tried for option in config.point))


def _by_option(sweep: Sweep, ended: list[Tried]) -> list[Panel]:
    panels = []
    for option in _options(ended):
        own = [
            c
            for c in ended
            if option in c.point
            if option in sweep.contestants[c.contestant].searched
        ]
        if any(not math.isnan(config.score) for config in own):
            caption = "Each mark is a config, scored during the search."
            if any(len(config.point) > 1 for config in own):
                caption += " Its other options differ too."
            chart = against_option(sweep, own, option)
            panels.append(Panel(f"Score against {option}", caption, chart))
    return panels


def _all_options(sweep: Sweep, ended: list[Tried]) -> list[Panel]:
    panels = []
    for arm in sweep.arm_names:
        own = [c for c in ended if arm_of(c.contestant) == arm and not math.isnan(c.score)]
        if len(own) > 1 and len(sweep.arm(arm).searched) > 1:
            caption = "Each line is a config. It runs down through its values to its score."
            chart = parallel_coordinates(sweep, arm, own)
            panels.append(Panel(f"Parallel coordinates of {arm}", caption, chart))
    return panels


def _add_importance(section: Section, sweep: Sweep, tried: list[Tried]) -> None:
    caption = "Each option's share of what the options explain of the configs' order."
    if is_association(sweep):
        caption += " An association, not an effect: the search adapted or pruned as it went."
    without = defaultdict(list)
    for contestant, colour in contestant_colours(sweep).items():
        if len(sweep.contestants[contestant].searched) < 2:
            continue
        try:
            shares = importance(sweep, contestant, tried)
        except NoImportanceError as reason:
            without[str(reason)].append(contestant)
        else:
            xlabel = f"importance (%) for {sweep.objective.label}"
            chart = charts.bars(shares, colour, xlabel, "not detected")
            section.panels.append(Panel(f"Options of {contestant}", caption, chart))
    section.notes += [
        f"Importance is not shown for {wording.listed(names, 'or')}, because {reason}."
        for reason, names in without.items()
    ]


def _effects(sweep: Sweep, changes: Changes, effects: list[GridEffect]) -> Panel:
    colour = contestant_colours(sweep)[changes.arm]
    rows = [
        charts.Row(
            charts.change_label(e.option, e.value, e.base), e.interval, colour, e.differences
        )
        for e in effects
    ]
    caption = (
        "Each value minus the option's first, between complete configs that are otherwise alike. "
        "The large dot is the mean. If the small dots are far apart, the effect depends on the "
        "other options."
    )
    if not any(effect.interval.is_known for effect in effects):
        caption += " There are no intervals, so luck may explain any of this: raise search.repeats."
    xlabel = f"change in {changes.metric.label}"
    chart = charts.differences(rows, changes.metric, xlabel, dot="pair")
    return Panel(f"Effects in the grid of {changes.arm}", caption, chart)


def _changes(sweep: Sweep, changes: Changes) -> Panel:
    colour = contestant_colours(sweep)[changes.arm]
    known = changes.frame.dropna(subset="change")
    largest = known.loc[known["change"].abs().nlargest(_MAX_CHANGES_DRAWN).index].sort_index()
    rows = [
        charts.Row(row.config, Interval(row.change, row.low, row.high), colour)
        for row in largest.itertuples()
    ]
    caption = "Each config's score minus the base's. Intervals are corrected for their number."
    if len(largest) < len(known):
        caption += f" These are the {len(largest)} largest of {len(known)} changes."
    chart = charts.differences(rows, changes.metric, f"change in {changes.metric.label}")
    return Panel(f"Changes to {changes.arm}", caption, chart)


def _budget(snapshot: Snapshot) -> Panel:
    sweep, objective = snapshot.sweep, snapshot.sweep.objective
    learns = SAMPLERS[sweep.search.sampler].learns
    frame = pd.DataFrame(
        {"arm": contestant, _CONFIGS: spent, objective: best}
        for contestant in sweep.contestants
        for spent, best in enumerate(
            (best_so_far if learns else expected_best)(snapshot, contestant), 1
        )
    )
    axes = charts.new("configs tried", f"best {wording.heading(objective)}", height=2.4)
    line = {"marker": ".", "drawstyle": "steps-post" if learns else "default"}
    chart = charts.by_contestant(axes, frame, _CONFIGS, objective, contestant_colours(sweep), line)
    axes.locator_params("x", integer=True, min_n_ticks=1)
    if not objective.is_share:
        charts.log_scale_if_wide(axes, "y")
    caption = (
        "The best score so far, since what this sampler tries depends on what came before."
        if learns
        else "The mean best score over all the ways to pick that many of the configs."
    ) + (
        " Where curves cross, the ranking depends on the budget. If one is still improving at its "
        "end, more trials may find a better config."
    )
    title = f"{'Best' if learns else 'Expected best'} score against budget"
    return Panel(title, caption, chart)


def _sizes(snapshot: Snapshot) -> list[Panel]:
    sweep, score = snapshot.sweep, snapshot.sweep.score
    frame = pd.DataFrame(
        {"arm": contestant, "config_id": config.first.config_id}
        | {metric: config.mean(metric) for metric in (PARAMS, score)}
        for contestant in sweep.contestants
        for config in snapshot.ranking(contestant)
        if config.has(PARAMS) and config.has(score)
    )
    if frame.empty:
        return []
    axes = charts.new("parameters", wording.heading(score), height=2.4)
    dots = charts.FILLED | {"alpha": 0.75}
    chart = charts.by_contestant(axes, frame, PARAMS, score, contestant_colours(sweep), dots)
    charts.log_scale_if_wide(axes, "x", decades=1)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return [Panel("Score against size", "Each dot is a config that trained to the end.", chart)]
