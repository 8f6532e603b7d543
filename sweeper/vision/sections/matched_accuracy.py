"""The section on robustness at equal clean accuracy."""

from collections.abc import Collection
from typing import Any

import pandas as pd
from matplotlib.collections import LineCollection

from sweeper.record.snapshot import Snapshot
from sweeper.report import charts
from sweeper.report.blocks import Chart, Mark, Panel, Section, Sheet
from sweeper.report.theme import GREY, arm_colours
from sweeper.spec.metrics import Metric
from sweeper.spec.sweep import Sweep
from sweeper.text import wording
from sweeper.text.tables import Table
from sweeper.verdict.intervals import Interval
from sweeper.vision.analysis.robustness import CLEAN, matched_accuracy, track
from sweeper.vision.metrics import is_worst
from sweeper.vision.problem import problem_of

_FAINT: Mark = {"alpha": 0.4, "linewidth": 0.8}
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
    for metric in map(sweep.metric, _with_curves(sweep)):
        if any(track(trial, metric) for trial in snapshot.trials):
            frame = matched_accuracy(snapshot, metric)
            section.panels.append(_tracks(snapshot, metric, frame["clean"].unique()))
            frames += [frame.assign(metric=metric.label)] if len(frame) else []
    if frames:
        section.sheets.append(sheet := _matched_sheet(snapshot, pd.concat(frames)))
        if absent := [
            contestant
            for contestant in sweep.contestants
            if contestant not in set(sheet.frame["arm"])
        ]:
            section.notes.append(
                f"Not in the table: {wording.listed(absent)}. An arm is matched only at a clean "
                f"accuracy that all its seeds pass through. {_NO_EXTRAPOLATION}"
            )
    elif len(sweep.contestants) > 1:
        section.notes.append(
            f"No two arms' winners pass through the same clean accuracy. {_NO_EXTRAPOLATION}"
        )
    return section


def _with_curves(sweep: Sweep) -> list[str]:
    """The shifted accuracies that are scored during training, without a group's many parts."""
    curves = problem_of(sweep).curves
    if sweep.data.get("curves", "all") == "all":
        curves = [
            metric for metric in problem_of(sweep).suite.overview(curves) if not is_worst(metric)
        ]
    return [
        m for m in problem_of(sweep).accuracies if m in (*sweep.objectives, *curves) and m != CLEAN
    ]


def _tracks(snapshot: Snapshot, metric: Metric, levels: Collection[float]) -> Panel:
    label, colours = metric.label, arm_colours(snapshot.sweep)
    axes = charts.new(wording.heading(CLEAN), wording.heading(metric))
    for each in snapshot.evidence.values():
        own = (
            track(trial, metric) for trial in snapshot.trials if trial.contestant == each.contestant
        )
        lines = [charts.shown(points, metric) for points in own if points]
        faint: dict[str, Any] = {"color": colours[each.contestant], **_FAINT}
        axes.add_collection(LineCollection(lines, **faint))
        axes.plot([line[-1, 0] for line in lines], [line[-1, 1] for line in lines], ".", **faint)
        for points in filter(None, (track(trial, metric) for trial in each.complete())):
            axes.plot(
                *charts.shown(points, metric).T, "o-", color=colours[each.contestant], zorder=3
            )
    charts.spread_out_the_top(axes)
    for level in levels:
        axes.axvline(100 * level, color=GREY, **charts.DOTTED)
    marks: dict[str, Mark] = {"a winner's seed": {"marker": "o"}, "another trial": _FAINT}
    marks |= {"arms matched": charts.DOTTED} if len(levels) else {}
    winning = {trial.key for each in snapshot.evidence.values() for trial in each.complete()}
    frame = pd.DataFrame(
        [
            (t.contestant, t.number, t.key in winning, *p)
            for t in snapshot.trials
            for p in track(t, metric)
        ],
        columns=["arm", "trial", "is_winner", CLEAN, metric],
    )
    caption = "Each line follows one trial through its training."
    return Panel(f"{label} against {CLEAN}", caption, Chart(axes, frame, colours, marks))


def _matched_sheet(snapshot: Snapshot, frame: pd.DataFrame) -> Sheet:
    arms = [
        contestant for contestant in snapshot.sweep.contestants if contestant in set(frame["arm"])
    ]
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
        by_arm = (cells.get(contestant, wording.MISSING) for contestant in arms)
        rows.append([label, wording.score(level, CLEAN), *by_arm])
    caption = (
        "Shifted accuracy in % (95% interval), interpolated where each winner first "
        f"reaches the same clean accuracy. Trained on {snapshot.sweep.training_set}."
    )
    return Sheet("matched", Table(caption, ["Set", f"At {CLEAN}", *arms], rows), frame)
