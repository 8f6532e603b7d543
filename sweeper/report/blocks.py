"""What a report is made of. Every string here is plain text, which the template escapes."""

from collections.abc import Container
from dataclasses import dataclass, field
from itertools import cycle

import pandas as pd

from sweeper.analysis.tables import Table
from sweeper.spec.sweep import Sweep

# The first six stay apart for readers with the common kinds of colour blindness.
_PALETTE = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"),
    *("#56b4e9", "#6a3d9a", "#7f7f7f", "#8c564b", "#17202a"),
)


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
    chart: str | None = None
    """A `data:` URI."""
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

    @property
    def anchor(self) -> str:
        return self.title.lower().replace(" ", "-")

    @property
    def is_empty(self) -> bool:
        return not (self.panels or self.sheets)


def arm_colours(sweep: Sweep, only: Container[str] | None = None) -> dict[str, str]:
    colours = zip(sweep.arms, cycle(_PALETTE))
    return {arm: colour for arm, colour in colours if only is None or arm in only}
