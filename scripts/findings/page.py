"""The page's tables, each between a comment that declares it and `<!-- end -->`."""

import re
from functools import cache, partial
from pathlib import Path

from ruamel.yaml import YAML, YAMLError

from scripts.findings import stored
from scripts.findings.tables import Cells, Declaration, cells_of
from sweeper.errors import InputError, suggest

_MARKED = re.compile(r"^<!-- table\n(.*?)^-->\n((?:\|[^\n]*\n|\n)*)<!-- end -->$", re.M | re.S)
_DECLARED = re.compile(r"<!-- *(table|end)\b")
_ROW, _QUOTE = re.compile(r"^\|.*", re.M), re.compile(r"\[\[([^\[\]]+)\]\]")
_ANY_TABLE = re.compile(r"^[ >]*(?=.*\|)(?=.*-)[ :|-]+$|<table\b", re.M | re.I)


def with_fresh_tables(text: str, folder: Path) -> str:
    _refuse_strays(text)
    read = cache(partial(stored.read, folder))
    quotable: dict[str, str] = {}

    def remade(marked: re.Match[str]) -> str:
        try:
            # Read as text, so that a published 99.750 keeps its last digit.
            declared = Declaration.parse(YAML(typ="base", pure=True).load(marked[1]))
            cells = cells_of(declared, read)
        except (InputError, YAMLError) as error:
            raise InputError(f"the table at line {_line(marked)}: {error}") from None
        for row in cells if declared.name else ():
            label = row[declared.heading]
            quotable.update({f"{declared.name}; {label}; {key}": row[key] for key in row})
        table = _markdown(cells, are_figures=bool(declared.sweep))
        return f"<!-- table\n{marked[1]}-->\n\n{table}\n<!-- end -->"

    def quoted(quote: re.Match[str]) -> str:
        if not quotable.get(quote[1]):
            raise InputError(f"there is no cell {quote[0]}. {suggest(quote[1], quotable)}")
        return quotable[quote[1]]

    return _ROW.sub(lambda row: _QUOTE.sub(quoted, row[0]), _MARKED.sub(remade, text))


def _refuse_strays(text: str) -> None:
    def blank(marked: re.Match[str]) -> str:
        is_one_table = not _DECLARED.search(marked[1])
        return "\n" * marked[0].count("\n") if is_one_table else marked[0]

    rest = _MARKED.sub(blank, text)
    if stray := _DECLARED.search(rest):
        raise InputError(
            f"the marker at line {_line(stray)} is out of place. Write `<!-- table`, the "
            "declaration, `-->` and `<!-- end -->`, each on lines of its own."
        )
    if stray := _ANY_TABLE.search(rest):
        raise InputError(f"the table at line {_line(stray)} is outside markers. Declare it.")


def _line(found: re.Match[str]) -> int:
    return found.string.count("\n", 0, found.start()) + 1


def _markdown(cells: Cells, are_figures: bool) -> str:
    headings = list(dict.fromkeys(heading for row in cells for heading in row))
    rows = [headings, ["---", *["--:" if are_figures else "---"] * (len(headings) - 1)]]
    rows += [[row.get(heading, "") for heading in headings] for row in cells]
    lines = ("|" + "".join(f" {cell} |" if cell else " |" for cell in row) for row in rows)
    return "".join(f"{line}\n" for line in lines)
