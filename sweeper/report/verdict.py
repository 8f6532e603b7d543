"""The top of the report: who won, by how much, and with which config."""

import pandas as pd

from sweeper import wording
from sweeper.analysis.comparison import Comparison
from sweeper.analysis.evidence import Evidence, accuracies, gather
from sweeper.analysis.intervals import Interval, mean_interval, standard_deviation
from sweeper.analysis.tables import Table
from sweeper.record.snapshot import Snapshot
from sweeper.report import charts
from sweeper.report.blocks import Panel, Section, Sheet, arm_colours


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


def winners(snapshot: Snapshot) -> Section:
    sweep = snapshot.sweep
    lead = (
        f"Each arm's best config by {sweep.label(sweep.objective)}, on every set that was scored."
    )
    section = Section("Winners", lead)
    arms = [each for each in gather(snapshot) if each.winner]
    if any(each.complete() for each in arms):
        section.sheets.append(_scores(snapshot, arms))
    keys = dict.fromkeys(key for each in arms for key in sweep.arms[each.arm].searched)
    if keys:
        values = {e.arm: sweep.arms[e.arm].values(e.winner.first.point) for e in arms if e.winner}
        rows = [
            [key, *(wording.option_value(own.get(key, wording.MISSING)) for own in values.values())]
            for key in keys
        ]
        in_full = [[key, *(own.get(key) for own in values.values())] for key in keys]
        table = Table("The winners' values of the searched options.", ["Option", *values], rows)
        frame = pd.DataFrame(in_full, columns=table.columns, dtype=object)
        section.sheets.append(Sheet("winners", table, frame))
    return section


def _scores(snapshot: Snapshot, arms: list[Evidence]) -> Sheet:
    sweep, rows, records = snapshot.sweep, [], []
    for metric in sorted(accuracies(snapshot), key=lambda name: name.startswith("val/")):
        cells = [sweep.label(metric)]
        for each in arms:
            scores = each.scores(metric)
            mean, sd = mean_interval(scores).estimate, standard_deviation(scores)
            cells.append(wording.mean_and_sd(mean, sd, metric))
            records.append((sweep.label(metric), each.arm, mean, sd, len(scores)))
        rows.append(cells)
    caption = f"Accuracy in %, mean ± sd over seeds, trained on {sweep.training_set}."
    table = Table(caption, ["Set", *(each.arm for each in arms)], rows)
    frame = pd.DataFrame(records, columns=["metric", "arm", "mean", "sd", "seeds"])
    return Sheet("scores", table, frame)
