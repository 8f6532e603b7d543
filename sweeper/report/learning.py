"""Sections drawn from the learning curves."""

from collections.abc import Iterable
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import EngFormatter

from sweeper import wording
from sweeper.analysis.evidence import Evidence, gather, validation_metric
from sweeper.analysis.intervals import Interval
from sweeper.analysis.matched import CLEAN, matched_accuracy, track
from sweeper.analysis.tables import Table
from sweeper.record.snapshot import Snapshot
from sweeper.record.trial import Trial
from sweeper.report import charts
from sweeper.report.blocks import Panel, Section, Sheet, arm_colours

_BRANCH = "probe/branch_weight_"
_BRANCH_COLOURS = ("#c9a227", "#8e5bb5", charts.INK)
_NO_EXTRAPOLATION = (
    "Nothing is extrapolated; a smaller training.eval_every gives the curves earlier points."
)


def matched(snapshot: Snapshot) -> Section:
    sweep = snapshot.sweep
    section = Section(
        "Matched accuracy",
        "Shifted accuracy rises with clean accuracy, so a model can look robust by being trained "
        "further. A more robust model has the higher curve at the same clean accuracy.",
    )
    frames = []
    for metric in sweep.metrics:
        shifted = metric.startswith("val/") and metric != CLEAN
        if shifted and any(track(trial, metric) for trial in snapshot.trials):
            frame = matched_accuracy(snapshot, metric)
            section.panels.append(_tracks(snapshot, metric, frame["clean"].unique()))
            frames += [frame.assign(metric=sweep.label(metric))] if len(frame) else []
    if frames:
        section.sheets.append(sheet := _matched_sheet(snapshot, pd.concat(frames)))
        if absent := [arm for arm in sweep.arms if arm not in set(sheet.frame["arm"])]:
            section.notes.append(
                f"Not in the table: {wording.listed(absent)}. An arm is matched only at a clean "
                f"accuracy that all its seeds pass through. {_NO_EXTRAPOLATION}"
            )
    elif len(sweep.arms) > 1:
        section.notes.append(
            f"No two arms' winners pass through the same clean accuracy. {_NO_EXTRAPOLATION}"
        )
    return section


def curves(snapshot: Snapshot) -> Section:
    sweep, colours = snapshot.sweep, arm_colours(snapshot.sweep)
    section = Section("Learning curves", "A line for each seed of each arm's winner.")
    seeds = {each.arm: _shown_seeds(each) for each in gather(snapshot)}
    logged = {
        arm: sorted({name for trial in trials for point in trial.curve for name in point.metrics})
        for arm, trials in seeds.items()
    }
    names = dict.fromkeys(name for own in logged.values() for name in own)
    diagnostics = [n for n in names if n.startswith("probe/") and not n.startswith(_BRANCH)]
    for metric in (validation_metric(sweep), "train/loss", *diagnostics):
        if metric in names:
            axes = _against_images(wording.heading(sweep.label(metric), metric))
            for arm, trials in seeds.items():
                _draw_curves(axes, trials, metric, colours[arm])
            caption = "Families have different losses." if metric == "train/loss" else ""
            drawn = arm_colours(sweep, [arm for arm in logged if metric in logged[arm]])
            section.panels.append(Panel(sweep.label(metric), caption, charts.render(axes, drawn)))
    for arm, trials in seeds.items():
        if branches := [name for name in logged[arm] if name.startswith(_BRANCH)]:
            section.panels.append(_branch_weights(arm, trials, branches))
    return section


def _branch_weights(arm: str, trials: list[Trial], branches: list[str]) -> Panel:
    axes, legend = _against_images("weight"), {}
    for name, colour in zip(branches, _BRANCH_COLOURS, strict=False):
        _draw_curves(axes, trials, name, colour)
        legend[f"branch {name.removeprefix(_BRANCH)}"] = colour
    caption = "Each branch's weight in the merge. Branch 1 is the shallowest."
    return Panel(f"Branch weights of {arm}", caption, charts.render(axes, legend))


def _shown_seeds(evidence: Evidence) -> list[Trial]:
    return evidence.seeds or (evidence.winner.search if evidence.winner else [])


def _against_images(ylabel: str) -> Axes:
    axes = charts.new("training images seen", ylabel, height=2.4)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return axes


def _draw_curves(axes: Axes, trials: list[Trial], metric: str, colour: str) -> None:
    for trial in trials:
        points = [point for point in trial.curve if metric in point.metrics]
        values = charts.shown([point.metrics[metric] for point in points], metric)
        axes.plot([point.images for point in points], values, ".-", color=colour, linewidth=1.1)


def _tracks(snapshot: Snapshot, metric: str, levels: Iterable[float]) -> Panel:
    label, colours = snapshot.sweep.label(metric), arm_colours(snapshot.sweep)
    axes = charts.new(wording.heading(CLEAN, CLEAN), wording.heading(label, metric))
    for each in gather(snapshot):
        own = (track(trial, metric) for trial in snapshot.trials if trial.arm == each.arm)
        lines = [charts.shown(points, metric) for points in own if points]
        faint: dict[str, Any] = {"color": colours[each.arm], "alpha": 0.25}
        axes.add_collection(LineCollection(lines, linewidth=0.8, **faint))
        axes.plot([line[-1, 0] for line in lines], [line[-1, 1] for line in lines], ".", **faint)
        for points in filter(None, (track(trial, metric) for trial in each.complete())):
            axes.plot(*charts.shown(points, metric).T, "o-", color=colours[each.arm], zorder=3)
    charts.spread_out_the_top(axes)
    for level in levels:
        axes.axvline(100 * level, color=charts.GREY, linewidth=0.8, linestyle=":")
    caption = "Bold: the winners' seeds. Faint: every other trial. Dotted: where arms are matched."
    return Panel(f"{label} against {CLEAN}", caption, charts.render(axes, colours))


def _matched_sheet(snapshot: Snapshot, frame: pd.DataFrame) -> Sheet:
    arms = [arm for arm in snapshot.sweep.arms if arm in set(frame["arm"])]
    rows = []
    for (label, level), group in frame.groupby(["metric", "clean"], sort=False):
        cells = {}
        for row in group.itertuples():
            interval = Interval(row.mean, row.low, row.high)
            spread = (
                f" ({wording.span(interval.low, interval.high, CLEAN)})"
                if interval.is_known
                else ""
            )
            cells[row.arm] = wording.score(row.mean, CLEAN) + spread
        by_arm = (cells.get(arm, wording.MISSING) for arm in arms)
        rows.append([label, wording.score(level, CLEAN), *by_arm])
    caption = (
        "Shifted accuracy in % (95% interval over seeds), interpolated where each winner first "
        f"reaches the same clean accuracy. Trained on {snapshot.sweep.training_set}."
    )
    return Sheet("matched", Table(caption, ["Set", f"At {CLEAN}", *arms], rows), frame)
