"""The section on the search: which options mattered, and what tuning and size bought."""

import numpy as np
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from sweeper.analysis.changes import Changes, best_by_budget, changes_from_base
from sweeper.analysis.evidence import validation_metric
from sweeper.analysis.importance import MIN_CONFIGS, importance, is_association
from sweeper.analysis.intervals import Interval
from sweeper.record.snapshot import Snapshot
from sweeper.report import charts
from sweeper.report.blocks import Panel, Section, Sheet, arm_colours
from sweeper.spec import wording

_MAX_CHANGES_DRAWN = 20


def search_results(snapshot: Snapshot, metric: str) -> Section:
    sweep, colours = snapshot.sweep, arm_colours(snapshot.sweep)
    section = Section("What mattered", "What the search found out about each arm's options.")
    searched = [name for name, arm in sweep.arms.items() if arm.searched]
    if not searched or not any(map(snapshot.winner, sweep.arms)):
        return section
    if sweep.search.runs_in_full:
        for changes in changes_from_base(snapshot, metric):
            section.sheets.append(Sheet(f"changes-{changes.arm}", changes.table, changes.frame))
            if changes.frame["change"].notna().any():
                section.panels.append(_changes(snapshot, changes))
    else:
        section.panels += [_budget(snapshot), _sizes(snapshot)]
    if sweep.search.sampler == "ablation":
        return section

    caption = (
        f"Optuna's PED-ANOVA: what sets the best configs by {sweep.label(sweep.objective)} apart."
    )
    if is_association(sweep):
        caption += " An association, not an effect: the search adapted or pruned as it went."
    shares = {arm: importance(snapshot, arm) for arm in searched}
    for arm in filter(shares.get, searched):
        chart = charts.bars(shares[arm], colours[arm], "importance (%)")
        section.panels.append(Panel(f"Options of {arm}", caption, chart))
    if without := [arm for arm in searched if not shares[arm]]:
        section.notes.append(
            f"No importances for {wording.listed(without, 'or')}: they need two searched options "
            f"and {MIN_CONFIGS} finished configs whose scores differ."
        )
    return section


def _changes(snapshot: Snapshot, changes: Changes) -> Panel:
    colour = arm_colours(snapshot.sweep)[changes.arm]
    known = changes.frame.dropna(subset="change")
    largest = known.loc[known["change"].abs().nlargest(_MAX_CHANGES_DRAWN).index].sort_index()
    rows = [
        charts.Row(row.config, Interval(row.change, row.low, row.high), colour)
        for row in largest.itertuples()
    ]
    xlabel = f"change in {snapshot.sweep.label(changes.metric)} (points)"
    caption = "Each config's score minus the base's, with its corrected 95% interval."
    if len(largest) < len(known):
        caption += f" These are the {len(largest)} largest of {len(known)} changes."
    chart = charts.intervals(rows, changes.metric, xlabel, mark_zero=True)
    return Panel(f"Changes to {changes.arm}", caption, chart)


def _budget(snapshot: Snapshot) -> Panel:
    objective = snapshot.sweep.objective
    label = wording.heading(snapshot.sweep.label(objective), objective)
    axes = charts.new("configs tried", f"best {label}")
    colours = arm_colours(snapshot.sweep)
    for arm, colour in colours.items():
        best = charts.shown(best_by_budget(snapshot, arm), objective)
        axes.plot(np.arange(1, len(best) + 1), best, ".-", color=colour, drawstyle="steps-post")
    axes.locator_params("x", integer=True)
    caption = "If a curve is still improving at its end, more trials may find a better config."
    return Panel("Best score against budget", caption, charts.render(axes, colours))


def _sizes(snapshot: Snapshot) -> Panel:
    sweep, metric = snapshot.sweep, validation_metric(snapshot.sweep)
    axes = charts.new("parameters", wording.heading(sweep.label(metric), metric))
    complete = [each for each in snapshot.candidates if each.is_complete(sweep.search.repeats)]
    for arm, colour in arm_colours(sweep).items():
        own = [config for config in complete if config.first.arm == arm]
        scores = charts.shown([config.mean(metric) for config in own], metric)
        sizes = [config.mean("cost/params") for config in own]
        axes.plot(sizes, scores, "o", color=colour, markersize=6, alpha=0.75)
    low, high = axes.dataLim.intervalx
    if high > 10 * low:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_minor_formatter(NullFormatter())
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    chart = charts.render(axes, arm_colours(sweep))
    return Panel("Score against size", "Each dot is a config that trained to the end.", chart)
