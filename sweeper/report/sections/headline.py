"""The top of the report: who won, and by how much."""

import pandas as pd

from sweeper.analysis.comparison import Comparison
from sweeper.analysis.evidence import gather
from sweeper.analysis.intervals import Interval, mean_interval
from sweeper.metrics import is_accuracy, is_minimised
from sweeper.record.snapshot import Snapshot
from sweeper.report import charts
from sweeper.report.blocks import Panel, Section, Sheet, arm_colours
from sweeper.spec import wording


def headline(comparison: Comparison) -> str:
    arms, on = comparison.arms.dropna(subset="mean"), comparison.label
    pairs, effects = comparison.pairs, comparison.effects.dropna(subset="difference")
    if arms.empty:
        return "No verdict: no winner has been measured"
    if pairs.empty and effects.empty:
        best = arms.loc[arms["mean"].idxmax()]
        return (
            f"{best['contestant']} scores {wording.level(best['mean'], comparison.metric)} on {on}"
        )
    if pairs["low"].isna().all() and effects["low"].isna().all():
        return "No verdict: these seeds can't tell a gap from luck"
    if effects.empty:
        return _of_pairs(comparison)
    if pairs.empty:
        return f"{_of_effects(effects)} on {on}"
    return f"{_of_pairs(comparison)}; {_of_effects(effects)}"


def _of_pairs(comparison: Comparison) -> str:
    pairs, on = comparison.pairs, comparison.label
    if pairs["equal"].all():
        return f"Equal within the margin on {on}"
    if not pairs["significant"].any():
        return f"No difference detected on {on}"
    arm_of = dict(zip(comparison.arms["contestant"], comparison.arms["arm"], strict=True))
    is_lower_better = is_minimised(comparison.metric)
    for arm in (arms := dict.fromkeys(arm_of[name] for name in (*pairs["a"], *pairs["b"]))):
        leads = [
            pair.significant
            and ((pair.difference < 0) == is_lower_better) == (arm_of[pair.a] == arm)
            for pair in pairs.itertuples()
            if arm in (arm_of[pair.a], arm_of[pair.b])
        ]
        if all(leads):
            return f"{arm} beats {wording.listed(rival for rival in arms if rival != arm)} on {on}"
    found = pairs["significant"].sum()
    return f"No single winner on {on}: a difference in {found} of {len(pairs)} pairs"


def _of_effects(effects: pd.DataFrame) -> str:
    matters = (effects["significant"] & ~effects["equal"]) | effects["depends_on"].map(bool)
    if options := list(dict.fromkeys(effects["option"][matters])):
        return f"{wording.listed(options)} {'make' if options[1:] else 'makes'} a difference"
    if effects["equal"].all():
        return "every varied option stays within the margin"
    return "no effect of the varied options detected"


def verdict(snapshot: Snapshot, comparison: Comparison) -> Section:
    metric, colours = comparison.metric, arm_colours(snapshot.sweep)
    frames = {"arms": comparison.arms, "pairs": comparison.pairs, "effects": comparison.effects}
    tables = comparison.tables()
    sheets = [Sheet(name, tables[name], frame) for name, frame in frames.items() if name in tables]
    section = Section("Verdict", headline(comparison), sheets=sheets, notes=comparison.notes)
    rows = [
        charts.Row(each.arm, mean_interval(scores), colours[each.arm], scores)
        for each in gather(snapshot)
        if (scores := each.scores(metric))
    ]
    if rows:
        chart = charts.intervals(rows, metric, wording.heading(comparison.label, metric))
        caption = "The mean and its 95% interval; the small dots are seeds."
        section.panels.append(Panel("Each arm's winner", caption, chart))
    rows = [
        charts.Row(
            f"{pair.a} − {pair.b}",
            Interval(pair.difference, pair.low, pair.high),
            _ink(pair.significant),
        )
        for pair in comparison.pairs.itertuples()
    ]
    if rows:
        chart = charts.intervals(rows, metric, f"difference{_unit(metric)}", mark_zero=True)
        caption = "Significant, and black, where the interval stays clear of zero."
        section.panels.append(Panel("Differences", caption, chart))
    if len(effects := comparison.effects.dropna(subset="difference")):
        section.panels.append(_effects(effects, metric))
    return section


def _effects(effects: pd.DataFrame, metric: str) -> Panel:
    several_arms = effects["arm"].nunique() > 1
    rows = [
        charts.Row(
            f"{f'{row.arm}: ' if several_arms else ''}{wording.settings({row.option: row.value})}",
            Interval(row.difference, row.low, row.high),
            _ink(row.significant),
        )
        for row in effects.itertuples()
    ]
    chart = charts.intervals(rows, metric, f"change from the base{_unit(metric)}", mark_zero=True)
    caption = "Each varied value minus the first value of its option, with both sides tuned."
    return Panel("Effects", caption, chart)


def _unit(metric: str) -> str:
    return " (points)" if is_accuracy(metric) else ""


def _ink(significant: bool) -> str:
    return charts.INK if significant else "#98a1ab"
