"""Charts as SVG, in one style. Matplotlib's global state is left as it was."""

import io
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import FixedLocator
from scipy.special import expit, logit

from sweeper.analysis.intervals import Interval
from sweeper.metrics import is_accuracy
from sweeper.report.pictures import data_uri

INK, GREY = "#1c2530", "#66707c"
WIDTH, HEIGHT = 5.4, 2.8
_LOGIT_TICKS = (0, 1, 5, 20, 50, 70, 80, 90, 95, 98, 99, 99.5, 100)
_FRAME = "#f0a500"
_LONGEST_LABEL = 36
_LEGEND_CHARACTERS = 70
_STYLE: dict[Any, Any] = {
    "font.size": 9.5,
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "sweeper",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#b9c0c8",
    "axes.labelcolor": GREY,
    "axes.formatter.useoffset": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": "#eceff2",
    "xtick.color": "#b9c0c8",
    "ytick.color": "#b9c0c8",
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
    "legend.borderpad": 0,
    "legend.borderaxespad": 0.1,
    "legend.handletextpad": 0,
    "legend.columnspacing": 0.8,
    "lines.markersize": 3.5,
}


class Row(NamedTuple):
    """One line of an interval chart."""

    label: str
    interval: Interval
    colour: str
    seeds: Sequence[float] = ()


@contextmanager
def style() -> Iterator[None]:
    """Charts are made and rendered inside this."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        # Text stays text in the SVG, so the browser finds the glyphs.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def new(xlabel: str = "", ylabel: str = "", width: float = WIDTH, height: float = HEIGHT) -> Axes:
    return Figure((width, height), layout="constrained").add_subplot(xlabel=xlabel, ylabel=ylabel)


def render(axes: Axes, legend: Mapping[str, str] | None = None) -> str:
    """`legend` gives each name's colour, so that a chart can be read on a slide of its own."""
    figure = axes.get_figure(root=True)
    assert figure is not None
    if legend:
        dots = [Line2D([], [], color=c, marker="o", markersize=6, ls="") for c in legend.values()]
        room = _LEGEND_CHARACTERS * min(1, figure.get_figwidth() / WIDTH)
        across = max(1, int(room / (max(map(len, legend)) + 5)))
        figure.legend(dots, legend, loc="outside upper right", ncols=across)
        figure.set_figheight(figure.get_figheight() + 0.2 * math.ceil(len(legend) / across))
    blank = dict.fromkeys(("Date", "Creator", "Format", "Type"))
    figure.savefig(content := io.BytesIO(), format="svg", metadata=blank, transparent=True)
    return data_uri(content.getvalue(), "image/svg+xml")


def shown(values: Any, metric: str) -> np.ndarray:
    """In the units that axes are labelled in."""
    return np.asarray(values, dtype=float) * (100 if is_accuracy(metric) else 1)


def spread_out_the_top(axes: Axes) -> None:
    """Give a logit scale to each axis of percentages that runs from far below 100 to near it."""
    # Padded, so that 0 and 100 stay on the chart.
    scale = (lambda p: logit((p + 0.1) / 100.2), lambda z: 100.2 * expit(z) - 0.1)
    for name, (low, high) in zip("xy", axes.dataLim.get_points().T, strict=True):
        if high > 90 and 100 - low > 5 * (100.1 - high):
            getattr(axes, f"set_{name}scale")("function", functions=scale)
            axis = getattr(axes, f"{name}axis")
            axis.set_major_locator(FixedLocator(_LOGIT_TICKS))
            axis.set_major_formatter("{x:g}")


def intervals(rows: Sequence[Row], metric: str, xlabel: str, *, mark_zero: bool = False) -> str:
    axes = _by_row([row.label for row in rows], xlabel)
    for place, row in enumerate(rows):
        estimate, low, high = shown(row.interval, metric)
        axes.plot([low, high], [place, place], color=row.colour, linewidth=2.5)
        axes.plot(estimate, place, "o", color=row.colour, markersize=9, markeredgecolor="white")
        beneath = [place + 0.24] * len(row.seeds)
        axes.plot(shown(row.seeds, metric), beneath, "o", color=row.colour, alpha=0.45)
    if mark_zero:
        axes.axvline(0, color=INK, linewidth=0.8, linestyle="--")
    return render(axes)


def bars(shares: dict[str, float], colour: str, xlabel: str) -> str:
    axes = _by_row(list(shares), xlabel)
    axes.barh(range(len(shares)), [100 * share for share in shares.values()], 0.6, color=colour)
    return render(axes)


def heat_map(
    accuracy: pd.DataFrame,
    xlabel: str,
    ylabel: str,
    width: float = WIDTH,
    framed: pd.DataFrame | None = None,
) -> str:
    """Each cell shows its percentage, on one scale of colour for all maps."""
    percent = 100 * accuracy.to_numpy(dtype=float)
    axes = new(xlabel, ylabel, width, height=max(2.4 * bool(ylabel), 1 + 0.28 * len(percent)))
    axes.pcolormesh(percent, cmap="Blues", vmin=0, vmax=100, edgecolors="white", linewidth=0.6)
    for (row, column), value in np.ndenumerate(percent):
        if not np.isnan(value):
            ink = "white" if value > 55 else INK
            text: dict[str, Any] = {"ha": "center", "va": "center", "in_layout": False}
            axes.text(column + 0.5, row + 0.5, f"{value:.0f}", color=ink, size=9, **text)
    for row, column in np.argwhere(framed.to_numpy()) if framed is not None else ():
        axes.add_patch(Rectangle((column, row), 1, 1, fill=False, color=_FRAME, clip_on=False))
    for axis, values in ((axes.xaxis, accuracy.columns), (axes.yaxis, accuracy.index)):
        labels = [_short(v) if isinstance(v, str) else f"{v:g}".replace("-", "−") for v in values]
        axis.set_ticks(np.arange(len(values)) + 0.5, labels, size=9)
    if max(map(len, map(str, accuracy.columns))) * accuracy.shape[1] > 11 * width:
        for label in axes.get_xticklabels():
            label.set(rotation=30, ha="right", rotation_mode="anchor")
    _unframe(axes)
    return render(axes)


def stripes(shares: pd.DataFrame, xlabel: str) -> str:
    """A stripe for each column of `shares`, darker where the share is larger."""
    axes = _by_row(list(shares.columns), xlabel, width=2 * WIDTH)
    extent = (0, len(shares), shares.shape[1] - 0.5, -0.5)
    axes.imshow(
        shares.T, "Reds", aspect="auto", interpolation="none", vmin=0, vmax=1, extent=extent
    )
    axes.hlines(np.arange(1, shares.shape[1]) - 0.5, 0, len(shares), "white", linewidth=3)
    axes.locator_params("x", integer=True)
    _unframe(axes)
    return render(axes)


def _by_row(labels: list[str], xlabel: str, width: float = WIDTH) -> Axes:
    axes = new(xlabel, width=width, height=max(1.6, 0.6 + 0.27 * len(labels)))
    axes.set_yticks(range(len(labels)), list(map(_short, labels)))
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.grid(False, axis="y")
    axes.spines["left"].set_visible(False)
    axes.tick_params("y", length=0)
    return axes


def _short(label: str) -> str:
    short = label if len(label) <= _LONGEST_LABEL else f"{label[:_LONGEST_LABEL]}…"
    # A control character would make the SVG invalid.
    return "".join(filter(str.isprintable, short))


def _unframe(axes: Axes) -> None:
    axes.grid(False)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
