"""How charts look: their colours, in light and in dark, and how their labels are wrapped."""

import colorsys
import re
import warnings
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, count
from typing import Any

import matplotlib
from matplotlib.colors import to_hex

from sweeper.spec.sweep import Sweep

PAPER, INK, GREY, _EDGE, _GRID = "#ffffff", "#1c2530", "#5d6773", "#b9c0c8", "#eceff2"
UNSURE = "#98a1ab"
IN_THE_DARK = {
    PAPER: "#14181d",
    INK: "#e4e8ec",
    GREY: "#a5aeb9",
    UNSURE: "#6b7581",
    _EDGE: "#59626d",
    _GRID: "#272e36",
}
"""What the page swaps these colours for. All others stay as they are."""
MOST_COLOURS = 16
"""A legend of more is no help, since nobody can tell them apart."""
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
_LONGEST_LABEL = 200
# Where to break a line, from the best place to the worst.
_BREAKS = (r"(?<= )(?=− )", r"(?<= )(?!− )|(?=\[)", r"(?<=,)", r"(?<==)", r"(?<=[/_.:-])", r"")


@contextmanager
def style() -> Iterator[None]:
    """Charts are made and rendered inside this. Matplotlib's global state is left as it was."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        # Text stays text in the SVG, so the browser finds the glyphs.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def contestant_colours(sweep: Sweep, only: Container[str] | None = None) -> dict[str, str]:
    """A colour of its own for each contestant, however many there are."""
    further = (to_hex(colorsys.hls_to_rgb(0.382 * n % 1, 0.45 + n % 2 / 6, 0.6)) for n in count())
    colours = zip(sweep.contestants, chain(_PALETTE, further), strict=False)
    return {name: colour for name, colour in colours if only is None or name in only}


def wrapped(text: str, width: int) -> str:
    """A long name is wrapped rather than cut, so that what tells it from others stays."""
    # A control character would make the SVG invalid.
    text = "".join(char if char.isprintable() else " " for char in text)
    if len(text) > _LONGEST_LABEL:
        text = f"{text[: _LONGEST_LABEL // 2]}…{text[-_LONGEST_LABEL // 2 :]}"
    lines = [""]
    for piece in _pieces(text, width, 0):
        if lines[-1] and len((lines[-1] + piece).rstrip()) > width:
            lines.append("")
        lines[-1] += piece
    return "\n".join(line.strip() for line in lines)


def fitted(names: Iterable[str], width: int) -> list[str]:
    """Each wrapped, and numbered where two would look the same."""
    labels = [wrapped(name, width) for name in names]
    counts = Counter(labels)
    return [text if counts[text] == 1 else f"{text} #{at}" for at, text in enumerate(labels, 1)]


def extent(labels: Iterable[str]) -> tuple[int, int]:
    """The most characters in a line, and the most lines in a label."""
    lines = [label.split("\n") for label in labels] or [[""]]
    return max(len(line) for own in lines for line in own), max(map(len, lines))


def _pieces(text: str, width: int, level: int) -> Iterator[str]:
    if len(text.rstrip()) <= max(1, width):
        yield text
    else:
        for piece in re.split(_BREAKS[level], text):
            yield from _pieces(piece, width, level + 1)
