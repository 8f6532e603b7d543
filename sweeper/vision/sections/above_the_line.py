"""The section on effective robustness."""

import numpy as np
import pandas as pd

from sweeper.record.evidence import Evidence
from sweeper.record.precision import measure_figure
from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import Trial
from sweeper.report import charts
from sweeper.report.blocks import Chart, Mark, Panel, Section, Sheet
from sweeper.report.theme import GREY, arm_colours
from sweeper.spec.metrics import split_of
from sweeper.text import wording
from sweeper.text.tables import Table
from sweeper.verdict.intervals import Interval, own_intervals
from sweeper.vision.analysis.robustness import CLEAN, Trend, trend
from sweeper.vision.metrics import is_worst

_LINE: Mark = {"linestyle": "--", "linewidth": 1}


def effective_robustness(snapshot: Snapshot) -> Section:
    section = Section(
        "Effective robustness",
        "Better models do better under shift too. The line shows what clean accuracy predicts in "
        "this sweep, and a model above it is more robust than its clean accuracy explains.",
    )
    shown = [metric for metric in snapshot.metrics if metric.is_share and metric.is_brief]
    shifted = [m for m in shown if split_of(m) == "val" and m != CLEAN and not is_worst(m)]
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
    label = line.metric.label
    axes = charts.new(wording.heading(CLEAN), wording.heading(line.metric))
    colours = arm_colours(snapshot.sweep, {trial.contestant for trial in line.trials})
    winning = {trial.key for each in snapshot.evidence.values() for trial in each.complete()}
    frame = pd.DataFrame(
        {"arm": trial.contestant, "trial": trial.number, "is_winner": trial.key in winning}
        | {name: trial.metrics[name] for name in (CLEAN, line.metric)}
        for trial in line.trials
    )
    frame["expected"] = line.expected(frame[CLEAN])
    for (contestant, is_winner), own in frame.groupby(["arm", "is_winner"]):
        dots = charts.FILLED if is_winner else charts.HOLLOW
        axes.plot(100 * own[CLEAN], 100 * own[line.metric], color=colours[contestant], **dots)
    clean = np.linspace(axes.dataLim.x0, axes.dataLim.x1, 100)
    axes.plot(clean, 100 * line.expected(clean / 100), color=GREY, **_LINE)
    charts.spread_out_the_top(axes)
    marks = {"a winner's seed": charts.FILLED, "another trial": charts.HOLLOW, "fitted line": _LINE}
    return Panel(f"Above the line on {label}", "", Chart(axes, frame, colours, marks))


def _heights(snapshot: Snapshot, trends: list[Trend]) -> Sheet:
    records, gathered = [], list(snapshot.evidence.values())
    for line in trends:
        intervals = _winners_heights(line, gathered)
        for contestant in snapshot.sweep.contestants:
            if own := [trial for trial in line.trials if trial.contestant == contestant]:
                above = sum(line.height(trial) > 0 for trial in own)
                label, height = (
                    line.metric.label,
                    intervals.get(contestant, Interval()),
                )
                records.append((label, contestant, *height, above, len(own)))
    rows = [
        [
            *(
                label,
                contestant,
                wording.score(height, CLEAN, "+"),
                wording.span(low, high, CLEAN, "+"),
            ),
            f"{above} of {trials}",
        ]
        for label, contestant, height, low, high, above, trials in records
    ]
    columns = ["Set", "Arm", "Winner's height", "95% interval", "Trials above the line"]
    table = Table("How far above the line each arm's winner lies, in points.", columns, rows, 2)
    names = ["metric", "arm", "height", "low", "high", "above", "trials"]
    return Sheet("effective-robustness", table, pd.DataFrame(records, columns=names))


def _winners_heights(line: Trend, gathered: list[Evidence]) -> dict[str, Interval]:
    def height(trial: Trial) -> float | None:
        is_scored = trial.state == "complete" and line.metric in trial.metrics
        return line.height(trial) if is_scored else None

    measured = {
        each.contestant: found for each in gathered if (found := measure_figure(each, height))
    }
    return own_intervals(measured, CLEAN, can_be_negative=True)
