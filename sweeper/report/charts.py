"""The kinds of chart that several sections draw."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.figure import Figure, SubplotParams
from matplotlib.ticker import FixedLocator, LogLocator, NullFormatter
from scipy.special import expit, logit

from sweeper.report.blocks import Chart, Mark
from sweeper.report.theme import CHARACTER, INK, LINE, PAPER, extent, fitted, wrapped
from sweeper.spec.metrics import Metric
from sweeper.text import wording
from sweeper.verdict.intervals import Interval

WIDTH, HEIGHT = 5.0, 2.6
"""In inches. At this width a chart fits a phone, and a column of a paper."""
FILLED: Mark = {"marker": "o", "markersize": 6, "linestyle": ""}
HOLLOW: Mark = FILLED | {"markerfacecolor": "none"}
JOINED: Mark = {"marker": "o"}
DOTTED: Mark = {"linestyle": ":", "linewidth": 1}
# The roundest first, as later ones are left out where they would crowd.
_LOGIT_TICKS = (50, 90, 99, 100, 0, 10, 95, 80, 98, 70, 30, 1, 99.5, 97, 85, 60, 20, 5, 99.8)
ROW_LABEL = 29
"""In characters."""


class Row(NamedTuple):
    """One line of an interval chart."""

    label: str
    interval: Interval
    colour: str
    dots: Sequence[float] = ()


def new(xlabel: str = "", ylabel: str = "", width: float = WIDTH, height: float = HEIGHT) -> Axes:
    # The layout then only shrinks the axes, so that whatever overhangs them still fits.
    figure = Figure((width, height), subplotpars=SubplotParams(0.1, 0.1, 0.9, 0.9))
    return figure.add_subplot(xlabel=xlabel, ylabel=ylabel)


def figure_of(axes: Axes) -> Figure:
    figure = axes.get_figure(root=True)
    assert figure is not None
    return figure


def shown(values: Any, metric: Metric) -> np.ndarray:
    """In the units that axes are labelled in."""
    return np.asarray(values, dtype=float) * (100 if metric.is_share else 1)


def written(number: float) -> str:
    return f"{number:.10g}".replace("-", "−")


def change_label(option: str, value: Any, base: Any) -> str:
    values = " − ".join(map(wording.option_value, (value, base)))
    return f"{option.removeprefix('training.')}: {values}"


def spans_decades(low: float, high: float, decades: int = 2) -> bool:
    return high > 10**decades * low > 0


def log_scale_if_wide(axes: Axes, which: str, decades: int = 2) -> None:
    """Otherwise one large loss would flatten all the others."""
    low, high = getattr(axes.dataLim, f"interval{which}")
    if spans_decades(low, high, decades):
        getattr(axes, f"set_{which}scale")("log")
        axis = getattr(axes, f"{which}axis")
        axis.set_major_locator(LogLocator(subs=(1, 3) if high < 1000 * low else (1,)))
        axis.set_major_formatter(lambda value, _: written(value))
        axis.set_minor_formatter(NullFormatter())
        axis.set_label_text(f"{axis.get_label_text()}, log scale")


def spread_out_the_top(axes: Axes, which: str = "xy") -> None:
    """Give a logit scale to each axis of percentages that runs from far below 100 to near it."""
    # Padded, so that 0 and 100 stay on the chart.
    scale = (lambda p: logit((p + 0.1) / 100.2), lambda z: 100.2 * expit(z) - 0.1)
    for name, (low, high) in zip("xy", axes.dataLim.get_points().T, strict=True):
        if name in which and high > 90 and 100 - low > 5 * (100.1 - high):
            getattr(axes, f"set_{name}scale")("function", functions=scale)
            room, ticks = (scale[0](high) - scale[0](low)) / 10, list[float]()
            for tick in _LOGIT_TICKS:
                if all(abs(scale[0](tick) - scale[0](other)) > room for other in ticks):
                    ticks.append(tick)
            axis = getattr(axes, f"{name}axis")
            axis.set_major_locator(FixedLocator(sorted(ticks)))
            axis.set_major_formatter("{x:g}")
            axis.set_label_text(f"{axis.get_label_text()}, logit scale")


def name_the_columns(axes: Axes, places: Sequence[float], names: Sequence[str]) -> None:
    """Label the x axis with words: level where they fit, and otherwise upright."""
    figure = figure_of(axes)
    room = int((figure.get_figwidth() - 1.4) / CHARACTER / len(names))
    is_level = room >= min(8, extent(names)[0])
    labels = fitted(names, room if is_level else ROW_LABEL)
    axes.set_xticks(places, labels, rotation=0 if is_level else 90)
    across, down = extent(labels)
    added = (down - 1) * LINE if is_level else across * CHARACTER
    figure.set_figheight(figure.get_figheight() + added)
    if not is_level:
        figure.set_figwidth(max(figure.get_figwidth(), 2 + 1.1 * LINE * down * len(names)))


def colour_bar(axes: Axes, colours: ScalarMappable, label: str, left: float = 1.02) -> Colorbar:
    figure = figure_of(axes)
    bar = figure.colorbar(colours, axes.inset_axes((left, 0, 0.15 / figure.get_figwidth(), 1)))
    bar.set_label(wrapped(label, int(figure.get_figheight() / CHARACTER) - 6))
    bar.ax.spines[:].set_visible(False)
    return bar


def by_contestant(
    axes: Axes, frame: pd.DataFrame, x: Metric, y: Metric, colours: Mapping[str, str], mark: Mark
) -> Chart:
    """The rows of each contestant in the column `arm`, in its colour. `x` and `y` are columns."""
    present = set(frame["arm"])
    legend = {name: colour for name, colour in colours.items() if name in present}
    for name, own in frame.groupby("arm", sort=False):
        axes.plot(shown(own[x], x), shown(own[y], y), color=legend[str(name)], **mark)
    return Chart(axes, frame, legend)


def intervals(rows: Sequence[Row], metric: Metric, xlabel: str, dot: str = "seed") -> Chart:
    """`dot` is what a small dot stands for."""
    axes = by_row([row.label for row in rows], xlabel)
    for place, row in enumerate(rows):
        estimate, low, high = shown(row.interval, metric)
        axes.plot([low, high], [place, place], color=row.colour, linewidth=2.5)
        axes.plot(estimate, place, "o", color=row.colour, markersize=9, markeredgecolor=PAPER)
        beneath = [place + 0.24] * len(row.dots)
        axes.plot(shown(row.dots, metric), beneath, "o", color=row.colour, alpha=0.6)
    axes.locator_params("x", nbins=5)
    frame = pd.DataFrame(
        {"label": row.label, "metric": metric, **row.interval._asdict()}
        | {f"{dot} {at}": score for at, score in enumerate(row.dots, 1)}
        for row in rows
    )
    marks: dict[str, Mark] = {}
    if any(row.interval.is_known for row in rows):
        marks["95% interval"] = {"linewidth": 2.5}
    if any(row.dots for row in rows):
        marks |= {"mean": FILLED | {"markersize": 8}, f"one {dot}": FILLED | {"markersize": 3.5}}
    return Chart(axes, frame, marks=marks)


def differences(rows: Sequence[Row], metric: Metric, xlabel: str, dot: str = "seed") -> Chart:
    chart = intervals(rows, metric, f"{xlabel} (points)" if metric.is_share else xlabel, dot)
    chart.axes.axvline(0, color=INK, linewidth=0.8, linestyle="--")
    return chart


def bars(shares: dict[str, float], colour: str, xlabel: str, if_zero: str) -> Chart:
    axes = by_row(list(shares), xlabel)
    drawn = axes.barh(range(len(shares)), [100 * s for s in shares.values()], 0.6, color=colour)
    axes.bar_label(drawn, ["" if share else if_zero for share in shares.values()], padding=4)
    return Chart(axes, pd.DataFrame({"label": list(shares), "share": list(shares.values())}))


def by_row(names: list[str], xlabel: str, width: float = WIDTH) -> Axes:
    labels = fitted(names, ROW_LABEL)
    height = max(1.6, 0.8 + (0.12 + LINE * extent(labels)[1]) * len(labels))
    axes = new(xlabel, width=width, height=height)
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.grid(False, axis="y")
    axes.spines["left"].set_visible(False)
    axes.tick_params("y", length=0)
    return axes


def unframe(axes: Axes) -> None:
    axes.grid(False)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
