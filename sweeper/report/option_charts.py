"""Charts of the configs that were tried: against one option, and against all of an arm's."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.ticker import MaxNLocator

from sweeper.report import charts
from sweeper.report.blocks import Chart, Mark
from sweeper.report.theme import (
    CHARACTER,
    GREY,
    INK,
    LINE,
    PAPER,
    contestant_colours,
    extent,
    fitted,
)
from sweeper.spec.space import Choice, Range, distinct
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
_MOST_TICKS = 5


class OptionScale:
    """Where the values of an option lie on an axis that runs from 0 to 1.

    It covers all that could have been tried. Listed values are evenly spaced.
    """

    def __init__(self, axes: Sequence[Choice | Range], tried: Sequence[Any]) -> None:
        ranges = [axis for axis in axes if isinstance(axis, Range)]
        listed = [value for axis in axes if isinstance(axis, Choice) for value in axis.values]
        values = distinct([*listed, *tried, *(end for r in ranges for end in (r.min, r.max))])
        are_numbers = all(type(value) in (int, float) for value in values)
        self._values = sorted(set(values)) if are_numbers else values
        self.is_continuous = bool(ranges) and are_numbers and len(self._values) > 1
        self.is_log = self.is_continuous and all(r.log for r in ranges) and min(values) > 0
        self._places = {self._name(v): (at + 0.5) / len(self) for at, v in enumerate(self._values)}

    def __len__(self) -> int:
        return len(self._values)

    def place(self, value: Any) -> float:
        if not self.is_continuous:
            return self._places[self._name(value)]
        ends = (self._values[0], value, self._values[-1])
        low, at, high = map(math.log, ends) if self.is_log else ends
        return (at - low) / (high - low)

    def label(self, option: str) -> str:
        return option.removeprefix("training.") + ", log scale" * self.is_log

    def ticks(self) -> tuple[list[float], list[str]]:
        if not self.is_continuous:
            return list(self._places.values()), list(map(wording.option_value, self._values))
        values = self._round_numbers()
        return list(map(self.place, values)), list(map(charts.written, values))

    def _round_numbers(self) -> list[float]:
        low, high = self._values[0], self._values[-1]
        if self.is_log and high >= 10 * low:
            powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
            for leads in ((1, 2, 5), (1, 3), (1,)):
                found = [float(f"{lead}e{power}") for power in powers for lead in leads]
                if len(found := [each for each in found if low <= each <= high]) <= _MOST_TICKS:
                    break
            return found[:: math.ceil(len(found) / _MOST_TICKS)]
        is_whole = all(isinstance(value, int) for value in self._values)
        ticks = MaxNLocator(_MOST_TICKS, steps=[1, 2, 5, 10], integer=is_whole)
        rounding = 1e-9 * (high - low)
        return [
            at for at in ticks.tick_values(low, high) if low - rounding <= at <= high + rounding
        ]

    @staticmethod
    def _name(value: Any) -> Any:
        """The same for 1 and 1.0, but not for True."""
        return value if type(value) in (int, float) else repr(value)


def frame_of(sweep: Sweep, tried: Sequence[Tried], options: Sequence[str]) -> pd.DataFrame:
    """A row for each config. An option that shares a name with another column gets a prefix."""
    fields = ["arm", "config_id", "state", "is_winner"]
    rows = [
        [
            c.contestant,
            c.config_id,
            c.state,
            c.is_winner,
            c.score,
            *(_value(sweep, c, o) for o in options),
        ]
        for c in tried
    ]
    named = [f"option {option}" if option in fields else option for option in options]
    return pd.DataFrame(rows, columns=[*fields, sweep.objective, *named], dtype=object)


def against_option(sweep: Sweep, tried: Sequence[Tried], option: str) -> Chart:
    """For the configs whose contestants search the option."""
    colours = contestant_colours(sweep, {config.contestant for config in tried})
    searched = [sweep.contestants[contestant].searched[option] for contestant in colours]
    scale = OptionScale(searched, [config.point[option] for config in tried])
    axes = charts.new(scale.label(option), wording.heading(sweep.objective), height=2.4)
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
    else:
        charts.log_scale_if_wide(axes, "y")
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
    values = [[_value(sweep, config, option) for config in tried] for option in options]
    scales = [OptionScale([axis], own) for axis, own in zip(options.values(), values, strict=True)]
    scores = charts.shown([config.score for config in tried], metric)
    low, high = float(scores.min()), float(scores.max())
    is_log = not metric.is_share and charts.spans_decades(low, high)
    values.append(scores.tolist())
    scales.append(OptionScale([Range(min=low, max=high, log=is_log)], []))

    ticks = [scale.ticks() for scale in scales]
    room = 36
    for scale, (_, texts) in zip(scales, ticks, strict=True):
        longest = extent(texts)[0] + 1
        # Words may be wrapped, but no number is.
        room = max(room, len(texts) * (longest if scale.is_continuous else min(10, longest)))
    labels = [fitted(texts, room // len(texts) - 1) for _, texts in ticks]
    titles = list(map(OptionScale.label, scales, [*options, wording.heading(metric)]))
    names = fitted(titles, _NAME_WIDTH)
    lines = max(extent(texts)[1] for texts in (names, *labels))
    height = max(2.2, len(scales) * (0.3 + lines * LINE))
    axes = charts.new(width=charts.WIDTH + (room - 36) * CHARACTER, height=height)

    places = np.array([list(map(s.place, own)) for s, own in zip(scales, values, strict=True)]).T
    paths = [np.column_stack([row, range(len(row))]) for row in places]
    # Without its ends, this scale of colour shows on white and on black.
    shades = matplotlib.colormaps["plasma"](np.linspace(0.33, 0.85, 25))
    drawn = LineCollection(
        paths,
        array=places[:, -1],
        clim=(0, 1),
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
    charts.colour_bar(axes, drawn, titles[-1]).set_ticks(ticks[-1][0], labels=ticks[-1][1])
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
