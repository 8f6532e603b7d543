"""Tables as text, HTML, Markdown, LaTeX and CSV. Whatever a cell holds stays text in each."""

import html
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import pandas as pd

from sweeper.text import terminal
from sweeper.text.latex import in_latex

_MARKDOWN = str.maketrans({char: f"\\{char}" for char in "\\`*_[]|~$"})
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


@dataclass(frozen=True)
class Table:
    caption: str
    columns: list[str]
    rows: list[list[str]]
    text_columns: int = 1
    """How many columns, from the left, hold words; the rest hold numbers."""

    def __str__(self) -> str:
        is_text = [at < self.text_columns for at in range(len(self.columns))]
        body = terminal.table(self.columns, self.rows, is_text)
        return f"{terminal.paragraphs([self.caption], indent='')}\n{body}"

    def to_html(self) -> str:
        sides = self._sides("left", "right")

        def row(tag: str, cells: list[str]) -> str:
            return "".join(
                f'<{tag} style="text-align: {side}">{cell}</{tag}>'
                for side, cell in zip(sides, cells, strict=True)
            )

        head, *rows = self._cells(_in_html)
        body = "".join(f"<tr>{row('td', cells)}</tr>" for cells in rows)
        table = f"<table><thead><tr>{row('th', head)}</tr></thead><tbody>{body}</tbody></table>"
        return html_paragraphs([self.caption]) + table

    def to_markdown(self) -> str:
        head, *rows = self._cells(_in_markdown)
        lines = [f"| {' | '.join(line)} |" for line in (head, self._sides(":--", "--:"), *rows)]
        return "\n".join([_in_markdown(self.caption), "", *lines, ""])

    def to_latex(self) -> str:
        """Needs the booktabs and graphicx packages. A table wider than the text is shrunk."""
        head, *rows = (" & ".join(line) + r" \\" for line in self._cells(in_latex))
        lines = [
            r"\begin{table}",
            r"\centering\small",
            rf"\caption{{{in_latex(self.caption)}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{''.join(self._sides(*'lr'))}}}",
            *(r"\toprule", head, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}}",
            r"\end{table}",
        ]
        return "\n".join([*lines, ""])

    def _cells(self, escape: Callable[[str], str]) -> list[list[str]]:
        return [list(map(escape, row)) for row in (self.columns, *self.rows)]

    def _sides(self, left: str, right: str) -> list[str]:
        return [left if at < self.text_columns else right for at in range(len(self.columns))]


def to_csv(frame: pd.DataFrame) -> str:
    """Numbers in full. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    # A gap turns a column of whole numbers into floats, as `frame.map` would again.
    columns = [each.convert_dtypes() if each.dtype == float else each for _, each in frame.items()]
    rows = [list(map(_defuse, row)) for row in zip(*columns, strict=True)]
    written = pd.DataFrame(rows, columns=list(map(_defuse, frame.columns)), dtype=object)
    return written.to_csv(index=False, lineterminator="\n")


def html_paragraphs(texts: Iterable[str], tag: str = "p") -> str:
    escape = _in_html if tag == "pre" else with_code
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def with_code(sentence: str) -> str:
    """As HTML, with what stands between backticks as code."""
    return re.sub("`([^`]+)`", r"<code>\1</code>", _in_html(sentence))


def in_notebook(*parts: str) -> str:
    """Without these classes, a notebook would typeset what stands between two dollar signs."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _in_html(text: str) -> str:
    return html.escape(terminal.one_line(text), quote=False)


def _in_markdown(text: str) -> str:
    return _in_html(text).translate(_MARKDOWN)


def _defuse(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    return "'" * bool(_FORMULA.match(cell)) + terminal.printable(cell)
