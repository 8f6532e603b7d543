"""Charts of the configs that were tried: against one option, and against all of an arm's."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap

from sweeper.report import charts
from sweeper.report.blocks import Chart, Mark
from sweeper.report.labels import extent, fitted
from sweeper.report.option_scale import OptionScale
from sweeper.report.theme import CHARACTER, GREY, INK, LINE, PAPER, arm_colours
from sweeper.spec.space import Range
from sweeper.spec.sweep import Sweep
from sweeper.text import wording
from sweeper.verdict.searches import Tried

_KINDS: dict[str, Mark] = {
    "complete": charts.FILLED | {"markersize": 5},
    "winner": charts.FILLED | {"marker": "*", "markersize": 12},
    "pruned, at its last score": charts.HOLLOW | {"markersize": 5},
    "diverged or failed": charts.FILLED | {"marker": "x"},
}
_COMPLETE, _WINNER, _PRUNED, _LOST = _KINDS
_NAME_WIDTH = 14


def frame_of(sweep: Sweep, tried: Sequence[Tried], options: Sequence[str]) -> pd.DataFrame:
    """A row for each config. An option that shares a name with another column gets a prefix."""
    fields = ["arm", "config_id", "state", "is_winner"]
    rows = [
        [*(getattr(c, field) for field in fields), c.score, *(_value(sweep, c, o) for o in options)]
        for c in tried
    ]
    named = [f"option {option}" if option in fields else option for option in options]
    return pd.DataFrame(rows, columns=[*fields, sweep.objective, *named], dtype=object)


def against_option(sweep: Sweep, tried: Sequence[Tried], option: str) -> Chart:
    """For the configs whose contestants search the option."""
    colours = arm_colours(sweep, {config.contestant for config in tried})
    searched = [sweep.contestants[contestant].searched[option] for contestant in colours]
    scale = OptionScale(searched, [config.point[option] for config in tried])
    axes = charts.new(scale.label(option), _score_label(sweep), height=2.4)
    for at, (contestant, colour) in enumerate(colours.items()):
        own = [config for config in tried if config.contestant == contestant]
        x = np.array([scale.place(config.point[option]) for config in own])
        if not scale.is_continuous:  # Side by side, or one contestant would hide another.
            x += ((at + 0.5) / len(colours) - 0.5) * 0.4 / len(scale)
        y = charts.shown([config.score for config in own], sweep.objective)
        kinds = np.array([_kind(config) for config in own])
        if len(sweep.contestants[contestant].searched) == 1:
            joined = [i for i in x.argsort() if own[i].state == "complete"]
            axes.plot(x[joined], y[joined], color=colour, linewidth=1.1)
        for kind in dict.fromkeys(kinds):
            style: Mark = _KINDS[kind] | {"color": colour, "alpha": 0.85}
            if kind == _LOST:  # These have no score, and sit on the axis.
                style |= {"transform": axes.get_xaxis_transform(), "clip_on": False}
            axes.plot(x[kinds == kind], np.where(kinds == _LOST, 0, y)[kinds == kind], **style)
    axes.margins(y=0.1)
    if sweep.objective.is_share:
        charts.spread_out_the_top(axes, "y")
    axes.set_xlim((-0.05, 1.05) if scale.is_continuous else (0, 1))
    charts.name_the_columns(axes, *scale.ticks())
    drawn = set(map(_kind, tried))
    marks = {kind: mark for kind, mark in _KINDS.items() if kind in drawn}
    return Chart(axes, frame_of(sweep, tried, [option]), colours, marks)


def parallel_coordinates(sweep: Sweep, arm: str, tried: Sequence[Tried]) -> Chart:
    """The axes lie one above another, so that many options with long names still fit a column."""
    metric, options = sweep.objective, sweep.arm(arm).searched
    # The best are drawn last, on top.
    tried = sorted(tried, key=lambda config: config.score, reverse=metric.is_minimised)
    values = {option: [_value(sweep, config, option) for config in tried] for option in options}
    scales = {option: OptionScale([axis], values[option]) for option, axis in options.items()}
    scores = charts.shown([config.score for config in tried], metric)
    ends = Range(min=float(scores.min()), max=float(scores.max()))
    values[metric], scales[metric] = scores.tolist(), OptionScale([ends], [])

    ticks = [scale.ticks() for scale in scales.values()]
    room = max(36, *(len(texts) * min(10, extent(texts)[0] + 1) for _, texts in ticks))
    labels = [fitted(texts, room // len(texts) - 1) for _, texts in ticks]
    titles = [scales[option].label(option) for option in options]
    names = fitted([*titles, _score_label(sweep)], _NAME_WIDTH)
    lines = max(extent(texts)[1] for texts in (names, *labels))
    height = max(2.2, len(scales) * (0.3 + lines * LINE))
    axes = charts.new(width=charts.WIDTH + (room - 36) * CHARACTER, height=height)

    places = np.array([list(map(scales[key].place, own)) for key, own in values.items()]).T
    paths = [np.column_stack([row, range(len(row))]) for row in places]
    # Without its ends, this scale of colour shows on white and on black.
    shades = matplotlib.colormaps["plasma"](np.linspace(0.2, 0.85, 25))
    drawn = LineCollection(
        paths,
        array=scores,
        cmap=ListedColormap(shades),
        linestyles=["-" if config.state == "complete" else ":" for config in tried],
        linewidths=[2.5 if config.is_winner else 1 for config in tried],
    )
    axes.add_collection(drawn)
    axes.hlines(range(len(scales)), 0, 1, GREY, linewidth=0.8)
    backed: dict[str, Any] = {"facecolor": PAPER, "linewidth": 0, "pad": 1, "alpha": 0.85}
    for row, ((at, _), texts) in enumerate(zip(ticks, labels, strict=True)):
        axes.plot(at, [row] * len(at), "|", color=GREY, markersize=6)
        for x, text in zip(at, texts, strict=True):
            axes.text(x, row + 0.1, text, ha="center", va="top", bbox=backed, color=INK)
    axes.set(xlim=(-0.1, 1.1), ylim=(len(scales) - 0.5, -0.1), xticks=[])
    axes.set_yticks(range(len(scales)), names)
    charts.unframe(axes)
    charts.colour_bar(axes, drawn, _score_label(sweep))
    marks: dict[str, Mark] = {"a config": {"linewidth": 1}, "a winner": {"linewidth": 2.5}}
    if any(config.state == "pruned" for config in tried):
        marks[_PRUNED] = charts.DOTTED
    return Chart(axes, frame_of(sweep, tried, list(options)), marks=marks)


def _value(sweep: Sweep, config: Tried, option: str) -> Any:
    return config.point.get(option, sweep.contestants[config.contestant].fixed.get(option))


def _kind(config: Tried) -> str:
    if math.isnan(config.score):
        return _LOST
    return _WINNER if config.is_winner else _PRUNED if config.state == "pruned" else _COMPLETE


def _score_label(sweep: Sweep) -> str:
    return wording.heading(sweep.objective)
