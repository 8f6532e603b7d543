"""Tables as text, Markdown, LaTeX and CSV. Whatever a cell holds stays text in each."""

import re
import textwrap
from dataclasses import dataclass

import pandas as pd

_LATEX = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # At the start of a row, these would be read as arguments of the `\\` before them.
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "±": r"$\pm$",
        "×": r"$\times$",
        "−": "$-$",
        "–": "--",
    }
)
_MARKDOWN = str.maketrans(
    {char: f"\\{char}" for char in "\\`*_[]|~$"} | {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
)
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


@dataclass(frozen=True)
class Table:
    caption: str
    columns: list[str]
    rows: list[list[str]]
    text_columns: int = 1
    """How many columns, from the left, hold words; the rest hold numbers."""

    def __str__(self) -> str:
        lines = self._cells({})
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        formats = [f"{side}{width}" for side, width in zip(self._sides(*"<>"), widths, strict=True)]
        padded = ("  ".join(map(format, line, formats)).rstrip() for line in lines)
        return "\n".join([textwrap.fill(self.caption, 100), *padded])

    def to_markdown(self) -> str:
        head, *rows = self._cells(_MARKDOWN)
        lines = [f"| {' | '.join(line)} |" for line in (head, self._sides(":--", "--:"), *rows)]
        return "\n".join([_escape(self.caption, _MARKDOWN), "", *lines, ""])

    def to_latex(self) -> str:
        """Needs the booktabs and graphicx packages. A table wider than the text is shrunk."""
        head, *rows = (" & ".join(line) + r" \\" for line in self._cells(_LATEX))
        lines = [
            r"\begin{table}",
            r"\centering\small",
            rf"\caption{{{_escape(self.caption, _LATEX)}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{''.join(self._sides(*'lr'))}}}",
            *(r"\toprule", head, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}}",
            r"\end{table}",
        ]
        return "\n".join([*lines, ""])

    def _cells(self, escapes: dict[int, str]) -> list[list[str]]:
        return [[_escape(cell, escapes) for cell in row] for row in (self.columns, *self.rows)]

    def _sides(self, left: str, right: str) -> list[str]:
        return [left if at < self.text_columns else right for at in range(len(self.columns))]


def to_csv(frame: pd.DataFrame) -> str:
    """Numbers in full. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    return frame.map(_defuse).rename(columns=_defuse).to_csv(index=False, lineterminator="\n")


def _escape(text: str, escapes: dict[int, str]) -> str:
    return re.sub(r"[\s\x00-\x1f]+", " ", text).translate(escapes)


def _defuse(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
