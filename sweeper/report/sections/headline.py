"""The top of the report: who won, and by how much."""

from dataclasses import replace

import pandas as pd

from sweeper.record.snapshot import Snapshot
from sweeper.report import charts
from sweeper.report.blocks import Mark, Panel, Section, Sheet
from sweeper.report.labels import of_change
from sweeper.report.theme import INK, arm_colours
from sweeper.text import wording
from sweeper.verdict.comparison import Comparison, answer, leader_first
from sweeper.verdict.intervals import Interval

_UNSURE = "#98a1ab"


def verdict(snapshot: Snapshot, comparison: Comparison) -> Section:
    metric, colours = comparison.metric, arm_colours(snapshot.sweep)
    pairs = leader_first(comparison.pairs, metric)
    frames = {"arms": comparison.arms, "pairs": pairs, "effects": comparison.effects}
    tables = comparison.tables()
    sheets = [Sheet(name, tables[name], frame) for name, frame in frames.items() if name in tables]
    section = Section("Verdict", answer(comparison), sheets=sheets, notes=comparison.notes)
    seeds = {each.contestant: each.scores(metric) for each in snapshot.evidence.values()}
    rows = [
        charts.Row(name, Interval(row.mean, row.low, row.high), colours[name], seeds[name])
        for row in comparison.arms.itertuples()
        if seeds[name := row.contestant]
    ]
    if rows:
        chart = charts.intervals(rows, metric, wording.heading(metric))
        section.panels.append(Panel("Each arm's winner", "", chart))
    if len(pairs):
        labels = [f"{pair.a} − {pair.b}" for pair in pairs.itertuples()]
        caption = "The leader's score minus the other's."
        section.panels.append(_gaps("Differences", caption, labels, pairs, comparison))
    if len(effects := comparison.effects.dropna(subset="difference")):
        several_arms = effects["arm"].nunique() > 1
        labels = [
            f"{row.arm}, " * several_arms + of_change(row.option, row.value, row.base)
            for row in effects.itertuples()
        ]
        caption = "Each varied value minus the first value of its option, with both sides tuned."
        section.panels.append(_gaps("Effects", caption, labels, effects, comparison))
    return section


def _gaps(
    title: str, caption: str, labels: list[str], gaps: pd.DataFrame, comparison: Comparison
) -> Panel:
    rows = [
        charts.Row(
            label, Interval(gap.difference, gap.low, gap.high), INK if gap.significant else _UNSURE
        )
        for label, gap in zip(labels, gaps.itertuples(), strict=True)
    ]
    kinds = {INK: "95% interval, excludes zero", _UNSURE: "95% interval, includes zero"}
    marks: dict[str, Mark] = {
        kinds[row.colour]: {"color": row.colour, "linewidth": 2.5}
        for row in rows
        if row.interval.is_known
    }
    chart = charts.differences(rows, comparison.metric, f"difference in {comparison.label}")
    return Panel(title, caption, replace(chart, marks=marks))
