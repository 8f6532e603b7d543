"""A chart laid out once, and saved for a paper and for the page."""

import io
import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from unittest.mock import patch

from fontTools import subset
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine
from matplotlib.lines import Line2D

from sweeper.report.blocks import Chart, data_uri
from sweeper.report.charts import FILLED, figure_of
from sweeper.report.theme import (
    CHARACTER,
    GREY,
    IN_THE_DARK,
    LINE,
    MOST_COLOURS,
    extent,
    fitted,
    wrapped,
)
from sweeper.text.tables import to_csv

_POINTS = 72
_SIZE = re.compile(r'height="[\d.]+pt" viewBox="0 0 [\d.]+ [\d.]+"')
_TITLE = re.compile(r'<g id="title">.*?</g>', re.DOTALL)
_TAG = re.compile(r"<[^>]+>")
_SWAPPED = re.compile(f"(?<=: )(?:{'|'.join(IN_THE_DARK)})")


class Rendered(NamedTuple):
    files: dict[str, bytes]
    """By suffix."""
    source: str
    """For the page, as a `data:` URI."""
    width: int
    """In points. At as many pixels, its text can still be read."""


class _WithoutLayoutTables(subset.Options):
    """A PDF places each glyph itself, and cutting these tables down is a quarter of a report."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.drop_tables: list[str] = [*self.drop_tables, "GDEF", "GPOS", "GSUB", "MATH"]


def render(chart: Chart, title: str) -> Rendered:
    figure = figure_of(chart.axes)
    title_height = _lay_out(figure, chart, title)
    svg = _saved(figure, "svg", dict.fromkeys(("Date", "Creator", "Format", "Type")))
    with patch.object(subset, "Options", _WithoutLayoutTables):
        pdf = _saved(figure, "pdf", {"CreationDate": None})
    width, height = figure.get_size_inches() * _POINTS
    in_page = _following_the_reader(_untitled(svg.decode(), width, height, title_height * _POINTS))
    files = {"svg": svg, "pdf": pdf, "csv": to_csv(chart.frame).encode()}
    return Rendered(files, data_uri(in_page.encode(), "image/svg+xml"), round(width))


def _lay_out(figure: Figure, chart: Chart, title: str) -> float:
    """Make the figure taller by its title and its legend. Returns the title's height."""
    width, height = figure.get_size_inches()
    _wrap_axis_labels(chart.axes, width, height)
    title = wrapped(title, int(width / CHARACTER) - 2)
    title_height, body = LINE * (extent([title])[1] + 0.7), height
    placed: dict[str, Any] = {"transform": figure.dpi_scale_trans, "va": "top", "gid": "title"}
    colours = chart.legend
    if len(colours) > MOST_COLOURS:
        colours = {f"a colour for each of {len(colours)} arms": GREY}
    if handles := _handles(colours, chart):
        labels = fitted([*colours, *chart.marks], int(width / CHARACTER) - 5)
        legend = figure.legend(handles, labels, loc="lower left", ncols=_columns(labels, width))
        legend.set_bbox_to_anchor((0, body), figure.dpi_scale_trans)
        height += legend.get_window_extent().height / figure.dpi + LINE / 2
    height += title_height
    figure.text(0.06, height - 0.04, title, **placed)
    figure.set_figheight(height)
    layout = TightLayoutEngine(pad=0.6, rect=(0, 0, 1, body / height))
    layout.execute(figure)
    layout.execute(figure)  # Resized axes may get other ticks, whose labels are wider.
    return title_height


def _wrap_axis_labels(axes: Axes, width: float, height: float) -> None:
    beside, _ = extent(label.get_text() for label in axes.get_yticklabels())
    axes.set_xlabel(wrapped(axes.get_xlabel(), int(width / CHARACTER) - beside - 4))
    axes.set_ylabel(wrapped(axes.get_ylabel(), int(height / CHARACTER) - 4))


def _handles(colours: Mapping[str, str], chart: Chart) -> list[Line2D]:
    styles = [FILLED | {"color": colour} for colour in colours.values()]
    return [Line2D([], [], **{"color": GREY, **each}) for each in (*styles, *chart.marks.values())]


def _columns(labels: list[str], width: float) -> int:
    """The most that fit. A legend fills one column after another, the longer ones first."""
    for columns in range(len(labels), 1, -1):
        short, longer = divmod(len(labels), columns)
        starts = [at * short + min(at, longer) for at in range(columns + 1)]
        room = sum(extent(labels[starts[at] : starts[at + 1]])[0] + 4 for at in range(columns))
        if room * CHARACTER <= width:
            return columns
    return 1


def _saved(figure: Figure, suffix: str, metadata: dict[str, Any]) -> bytes:
    figure.savefig(content := io.BytesIO(), format=suffix, metadata=metadata)
    return content.getvalue()


def _untitled(svg: str, width: float, height: float, top: float) -> str:
    """The page has the title as a heading."""
    size = f'height="{height - top:g}pt" viewBox="0 {top:g} {width:g} {height - top:g}"'
    return _TITLE.sub("", _SIZE.sub(size, svg, count=1))


def _following_the_reader(svg: str) -> str:
    """The background is swapped with the ink, so a browser that won't swap loses no contrast."""
    dark = "".join(f"--{light[1:]}: {dark};" for light, dark in IN_THE_DARK.items())
    rule = f"@media screen and (prefers-color-scheme: dark) {{ :root {{ {dark} }} }}"
    # Only within tags: what lies between them may be a user's text.
    svg = _TAG.sub(lambda tag: _SWAPPED.sub(lambda c: f"var(--{c[0][1:]}, {c[0]})", tag[0]), svg)
    return svg.replace("</style>", f"{rule}</style>", 1)
