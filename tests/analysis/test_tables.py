import csv
import io
import re

import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from sweeper.text.tables import Table, to_csv, with_code

awkward = st.text("ab &%$#_{}\\~^|<>[]*`\n", max_size=12)


def table(cell):
    return Table(cell, ["name", "score"], [[cell, "1.0 ± 0.1"]])


@given(awkward)
def test_a_cell_never_changes_the_shape_of_a_latex_table(cell):
    def skeleton(text):
        text = re.sub(r"\\text[a-z]+\{\}|\\[&%$#_{}]|\{[][*]\}", "", text)
        return re.sub(r"[ab `]", "", text)

    assert skeleton(table(cell).to_latex()) == skeleton(table("").to_latex())


@given(awkward)
def test_a_cell_never_changes_the_shape_of_a_markdown_table(cell):
    def skeleton(text):
        return re.sub(r"\\.|&(amp|lt|gt);|[ab #%^{}]", "", text)

    assert skeleton(table(cell).to_markdown()) == skeleton(table("").to_markdown())


def test_latex_is_ascii_and_readable():
    assert r"a\_b\&c\% & 1.0 $\pm$ 0.1 \\" in table("a_b&c%").to_latex()


def test_csv_defuses_formulas_and_keeps_numbers():
    frame = pd.DataFrame({"=x": ["=1+1", "@a", 'b,"c'], "gap": [-0.123456789, 1.0, 2.0]})
    rows = list(csv.reader(io.StringIO(to_csv(frame))))
    assert rows == [["'=x", "gap"], ["'=1+1", "-0.123456789"], ["'@a", "1.0"], ['b,"c', "2.0"]]


def test_greek_letters_become_latex_commands():
    assert r"$\alpha$=1 $\lambda$ $\pi$ $\Omega$ $\mu$s & " in table("α=1 λ π Ω µs").to_latex()  # noqa: RUF001
    alphabet = map(chr, [*range(0x391, 0x3A2), *range(0x3A3, 0x3AA), *range(0x3B1, 0x3CA)])
    assert table("".join(alphabet)).to_latex().isascii()


def test_csv_writes_whole_numbers_whole_beside_gaps_and_fractions():
    frame = pd.DataFrame({"size": [3, None], "value": pd.Series([3, 0.5], dtype=object)})
    assert to_csv(frame) == "size,value\n3,3\n,0.5\n"


def test_backticks_become_code_and_nothing_else_becomes_markup():
    assert with_code("Set `a<b>` & `c") == "Set <code>a&lt;b&gt;</code> &amp; `c"
