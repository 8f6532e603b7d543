"""How charts look, in light and in dark. Matplotlib's global state is left as it was."""

import colorsys
import warnings
from collections.abc import Container, Iterator
from contextlib import contextmanager
from itertools import chain, count
from typing import Any

import matplotlib
from matplotlib.colors import to_hex

from sweeper.spec.sweep import Sweep

PAPER, INK, GREY, _EDGE, _GRID = "#ffffff", "#1c2530", "#5d6773", "#b9c0c8", "#eceff2"
IN_THE_DARK = {
    PAPER: "#14181d",
    INK: "#e4e8ec",
    GREY: "#a5aeb9",
    _EDGE: "#59626d",
    _GRID: "#272e36",
}
"""What the page swaps these colours for. All others stay as they are."""
FONT_SIZE = 10
CHARACTER, LINE = 0.6 * FONT_SIZE / 72, 1.2 * FONT_SIZE / 72
"""The room that text needs, in inches."""

# The first six stay apart for readers with the common kinds of colour blindness. All show on
# white and on black.
_PALETTE = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"),
    *("#56b4e9", "#8e5bb5", "#7f7f7f", "#a5694f", "#9aa51c"),
)
_STYLE: dict[Any, Any] = {
    "font.size": FONT_SIZE,
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "text.parse_math": False,
    "text.color": INK,
    "svg.fonttype": "none",
    "svg.hashsalt": "sweeper",
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "axes.facecolor": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _EDGE,
    "axes.labelcolor": GREY,
    "axes.formatter.useoffset": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.titley": 1.0,  # Otherwise every draw measures the axes to place an empty title.
    "grid.color": _GRID,
    "xtick.color": _EDGE,
    "ytick.color": _EDGE,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
    "legend.borderpad": 0,
    "legend.borderaxespad": 0.3,
    "legend.handlelength": 1.3,
    "legend.handletextpad": 0.3,
    "legend.labelspacing": 0.25,
    "legend.columnspacing": 0.9,
    "lines.markersize": 3.5,
}


@contextmanager
def style() -> Iterator[None]:
    """Charts are made and rendered inside this."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        # Text stays text in the SVG, so the browser finds the glyphs.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def arm_colours(sweep: Sweep, only: Container[str] | None = None) -> dict[str, str]:
    """A colour of its own for each contestant, however many there are."""
    further = (to_hex(colorsys.hls_to_rgb(0.382 * n % 1, 0.45 + n % 2 / 6, 0.6)) for n in count())
    colours = zip(sweep.contestants, chain(_PALETTE, further), strict=False)
    return {arm: colour for arm, colour in colours if only is None or arm in only}
