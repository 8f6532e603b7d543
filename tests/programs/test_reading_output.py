"""The numbers that patterns find in what programs print."""

import math
import re

import pytest

from sweeper.programs.output import Output, numbers_in


def values(pattern, line):
    return [found.value for found in numbers_in(line, re.compile(pattern))]


@pytest.mark.parametrize(
    ("pattern", "line", "expected"),
    [
        (r"loss: ([\d.]+)", "loss: 1e-4", [1e-4]),
        (r"loss: ([\d.]+) \|", "loss: 1.5E+03 | lr 2", [1500]),
        (r"loss: ([\d.]+)", "loss: -0.5", [-0.5]),
        (r"loss: ([\d.]+)", "The loss: 0.25.", [0.25]),
        (r"loss: (\d+\.\d+)", "loss: inf", [math.inf]),
        (r"loss: (\S+)", "loss: tensor(0.5000,", [0.5]),
        (r"loss: (\S+)", "loss: .5, acc: 1", [0.5]),
        (r"loss: (\S+)", "loss: None", []),
        (r"ppl (\d+)", "ppl 12,345.5 at step 7", [12345.5]),
        (r"^\d+,([\d.]+)", "12,345.5,100", [345.5]),
        (r"(\d+)%", "accuracy 93.5%", [93.5]),
        (r"acc.*([\d.]+)", "acc is 0.975", [0.975]),
        (r"epoch-(\d+)", "epoch-3", [3]),
        (r"Acc@1 ([\d.]+)", " * Acc@1 69.758 Acc@5 89.078", [69.758]),
        (r"Accuracy: \d+/\d+ \((\d+)%\)", "Accuracy: 9865/10000 (99%)", [99]),
        (r"x=([\d.]+)", "x=1 x=2e1", [1, 20]),
        (r"loss ([\d.]+)", "loss information", []),
    ],
)
def test_the_whole_number_is_read(pattern, line, expected):
    assert values(pattern, line) == expected


@pytest.mark.parametrize("printed", ["nan", "NaN", "-nan"])
def test_nan_is_seen_by_a_pattern_that_asks_for_digits(printed):
    assert [math.isnan(value) for value in values(r"loss ([\d.]+),", f"loss {printed},")] == [True]


def test_lines_are_put_together_for_each_stream_and_lose_their_colours():
    output = Output()
    pieces = [
        ("stdout", "loss: \x1b[1;32m0."),
        ("stderr", "\r 10%|#  |\r 90%|## |"),
        ("stdout", "25\x1b[0m\r\nunfinished"),
    ]
    lines = [line for piece in pieces for line in output.lines(*piece)]
    assert lines == [(" 10%|#  |", True), ("loss: 0.25", False)]
    assert [line.text for line in output.remaining_lines()] == ["unfinished", " 90%|## |"]
    assert output.ending().splitlines()[1:] == ["    loss: 0.25", "    unfinished", "     90%|## |"]


def test_a_line_without_end_is_not_kept_whole():
    output = Output()
    for _ in range(40):
        assert list(output.lines("stdout", "x" * 2**16)) == []
    (line,) = output.lines("stdout", " loss 3\n")
    assert len(line.text) < 2**17
    assert line.text.endswith("loss 3")
