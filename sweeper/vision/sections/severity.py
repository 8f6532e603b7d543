"""The section on levels and groups: where each winner gives way, and how fast."""

from dataclasses import replace

import numpy as np
import pandas as pd

from sweeper.record.evidence import Evidence
from sweeper.record.precision import measure_all
from sweeper.record.snapshot import Snapshot
from sweeper.report import charts
from sweeper.report.blocks import Chart, Mark, Panel, Section
from sweeper.report.sections.winners import score_sheet
from sweeper.report.theme import arm_colours
from sweeper.spec.metrics import Metric
from sweeper.spec.sweep import Sweep
from sweeper.verdict.intervals import Interval, average, own_intervals
from sweeper.vision.analysis.probe_results import Probes
from sweeper.vision.problem import problem_of
from sweeper.vision.sections.pictures import picture

_CLEAN_AT_ZERO = ("severity", "epsilon")
_MANY_CURVES = 4
_MAX_PICTURES = 5
_SMALL_WIDTH = 4.0
_BAND: Mark = {"linewidth": 7, "alpha": 0.25, "solid_capstyle": "butt"}


def levels_and_groups(snapshot: Snapshot, probes: Probes) -> Section:
    section = Section(
        "Severity", "Each arm's winner on the parts of each group, and at each level."
    )
    sweep = snapshot.sweep
    suite, arms = problem_of(sweep).suite, list(snapshot.evidence.values())
    metrics = {name: metric for name in suite.members if (metric := _measured(sweep, arms, name))}
    levelled = [name for name in metrics if suite.level_option(name)]
    for name in filter(suite.is_group, metrics):
        section.panels.append(_map(snapshot, arms, metrics[name], _parts(sweep, metrics[name])))
    stored, is_small = next(iter(probes.values()), {}), len(levelled) > _MANY_CURVES
    section.panels += [_curve(snapshot, arms, metrics[name], stored, is_small) for name in levelled]
    parts = dict.fromkeys(part for metric in metrics.values() for part in _parts(sweep, metric))
    if parts:
        section.sheets.append(replace(score_sheet("parts", snapshot, parts), is_folded=True))
    if levelled:
        section.notes.append(
            "Lines are means over seeds, and bands their 95% intervals. They are not widened for "
            "the number of points, so among many a few will stand apart by luck. To test one, "
            "name it in `sweeper compare --metric`."
        )
    return section


def _measured(sweep: Sweep, arms: list[Evidence], name: str) -> Metric | None:
    """The set's accuracy on test data, or failing that on validation data."""
    metrics = (sweep.metric(f"{split}/{name}") for split in ("test", "val"))
    return next((metric for metric in metrics if any(each.scores(metric) for each in arms)), None)


def _parts(sweep: Sweep, metric: Metric) -> list[Metric]:
    split, name = metric.split("/")
    return [sweep.metric(f"{split}/{part}") for part in problem_of(sweep).suite.members[name]]


def _map(snapshot: Snapshot, arms: list[Evidence], metric: Metric, parts: list[Metric]) -> Panel:
    cells = pd.DataFrame(
        {part.label.partition("/")[2]: [average(e.scores(part)) for e in arms] for part in parts},
        [each.contestant for each in arms],
    )
    is_wide = len(parts) > 6
    chart = charts.heat_map(cells[::-1], "", "", (1 + is_wide) * charts.WIDTH)
    caption = "Each cell is the mean over seeds and over any levels."
    return Panel(f"Parts of {metric.label}", caption, chart, style="wide" * is_wide)


def _curve(
    snapshot: Snapshot,
    arms: list[Evidence],
    metric: Metric,
    stored: dict[str, np.ndarray],
    is_small: bool,
) -> Panel:
    suite, (split, name) = problem_of(snapshot.sweep).suite, metric.split("/")
    option, levels = suite.level_option(name) or "", _parts(snapshot.sweep, metric)
    values = suite.entries[name][option]
    is_numeric = all(type(value) in (int, float) for value in values)
    places = dict(zip(levels, values if is_numeric else range(len(levels)), strict=True))
    if option in _CLEAN_AT_ZERO and is_numeric and min(values) > 0:
        places[snapshot.sweep.metric(f"{split}/clean")] = 0
    order = sorted(places, key=places.__getitem__)
    at = [places[level] for level in order]

    width = _SMALL_WIDTH if is_small else charts.WIDTH
    axes, lines = charts.new(option, "accuracy (%)", width, height=2.1), []
    colours = arm_colours(snapshot.sweep, [each.contestant for each in arms if each.scores(metric)])
    by_level = [own_intervals(measure_all(arms, level), level) for level in order]
    for each in (each for each in arms if each.contestant in colours):
        line = pd.DataFrame(intervals.get(each.contestant, Interval()) for intervals in by_level)
        lines.append(line.assign(arm=each.contestant, metric=order)[["arm", "metric", *line]])
        mean, low, high = charts.shown(line, metric).T
        # Seeds that tie give no interval, and the band then narrows to the line.
        low, high = np.where(np.isnan(low), mean, [low, high])
        axes.fill_between(at, low, high, color=colours[each.contestant], alpha=0.15, linewidth=0)
        axes.plot(at, mean, "o-", color=colours[each.contestant])
    axes.set_ylim(-3, 103)
    if not is_numeric or len(at) < 8:
        charts.name_the_columns(axes, at, [level.rpartition("/")[2] for level in order])
    examples = [level for level in order if level in levels and f"examples/{level}" in stored]
    pictures = [
        picture(stored[f"examples/{level}"][0], level.rpartition("/")[2])
        for level in examples[:: -(-len(examples) // _MAX_PICTURES) or 1]
    ]
    chart = Chart(axes, pd.concat(lines), colours, {"95% interval": _BAND})
    return Panel(metric.label, "", chart, pictures, "small" * is_small)
