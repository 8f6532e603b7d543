"""What a terminal is shown."""

import re
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweeper.cli.common import note
from sweeper.cli.leaderboard import print_conclusion
from sweeper.results import Results
from sweeper.text import terminal
from sweeper.verdict.verdict import compare
from tests.analysis.builders import METRICS, Study, arm, confirmed, sweep

ESCAPE = "\x1b]0;title\x07\x9b2J\r\u202e"


@pytest.fixture
def in_80_columns(capsys, monkeypatch):
    """Returns a function that gives the lines which a call prints."""
    monkeypatch.setenv("COLUMNS", "80")

    def lines(call):
        monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
        call()
        return capsys.readouterr().out.splitlines()

    return lines


def test_many_arms_lead_with_the_answer_and_fit_two_screens(in_80_columns):
    scores = {f"arm{at}": [at / 20, at / 20 + 0.001, at / 20 + 0.002] for at in range(1, 19)}
    comparison = compare(confirmed(**scores))
    whole = str(comparison)
    lines = in_80_columns(lambda: print(comparison))
    assert lines[0].startswith("arm18 beats the other 17 arms on ")
    assert max(map(len, lines)) <= 80
    assert len(lines) < 60 < len(whole.splitlines())
    assert whole.count("is better than") == 18 * 17 / 2


def test_the_leaderboard_leads_with_the_verdict_and_splits_no_number(in_80_columns):
    metrics = [*METRICS, *(f"test/a_long_name_of_a_set_{at}" for at in range(9))]
    study = Study(sweep({name: arm(note=["x" * 90]) for name in "ab"}, metrics=metrics))
    for name, scores in {"a": [0.7, 0.71, 0.72], "b": [0.9, 0.91, 0.92]}.items():
        study.confirm(name, scores, {"note": "x" * 90})
    lines = in_80_columns(lambda: print_conclusion(Results(study.snapshot()), False, ""))
    assert lines[0] == "Verdict:"
    assert lines[1].startswith("  As tuned with 1 config each, b is better")
    assert max(map(len, lines)) <= 80
    assert "\n".join(lines).count("91.00%") == 11


@given(
    rows=st.lists(
        st.lists(st.integers(0, 10**9), min_size=12, max_size=12), min_size=1, max_size=3
    ),
    room=st.integers(30, 200),
)
def test_a_table_fits_any_width_and_keeps_every_number(rows, room):
    cells = [["a name of several words", *map(str, row)] for row in rows]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(terminal, "width", lambda: room)
        text = terminal.table(["name", *["some heading"] * 12], cells, [True] + [False] * 12)
    assert max(map(len, text.splitlines())) <= room
    assert sorted(map(int, re.findall(r"\d+", text))) == sorted(n for row in rows for n in row)


@pytest.mark.parametrize("room", [None, 5])
def test_a_cell_is_never_markup_and_a_number_is_never_cut(room, monkeypatch):
    monkeypatch.setattr(terminal, "width", lambda: room)
    rows = [["[b]a[/b] :smile:", "−1.25 to 3.50"], ["猫", "1"]]
    assert terminal.table(["name", "gap"], rows, [True, False]).splitlines() == [
        "name                        gap",
        "[b]a[/b] :smile:  −1.25 to 3.50",
        "猫                            1",
    ]


def test_a_pipe_gets_whole_lines_whatever_the_environment_says(monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "dumb")
    words = " ".join(["word"] * 100)
    assert terminal.table(["a", "b"], [[words, "1"]], [True, False]).endswith(f"\n{words}  1")


def test_control_characters_are_spelled_out(capsys):
    study = Study(sweep({"a": arm(note=[ESCAPE, "plain"])}, sampler="grid"))
    study.add("a", 0.5, {"note": "plain"})
    study.confirm("a", [0.7, 0.8, 0.9], {"note": ESCAPE})
    results = Results(study.snapshot())
    print_conclusion(results, False, "")
    print(results.compare(), results.compare().to_markdown(), results.compare().to_latex())
    note(ESCAPE)
    shown = "".join(capsys.readouterr())
    assert shown.replace("\n", "").isprintable()
    assert r"\x1b]0;title\x07\x9b2J\r\u202e" in shown
