"""The winners' scores in each setting: a learning curve, where the amount of data is varied."""

from dataclasses import replace

import pandas as pd

from sweeper.record.snapshot import Snapshot
from sweeper.report import charts
from sweeper.report.blocks import Chart, Panel, Section
from sweeper.report.sections import winners
from sweeper.report.theme import contestant_colours
from sweeper.spec.metrics import Metric
from sweeper.spec.settings import FOLD, HOLD_OUT, values_by_column
from sweeper.text import wording
from sweeper.verdict.judge import Judge
from sweeper.verdict.query import only_settings

_SIZE = "data.train_size"
_DODGE = 0.25
"""Of the room between two names, what the contestants are spread over."""


def settings(snapshot: Snapshot, metric: Metric) -> Section:
    sweep = snapshot.sweep
    section = Section("Settings", "Each contestant was tuned and confirmed in each setting apart.")
    columns = {key: own for key, own in values_by_column(sweep.settings).items() if own[1:]}
    for key, values in columns.items():
        caption = "Each winner's mean, with its 95% interval"
        caption += ", on average over the other settings." if len(columns) > 1 else "."
        if chart := _against(snapshot, metric, key, values):
            title = "Learning curve" if key == _SIZE else f"By {key}"
            section.panels.append(Panel(title, caption, chart))
    for name, within in snapshot.by_setting.items():
        for sheet in winners(within).sheets:
            table = replace(sheet.table, caption=f"With {name}: {sheet.table.caption}")
            section.sheets.append(replace(sheet, name=f"{sheet.name}-{name}", table=table))
    first = next(iter(sweep.settings))
    section.notes.append(
        f"`sweeper report {sweep.name} --setting {first}` writes a whole page for one setting, "
        "with its search and its curves."
    )
    return section


def _against(snapshot: Snapshot, metric: Metric, key: str, values: list[object]) -> Chart | None:
    rows = [
        (name, at, value, *level)
        for at, value in enumerate(values)
        for name, level in Judge(only_settings(snapshot, {key: value})[0], metric).levels.items()
    ]
    if not rows:
        return None
    frame = pd.DataFrame(rows, columns=["arm", "place", key, "mean", "low", "high"])
    axes = charts.new(key, wording.heading(metric))
    colours = contestant_colours(snapshot.sweep, set(frame["arm"]))
    is_scale = key not in (FOLD, HOLD_OUT) and all(type(value) in (int, float) for value in values)
    for turn, (name, colour) in enumerate(colours.items()):
        own = frame[frame["arm"] == name].sort_values(key if is_scale else "place")
        x = own[key] if is_scale else own["place"] + _DODGE * ((turn + 0.5) / len(colours) - 0.5)
        mean, low, high = (charts.shown(own[each], metric) for each in ("mean", "low", "high"))
        axes.vlines(x, low, high, color=colour, linewidth=2.5, alpha=0.5)
        mark = charts.JOINED if is_scale or key == _SIZE else charts.FILLED
        axes.plot(x, mean, color=colour, **mark)
    if is_scale:
        axes.set_xscale("log" if key == _SIZE else "linear")
        axes.set_xticks(frame[key].unique(), map(charts.written, frame[key].unique()))
        axes.minorticks_off()
    else:
        charts.name_the_columns(axes, range(len(values)), list(map(wording.option_value, values)))
    return Chart(axes, frame.drop(columns="place"), colours)
