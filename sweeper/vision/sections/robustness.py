"""Shifted accuracy against clean accuracy: matched accuracy, and effective robustness."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from sweeper.record.precision import measure_figure
from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import Trial
from sweeper.report import charts
from sweeper.report.blocks import Chart, Mark, Panel, Section, Sheet
from sweeper.report.theme import GREY, contestant_colours
from sweeper.spec.metrics import Metric, split_of
from sweeper.spec.sweep import Sweep
from sweeper.text import wording
from sweeper.text.tables import Table
from sweeper.verdict.intervals import Interval, own_intervals
from sweeper.vision.analysis.robustness import CLEAN, Trend, matched_accuracy, track, trend
from sweeper.vision.metrics import is_worst
from sweeper.vision.problem import problem_of

_FAINT: Mark = {"alpha": 0.4, "linewidth": 0.8}
_DASHED: Mark = {"linestyle": "--", "linewidth": 1}
_MOST_COLUMNS = 4
_NO_EXTRAPOLATION = (
    "Nothing is extrapolated; a smaller `training.eval_every` gives the curves earlier points."
)


def matched(snapshot: Snapshot) -> Section:
    sweep = snapshot.sweep
    section = Section(
        "Matched accuracy",
        "Shifted accuracy rises with clean accuracy, so a model can look robust by being trained "
        "further. So each seed is read here at the moment in its training when it first reached a "
        "given accuracy on clean validation images. Only that accuracy is matched: the models may "
        "differ in size and in how long they had trained. The higher curve is the more robust.",
        is_early=True,
    )
    frames = []
    for metric in map(sweep.metric, _with_curves(sweep)):
        if any(track(trial, metric) for trial in snapshot.trials):
            frame = matched_accuracy(snapshot, metric)
            section.panels.append(_tracks(snapshot, metric, frame["clean"].unique()))
            frames += [frame.assign(metric=metric.label)] if len(frame) else []
    advice = _NO_EXTRAPOLATION
    if any(space.kind != "model" for space in sweep.contestants.values()):
        advice += " A program gets a point each time it calls `trial.score`."
    if frames:
        section.sheets.append(sheet := _matched_sheet(sweep, pd.concat(frames)))
        section.notes.append(
            "Each clean accuracy in the table is the highest that all the seeds of one winner "
            "reached. These figures describe the winners, and are no verdict."
        )
        if absent := [name for name in sweep.contestants if name not in set(sheet.frame["arm"])]:
            section.notes.append(
                f"Not in the table: {wording.listed(absent)}. An arm is matched only at a clean "
                f"accuracy that all its seeds pass through. {advice}"
            )
    elif len(sweep.contestants) > 1:
        section.notes.append(f"No two arms' winners pass through the same clean accuracy. {advice}")
    return section


def _with_curves(sweep: Sweep) -> list[str]:
    """The shifted accuracies that are scored during training, without a group's many members."""
    problem = problem_of(sweep)
    curves = problem.curves
    if sweep.data.get("curves", "all") == "all":
        curves = [metric for metric in problem.suite.overview(curves) if not is_worst(metric)]
    return [m for m in problem.accuracies if m in (*sweep.objectives, *curves) and m != CLEAN]


def _against_clean(metric: Metric) -> Axes:
    return charts.new(wording.heading(CLEAN), wording.heading(metric))


def _winning_keys(snapshot: Snapshot) -> set[str]:
    return {trial.key for each in snapshot.evidence.values() for trial in each.complete()}


def _tracks(snapshot: Snapshot, metric: Metric, levels: Collection[float]) -> Panel:
    axes, winning = _against_clean(metric), _winning_keys(snapshot)
    tracks = [(trial, points) for trial in snapshot.trials if (points := track(trial, metric))]
    colours = contestant_colours(snapshot.sweep, {trial.contestant for trial, _ in tracks})
    for name, colour in colours.items():
        lines = {
            t.key: charts.shown(points, metric) for t, points in tracks if t.contestant == name
        }
        faint: Mark = _FAINT | {"color": colour}
        axes.add_collection(LineCollection(list(lines.values()), **faint))
        axes.plot(*np.transpose([line[-1] for line in lines.values()]), ".", **faint)
        for key in filter(winning.__contains__, lines):
            axes.plot(*lines[key].T, color=colour, zorder=3, **charts.JOINED)
    charts.spread_out_the_top(axes)
    for level in levels:
        axes.axvline(100 * level, color=GREY, **charts.DOTTED)
    marks = {"a winner's seed": charts.JOINED, "another trial": _FAINT}
    marks |= {"equal clean accuracy": charts.DOTTED} if len(levels) else {}
    frame = pd.DataFrame(
        [(t.contestant, t.number, t.key in winning, *p) for t, points in tracks for p in points],
        columns=["arm", "trial", "is_winner", CLEAN, metric],
    )
    caption = "Each line follows one trial through its training."
    return Panel(f"{metric.label} against {CLEAN}", caption, Chart(axes, frame, colours, marks))


