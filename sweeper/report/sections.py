"""What the report says of any sweep: its verdict, winners, learning curves and record."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from sweeper.record.selection import as_loss
from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import Trial
from sweeper.report import charts
from sweeper.report.blocks import Chart, Mark, Panel, Section, Sheet, upright
from sweeper.report.theme import INK, MOST_COLOURS, UNSURE, contestant_colours
from sweeper.spec.metrics import Metric, is_scored, split_of
from sweeper.spec.settings import ALL
from sweeper.spec.space import Point
from sweeper.spec.sweep import Sweep
from sweeper.text import wording
from sweeper.text.tables import Table
from sweeper.verdict.comparison import Comparison, leader_first
from sweeper.verdict.intervals import Interval, average, standard_deviation

LEARNING_CURVES = "Learning curves"
_MOST_GAPS = 30
_MAX_CURVES = 12
_MAX_DOTS_ON_A_CURVE = 50


def verdict(snapshot: Snapshot, comparison: Comparison) -> Section:
    metric, colours = comparison.metric, contestant_colours(snapshot.sweep)
    pairs = leader_first(comparison.pairs, metric)
    frames = {"pairs": pairs, "effects": comparison.effects}
    frames = {"arms": comparison.arms, "settings": comparison.by_setting} | frames
    tables = comparison.tables()
    if "settings" in tables:
        tables["settings"] = upright(tables["settings"])
    sheets = [Sheet(name, tables[name], frame) for name, frame in frames.items() if name in tables]
    section = Section("Verdict", comparison.headline, sheets=sheets, notes=comparison.notes)
    if metric != snapshot.verdict_metric:
        section.notes = [
            f"This page was made for {metric.label}, while the sweep's own verdict is on "
            f"{snapshot.verdict_metric.label}. The intervals are not corrected for any other "
            "metrics that you looked at.",
            *section.notes,
        ]
    seeds = {name: _dots(snapshot, name, metric) for name in snapshot.sweep.contestants}
    rows = [
        charts.Row(name, Interval(row.mean, row.low, row.high), colours[name], seeds[name])
        for row in comparison.arms.itertuples()
        if seeds[name := row.contestant] and not math.isnan(row.mean)
    ]
    if len(rows) > MOST_COLOURS:
        rows.sort(key=lambda row: as_loss(row.interval.estimate, metric))
    if rows:
        dot = "setting" if snapshot.sweep.settings else "seed"
        chart = charts.intervals(rows, metric, wording.heading(metric), dot)
        section.panels.append(
            Panel("Each arm's winner", "Lower is better." * metric.is_minimised, chart)
        )
    if len(pairs):
        drawn, caption = _pairs_to_draw(pairs), "The leader's score minus the other's."
        if len(drawn) < len(pairs):
            caption += f" These are {len(drawn)} of the table's {len(pairs):,} differences."
        labels = [f"{_setting_of(pair)}{pair.a} − {pair.b}" for pair in drawn.itertuples()]
        section.panels.append(_gaps("Differences", caption, labels, drawn, comparison))
    if len(effects := comparison.effects.dropna(subset="difference")):
        several_arms = effects["arm"].nunique() > 1
        labels = [
            _setting_of(row)
            + f"{row.arm}, " * several_arms
            + charts.change_label(row.option, row.value, row.base)
            for row in effects.itertuples()
        ]
        caption = "Each varied value minus the first value of its option, with both sides tuned."
        section.panels.append(_gaps("Effects", caption, labels, effects, comparison))
    return section


def _pairs_to_draw(pairs: pd.DataFrame) -> pd.DataFrame:
    """Of too many, those on average; and then those of whoever leads most, the closest first."""
    if len(pairs) > _MOST_GAPS and "setting" in pairs:
        pairs = pairs[pairs["setting"] == ALL]
    if len(pairs) <= _MOST_GAPS:
        return pairs
    leading = pairs[pairs["a"] == pairs["a"].mode()[0]]
    return leading.sort_values("difference", key=abs).head(_MOST_GAPS)


def _dots(snapshot: Snapshot, contestant: str, metric: Metric) -> list[float]:
    """The scores of its seeds or, where there are settings, its mean in each."""
    scores = [each.evidence[contestant].scores(metric) for each in snapshot.by_setting.values()]
    return list(map(average, scores)) if snapshot.sweep.settings else scores[0]


def _setting_of(row: object) -> str:
    return f"{row.setting}: " if hasattr(row, "setting") else ""


def _gaps(
    title: str, caption: str, labels: list[str], gaps: pd.DataFrame, comparison: Comparison
) -> Panel:
    rows = [
        charts.Row(
            label, Interval(gap.difference, gap.low, gap.high), INK if gap.significant else UNSURE
        )
        for label, gap in zip(labels, gaps.itertuples(), strict=True)
    ]
    kinds = {INK: "95% interval, excludes zero", UNSURE: "95% interval, includes zero"}
    marks: dict[str, Mark] = {
        kinds[row.colour]: {"color": row.colour, "linewidth": 2.5}
        for row in rows
        if row.interval.is_known
    }
    chart = charts.differences(rows, comparison.metric, f"difference in {comparison.label}")
    return Panel(title, caption, replace(chart, marks=marks))


def winners(snapshot: Snapshot) -> Section:
    sweep = snapshot.sweep
    lead = f"Each arm's best config by {sweep.objective.label}, with its scores."
    found = [each for each in snapshot.evidence.values() if each.winner]
    if any(each.searches[1:] for each in found):
        lead += " Scores are over the winners of all its searches, and options are the best one's."
    section = Section("Winners", lead)
    shown = [
        m
        for m in snapshot.metrics
        if _is_main(m) and any(e.scores(m) for e in found if e.complete())
    ]
    if shown:
        shown.sort(key=lambda metric: split_of(metric) != "test")
        section.sheets.append(score_sheet("scores", snapshot, shown))
    points = {each.contestant: each.winner.first.point for each in found if each.winner}
    if any(sweep.contestants[name].searched for name in points):
        section.sheets.append(_options_sheet(sweep, points))
    return section


def _options_sheet(sweep: Sweep, points: dict[str, Point]) -> Sheet:
    """A row for each searched option, and a column for each winner that has any of them."""
    keys = dict.fromkeys(key for name in points for key in sweep.contestants[name].searched)
    values = {name: sweep.contestants[name].values(point) for name, point in points.items()}
    values = {name: own for name, own in values.items() if own.keys() & keys}
    rows = [
        [key, *(wording.option_value(own.get(key, wording.MISSING)) for own in values.values())]
        for key in keys
    ]
    table = Table("The winners' values of the searched options.", ["Option", *values], rows)
    in_full = [[key, *(own.get(key) for own in values.values())] for key in keys]
    return Sheet(
        "winners", upright(table), pd.DataFrame(in_full, columns=table.columns, dtype=object)
    )


def _is_main(metric: Metric) -> bool:
    """Whether it belongs in a short table, or is a score that a program reported unasked."""
    return metric.is_brief or (metric.goal is None and is_scored(metric))


def score_sheet(
    name: str, snapshot: Snapshot, metrics: Collection[Metric], subject: str = "Scores"
) -> Sheet:
    """A row for each metric, and a column for each winner that has any of them."""
    found = [each for each in snapshot.evidence.values() if any(map(each.scores, metrics))]
    are_shares = all(metric.is_share for metric in metrics)
    rows, records = [], []
    for metric in metrics:
        cells = [metric.label if are_shares else wording.heading(metric)]
        for each in found:
            scores = each.scores(metric)
            mean, sd = average(scores), standard_deviation(scores)
            cells.append(wording.mean_and_sd(mean, sd, metric))
            records.append((metric.label, each.contestant, mean, sd, len(scores)))
        rows.append(cells)
    trained_on = wording.trained_on(snapshot.sweep.training_set)
    caption = f"{subject}{' in %' * are_shares}, mean ± sd over seeds{trained_on}."
    table = Table(caption, ["Metric", *(each.contestant for each in found)], rows)
    frame = pd.DataFrame(records, columns=["metric", "arm", "mean", "sd", "seeds"])
    return Sheet(name, upright(table), frame)


def learning_curves(snapshot: Snapshot, drawn: Collection[str]) -> Section:
    """Of the contestants that are not `drawn` by their trainers."""
    sweep = snapshot.sweep
    section = Section(LEARNING_CURVES, "Each line is one seed of an arm's winner.")
    by_step: dict[str, list[Trial]] = {}
    for name, space in sweep.contestants.items():
        if name not in drawn:
            by_step.setdefault(space.trainer.step_label, []).extend(winning_seeds(snapshot, name))
    for steps, trials in by_step.items():
        metrics = _reported_repeatedly(snapshot, trials)
        for metric in metrics[:_MAX_CURVES]:
            chart = curves(sweep, trials, metric, steps)
            section.panels.append(Panel(f"{metric.label} against {steps}", "", chart))
        if left_out := metrics[_MAX_CURVES:]:
            section.notes.append(f"MLflow also has the curves of {wording.listed(left_out)}.")
    return section


def winning_seeds(snapshot: Snapshot, contestant: str) -> list[Trial]:
    """Until its winner has confirmations, these are the trials of the search."""
    evidence = snapshot.evidence[contestant]
    return evidence.seeds or (evidence.winner.search if evidence.winner else [])


def _reported_repeatedly(snapshot: Snapshot, trials: list[Trial]) -> list[Metric]:
    """The sweep's score first, then the other main ones. A single value makes no curve."""
    sweep = snapshot.sweep
    counts = Counter((t.key, name) for t in trials for point in t.curve for name in point.metrics)
    names = sorted({name for (_, name), count in counts.items() if count > 1})
    wanted = [
        metric
        for metric in map(sweep.metric, names)
        if metric == sweep.score or _is_main(metric) or split_of(metric) not in ("val", "cost")
    ]
    return sorted(wanted, key=lambda metric: (metric != sweep.score, not _is_main(metric)))


