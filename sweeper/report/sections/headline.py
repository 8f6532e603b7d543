"""The top of the report: who won, and by how much."""

from sweeper.analysis.comparison import Comparison
from sweeper.analysis.evidence import gather
from sweeper.analysis.intervals import Interval, mean_interval
from sweeper.record.snapshot import Snapshot
from sweeper.report import charts
from sweeper.report.blocks import Panel, Section, Sheet, arm_colours
from sweeper.spec import wording


def headline(comparison: Comparison) -> str:
    arms, pairs, on = comparison.arms.dropna(subset="mean"), comparison.pairs, comparison.label
    if arms.empty:
        return "No verdict: no winner has been measured"
    best = arms.loc[arms["mean"].idxmax()]
    if len(arms) == 1:
        return f"{best['arm']} scores {wording.level(best['mean'], comparison.metric)} on {on}"
    if pairs["low"].isna().all():
        return "No verdict: these seeds can't tell a gap from luck"
    if not pairs["significant"].any():
        return f"No difference detected on {on}"
    if pairs["significant"][(pairs["a"] == best["arm"]) | (pairs["b"] == best["arm"])].all():
        return f"{best['arm']} beats {wording.listed(arms['arm'].drop(best.name))} on {on}"
    found = pairs["significant"].sum()
    return f"No single winner on {on}: a difference in {found} of {len(pairs)} pairs"


def verdict(snapshot: Snapshot, comparison: Comparison) -> Section:
    metric, colours = comparison.metric, arm_colours(snapshot.sweep)
    frames = {"arms": comparison.arms, "pairs": comparison.pairs}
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
            charts.INK if pair.significant else "#98a1ab",
        )
        for pair in comparison.pairs.itertuples()
    ]
    if rows:
        chart = charts.intervals(rows, metric, "difference (points)", mark_zero=True)
        caption = "Significant, and black, where the interval stays clear of zero."
        section.panels.append(Panel("Differences", caption, chart))
    return section