def _matched_sheet(sweep: Sweep, frame: pd.DataFrame) -> Sheet:
    contestants = [name for name in sweep.contestants if name in set(frame["arm"])]
    rows, is_tall = [], len(contestants) > _MOST_COLUMNS
    for (label, level), group in frame.groupby(["metric", "clean"], sort=False):
        cells = dict.fromkeys(contestants, wording.MISSING)
        for row in group.itertuples():
            cells[row.arm] = wording.score(row.mean, CLEAN)
            if Interval(row.mean, row.low, row.high).is_known:
                cells[row.arm] += f" ({wording.span(row.low, row.high, CLEAN)})"
        start = [label, wording.score(level, CLEAN)]
        own_rows = [[name, *start, cells[name]] for name in group["arm"]]
        rows += own_rows if is_tall else [[*start, *cells.values()]]
    caption = (
        "Shifted validation accuracy in % (95% interval), at the point in training where each "
        "winner first reached the same clean validation accuracy, interpolated between "
        f"evaluations. Trained on {sweep.training_set}."
    )
    columns = ["Set", f"Matched {CLEAN} (%)"]
    columns = ["Arm", *columns, "Shifted accuracy"] if is_tall else [*columns, *contestants]
    return Sheet("matched", Table(caption, columns, rows, 1 + is_tall), frame)


def effective(snapshot: Snapshot) -> Section:
    section = Section(
        "Effective robustness",
        "Better models do better under shift too. The line shows what clean accuracy predicts in "
        "this sweep, and a model above it is more robust than its clean accuracy explains.",
        is_early=True,
    )
    # A share that the spec declares is a program's own, and is measured on none of the sets.
    main = [m for m in snapshot.metrics if m.is_brief and m not in snapshot.sweep.declared]
    main = list(filter(problem_of(snapshot.sweep).suite.is_accuracy, main))
    shifted = [m for m in main if split_of(m) == "val" and m != CLEAN and not is_worst(m)]
    if trends := [found for metric in shifted if (found := trend(snapshot, metric))]:
        section.panels += [_scatter(snapshot, each) for each in trends]
        section.sheets.append(_heights(snapshot, trends))
        section.notes.append(
            "The line is fitted, on logit scales, to every trial that trained to the end, so the "
            "arms with the most trials pull it towards themselves. The intervals take it as given. "
            "They describe the winners, and are no verdict."
        )
    return section


def _scatter(snapshot: Snapshot, line: Trend) -> Panel:
    metric, winning = line.metric, _winning_keys(snapshot)
    frame = pd.DataFrame(
        {"arm": trial.contestant, "trial": trial.number, "is_winner": trial.key in winning}
        | {name: trial.metrics[name] for name in (CLEAN, metric)}
        for trial in line.trials
    )
    frame["expected"] = line.expected(frame[CLEAN])
    axes, colours = _against_clean(metric), contestant_colours(snapshot.sweep, set(frame["arm"]))
    for is_winner, own in frame.groupby("is_winner"):
        dots = charts.FILLED if is_winner else charts.HOLLOW
        charts.by_contestant(axes, own, CLEAN, metric, colours, dots)
    clean = np.linspace(axes.dataLim.x0, axes.dataLim.x1, 100)
    axes.plot(clean, 100 * line.expected(clean / 100), color=GREY, **_DASHED)
    charts.spread_out_the_top(axes)
    marks = {
        "a winner's seed": charts.FILLED,
        "another trial": charts.HOLLOW,
        "fitted line": _DASHED,
    }
    return Panel(f"Above the line on {metric.label}", "", Chart(axes, frame, colours, marks))


def _heights(snapshot: Snapshot, trends: list[Trend]) -> Sheet:
    rows, records = [], []
    for line in trends:
        intervals = _winners_heights(snapshot, line)
        for contestant in snapshot.sweep.contestants:
            if own := [trial for trial in line.trials if trial.contestant == contestant]:
                above = sum(line.height(trial) > 0 for trial in own)
                height, low, high = intervals.get(contestant, Interval())
                records.append((line.metric.label, contestant, height, low, high, above, len(own)))
                figures = wording.score(height, CLEAN, "+"), wording.span(low, high, CLEAN, "+")
                rows.append([line.metric.label, contestant, *figures, f"{above} of {len(own)}"])
    columns = ["Set", "Arm", "Winner's height", "95% interval", "Trials above the line"]
    table = Table("How far above the line each arm's winner lies, in points.", columns, rows, 2)
    names = ["metric", "arm", "height", "low", "high", "above", "trials"]
    return Sheet("effective-robustness", table, pd.DataFrame(records, columns=names))


def _winners_heights(snapshot: Snapshot, line: Trend) -> dict[str, Interval]:
    def height(trial: Trial) -> float | None:
        is_scored = trial.state == "complete" and line.metric in trial.metrics
        return line.height(trial) if is_scored else None

    measured = {name: measure_figure(each, height) for name, each in snapshot.evidence.items()}
    known = {name: found for name, found in measured.items() if found}
    return own_intervals(known, CLEAN, can_be_negative=True)
