"""The section on levels and groups: where each winner gives way, and how fast."""

from dataclasses import replace

import numpy as np
import pandas as pd

from sweeper.analysis.evidence import Evidence, gather
from sweeper.analysis.intervals import mean_interval
from sweeper.analysis.probe_results import Probes
from sweeper.record.snapshot import Snapshot
from sweeper.report import charts
from sweeper.report.blocks import Panel, Section, arm_colours
from sweeper.report.pictures import picture
from sweeper.report.sections.winners import score_sheet
from sweeper.suite import Suite

_CLEAN_AT_ZERO = ("severity", "epsilon")
_MANY_CURVES = 4
_MAX_PICTURES = 5


def levels_and_groups(snapshot: Snapshot, probes: Probes) -> Section:
    section = Section(
        "Severity", "Each arm's winner on the parts of each group, and at each level."
    )
    suite, arms = snapshot.sweep.suite, gather(snapshot)
    metrics = {name: metric for name in suite.parts if (metric := _measured(arms, name))}
    levelled = [name for name in metrics if suite.level_option(name)]
    for name in filter(suite.is_group, metrics):
        section.panels.append(_map(snapshot, arms, metrics[name], _parts(suite, metrics[name])))
    for name in levelled:
        panel = _curve(snapshot, arms, metrics[name], next(iter(probes.values()), {}))
        section.panels.append(replace(panel, style="small" * (len(levelled) > _MANY_CURVES)))
    parts = dict.fromkeys(part for metric in metrics.values() for part in _parts(suite, metric))
    if parts:
        section.sheets.append(replace(score_sheet("parts", snapshot, parts), is_folded=True))
    if levelled:
        section.notes.append(
            "Lines are means over seeds, and bands their 95% intervals. They are not widened for "
            "the number of points, so among many a few will stand apart by luck. To test one, "
            "name it in `sweeper compare --metric`."
        )
    return section


def _measured(arms: list[Evidence], name: str) -> str | None:
    """The set's accuracy on test data, or failing that on validation data."""
    metrics = (f"{split}/{name}" for split in ("test", "val"))
    return next((metric for metric in metrics if any(each.scores(metric) for each in arms)), None)


def _parts(suite: Suite, metric: str) -> list[str]:
    split, name = metric.split("/")
    return [f"{split}/{part}" for part in suite.parts[name]]


def _map(snapshot: Snapshot, arms: list[Evidence], metric: str, parts: list[str]) -> Panel:
    label = snapshot.sweep.label
    cells = pd.DataFrame(
        {
            label(part).partition("/")[2]: [mean_interval(e.scores(part)).estimate for e in arms]
            for part in parts
        },
        [each.arm for each in arms],
    )
    is_wide = len(parts) > 6
    chart = charts.heat_map(cells[::-1], "", "", (1 + is_wide) * charts.WIDTH)
    caption = "Accuracy in %, as the mean over seeds and over any levels."
    return Panel(f"Parts of {label(metric)}", caption, chart, style="wide" * is_wide)


def _curve(
    snapshot: Snapshot, arms: list[Evidence], metric: str, stored: dict[str, np.ndarray]
) -> Panel:
    suite, (split, name) = snapshot.sweep.suite, metric.split("/")
    option, levels = suite.level_option(name) or "", _parts(suite, metric)
    values = suite.entries[name][option]
    is_numeric = all(type(value) in (int, float) for value in values)
    places = dict(zip(levels, values if is_numeric else range(len(levels)), strict=True))
    if option in _CLEAN_AT_ZERO and is_numeric and min(values) > 0:
        places[f"{split}/clean"] = 0
    order = sorted(places, key=places.__getitem__)
    at = [places[level] for level in order]

    axes = charts.new(option, "accuracy (%)", width=4, height=2.1)
    colours = arm_colours(snapshot.sweep, [each.arm for each in arms if each.scores(metric)])
    for each in (each for each in arms if each.arm in colours):
        mean, low, high = charts.shown([mean_interval(each.scores(m)) for m in order], metric).T
        # Seeds that tie give no interval, and the band then narrows to the line.
        low, high = np.where(np.isnan(low), mean, [low, high]).clip(0, 100)
        axes.fill_between(at, low, high, color=colours[each.arm], alpha=0.15, linewidth=0)
        axes.plot(at, mean, "o-", color=colours[each.arm])
    axes.set_ylim(-3, 103)
    if not is_numeric or len(at) < 8:
        axes.set_xticks(at, [level.rpartition("/")[2] for level in order])
    examples = [level for level in order if level in levels and f"examples/{level}" in stored]
    pictures = [
        picture(stored[f"examples/{level}"][0], level.rpartition("/")[2])
        for level in examples[:: -(-len(examples) // _MAX_PICTURES) or 1]
    ]
    return Panel(snapshot.sweep.label(metric), "", charts.render(axes, colours), pictures)
