"""What a report is made of. Every string here is plain text, which the template escapes."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from sweeper.text.tables import Table

_WIDEST_TABLE = 100
"""In characters, about what a printed page takes."""
Mark = dict[str, Any]
"""A kind of line or dot, as the keywords of `Axes.plot`."""


@dataclass(frozen=True, eq=False)
class Chart:
    """Drawn, with all that it needs to be read away from the page."""

    axes: Axes
    frame: pd.DataFrame
    """What is drawn, with shares from 0 to 1."""
    legend: Mapping[str, str] = field(default_factory=dict)
    """The colour of each name."""
    marks: Mapping[str, Mark] = field(default_factory=dict)
    """What each kind of line or dot means."""


@dataclass(frozen=True)
class Picture:
    source: str
    """A `data:` URI."""
    label: str = ""


@dataclass(frozen=True)
class Panel:
    """A titled chart, a row of pictures, or both."""

    title: str
    caption: str = ""
    chart: Chart | None = None
    pictures: list[Picture] = field(default_factory=list)
    style: str = ""
    """CSS classes: `wide` takes a whole row, `small` a third, and `sheet` fills its width."""


@dataclass(frozen=True, eq=False)
class Sheet:
    """A table for the page, for Markdown and for LaTeX, and its numbers in full for CSV."""

    name: str
    table: Table
    frame: pd.DataFrame
    is_folded: bool = False
    """A long table starts closed."""


@dataclass
class Section:
    title: str
    lead: str
    panels: list[Panel] = field(default_factory=list)
    sheets: list[Sheet] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    is_early: bool = False
    """Whether a trainer's section follows the winners' scores, ahead of the one on the search."""

    @property
    def anchor(self) -> str:
        return self.title.lower().replace(" ", "-")

    @property
    def is_empty(self) -> bool:
        return not (self.panels or self.sheets)


def upright(table: Table) -> Table:
    """A table with a column for each contestant gets a row for each, if it is too wide."""
    columns, *rows = map(list, zip(["Arm", *table.columns[1:]], *table.rows, strict=True))
    turned = Table(table.caption, columns, rows)
    return turned if _width(table) > max(_WIDEST_TABLE, _width(turned)) else table


def _width(table: Table) -> int:
    return sum(2 + max(map(len, cells)) for cells in zip(table.columns, *table.rows, strict=True))


def data_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