def curves(sweep: Sweep, trials: list[Trial], metric: Metric, xlabel: str) -> Chart:
    """Of those of the trials that reported the metric, in their contestants' colours."""
    axes, colours = against_steps(xlabel, wording.heading(metric)), contestant_colours(sweep)
    frames = [draw_curve(axes, sweep, t, metric, colours[t.contestant]) for t in trials]
    frame = pd.concat([each for each in frames if len(each)])
    if not metric.is_share:
        charts.log_scale_if_wide(axes, "y")
    return Chart(axes, frame, contestant_colours(sweep, set(frame["arm"])))


def against_steps(xlabel: str, ylabel: str) -> Axes:
    axes = charts.new(xlabel, ylabel, height=2.4)
    axes.locator_params("x", integer=True, min_n_ticks=1)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return axes


def draw_curve(axes: Axes, sweep: Sweep, trial: Trial, metric: Metric, colour: str) -> pd.DataFrame:
    """Returns the points that it drew."""
    points = {each.step: each.metrics[metric] for each in trial.curve if metric in each.metrics}
    steps, values = list(points), list(points.values())
    line = ".-" if len(points) <= _MAX_DOTS_ON_A_CURVE else "-"
    axes.plot(steps, charts.shown(values, metric), line, color=colour, linewidth=1.1)
    unit = sweep.contestants[trial.contestant].trainer.step_label
    return pd.DataFrame(
        {"arm": trial.contestant, "trial": trial.number, unit: steps}
        | {"metric": str(metric), "value": values}
    )
