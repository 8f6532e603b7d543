"""The section on the search: what was tried, which options mattered, and what tuning bought."""

import math
from collections import defaultdict

import numpy as np
import pandas as pd
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from sweeper.record.snapshot import Snapshot
from sweeper.report import charts
from sweeper.report.blocks import Chart, Panel, Section, Sheet
from sweeper.report.labels import of_change
from sweeper.report.option_charts import against_option, frame_of, parallel_coordinates
from sweeper.report.theme import arm_colours
from sweeper.spec.metrics import Metric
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


def search_results(snapshot: Snapshot, metric: Metric) -> Section:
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
        section.panels += [_budget(snapshot), _sizes(snapshot)]
    return section


def _configs(sweep: Sweep, tried: list[Tried]) -> Sheet:
    sign = 1 if sweep.objective.is_minimised else -1

    def standing(config: Tried) -> tuple[bool, bool, float]:
        loss = math.inf if math.isnan(config.score) else sign * config.score
        return not config.is_winner, config.state != "complete", loss

    by_arm = [
        sorted((c for c in tried if c.contestant == contestant), key=standing)
        for contestant in sweep.contestants
    ]
    rows = [
        [
            *(config.contestant, wording.settings(config.point) or wording.MISSING),
            "winner" if config.is_winner else config.state,
            wording.score(config.score, sweep.objective),
        ]
        for own in by_arm
        for config in own[:_MAX_CONFIGS_LISTED]
    ]
    caption = f"The configs that were tried, best first, trained on {sweep.training_set}."
    if len(rows) < len(tried):
        caption += f" Each arm's first {_MAX_CONFIGS_LISTED} are here, and all are in configs.csv."
    score = wording.heading(sweep.objective)
    table = Table(caption, ["Arm", "Config", "Outcome", score], rows, 3)
    frame = frame_of(sweep, [config for own in by_arm for config in own], _options(tried))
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
    for contestant, colour in arm_colours(sweep).items():
        if len(sweep.contestants[contestant].searched) < 2:
            continue
        try:
            shares = importance(sweep, contestant, tried)
        except NoImportanceError as reason:
            without[str(reason)].append(contestant)
        else:
            xlabel = f"importance for {sweep.objective.label} (%)"
            chart = charts.bars(shares, colour, xlabel, "not detected")
            section.panels.append(Panel(f"Options of {contestant}", caption, chart))
    section.notes += [
        f"Importance is not shown for {wording.listed(arms, 'or')}, because {reason}."
        for reason, arms in without.items()
    ]


def _effects(sweep: Sweep, changes: Changes, effects: list[GridEffect]) -> Panel:
    colour = arm_colours(sweep)[changes.arm]
    rows = [
        charts.Row(of_change(e.option, e.value, e.base), e.interval, colour, e.differences)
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
    colour = arm_colours(sweep)[changes.arm]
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
    objective = snapshot.sweep.objective
    label = wording.heading(objective)
    learns = SAMPLERS[snapshot.sweep.search.sampler].learns
    axes = charts.new("configs tried", f"best {label}", height=2.4)
    colours, lines = arm_colours(snapshot.sweep), []
    for arm, colour in colours.items():
        best = (best_so_far if learns else expected_best)(snapshot, arm)
        spent = np.arange(1, len(best) + 1)
        style = "steps-post" if learns else "default"
        axes.plot(spent, charts.shown(best, objective), ".-", color=colour, drawstyle=style)
        lines.append(pd.DataFrame({"arm": arm, "configs": spent, objective: np.array(best)}))
    axes.locator_params("x", integer=True, min_n_ticks=1)
    caption = (
        "The best score so far, since what this sampler tries depends on what came before."
        if learns
        else "The mean best score over all the ways to pick that many of the configs."
    ) + (
        " Where curves cross, the ranking depends on the budget. If one is still improving at its "
        "end, more trials may find a better config."
    )
    title = f"{'Best' if learns else 'Expected best'} score against budget"
    return Panel(title, caption, Chart(axes, pd.concat(lines), colours))


def _sizes(snapshot: Snapshot) -> Panel:
    sweep, metric = snapshot.sweep, snapshot.sweep.score
    axes = charts.new("parameters", wording.heading(metric), height=2.4)
    frame = pd.DataFrame(
        {"arm": contestant, "config_id": config.first.config_id}
        | {name: config.mean(name) for name in ("cost/params", metric)}
        for contestant in sweep.contestants
        for config in snapshot.ranking(contestant)
    )
    colours = arm_colours(sweep, set(frame["arm"]))
    for contestant, own in frame.groupby("arm", sort=False):
        scores = charts.shown(own[metric], metric)
        axes.plot(
            own["cost/params"], scores, color=colours[str(contestant)], alpha=0.75, **charts.FILLED
        )
    low, high = axes.dataLim.intervalx
    if high > 10 * low > 0:
        axes.set(xscale="log", xlabel="parameters, log scale")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if high < 1000 * low else (1,)))
        axes.xaxis.set_minor_formatter(NullFormatter())
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    caption = "Each dot is a config that trained to the end."
    return Panel("Score against size", caption, Chart(axes, frame, colours))
