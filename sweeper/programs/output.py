"""A program's output as lines, and the numbers that the metrics' patterns find in them."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

_LONGEST_LINE = 2**16
_LINES_SHOWN, _WIDTH_SHOWN = 10, 200
_TERMINAL_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00\x08]")
_LINE_END = re.compile(r"(\r*\n|\r)")
_NUMBER = re.compile(
    r"(?:(?<![\w-])[-+])?(?:(?:\d+(?:\.\d+)?|(?<!\.)\.\d+)(?:\.?e[-+]?\d+)?|\b(?:nan|inf(?:inity)?)\b)",
    re.IGNORECASE,
)
_THOUSANDS = re.compile(r"(?<!,)[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?(?!,?\d)")
_WORD = re.compile(r"(?<![^\W_])[^\W\d_]+")


class Line(NamedTuple):
    text: str
    is_redrawn: bool
    """Whether a carriage return ends it, as one state of a progress bar."""


class Output:
    def __init__(self) -> None:
        self._unfinished: dict[str, str] = defaultdict(str)
        self._last: deque[Line] = deque(maxlen=_LINES_SHOWN)

    def lines(self, stream: str, text: str) -> Iterator[Line]:
        """Those that this text completes."""
        *pieces, rest = _LINE_END.split(self._unfinished[stream] + text)
        self._unfinished[stream] = rest[-_LONGEST_LINE:]
        for piece, ending in zip(pieces[::2], pieces[1::2], strict=True):
            line = Line(_TERMINAL_CODE.sub("", piece), ending == "\r")
            if line.text.strip():
                if self._last and self._last[-1].is_redrawn:
                    self._last.pop()
                self._last.append(line)
                yield line

    def remaining_lines(self) -> Iterator[Line]:
        for stream in list(self._unfinished):
            yield from self.lines(stream, "\n")

    @property
    def last_line(self) -> str:
        return self._last[-1].text.strip()[:_WIDTH_SHOWN] if self._last else ""

    def ending(self) -> str:
        """For a message about a failure."""
        shown = "".join(f"\n    {line.text[:_WIDTH_SHOWN]}" for line in self._last)
        return f"Its last lines were:{shown}" if shown else "It printed nothing."


class Found(NamedTuple):
    value: float
    is_percentage: bool
    words: frozenset[str]
    """Those before it in its line, which tell one kind of line from another."""


def numbers_in(line: str, pattern: re.Pattern[str]) -> Iterator[Found]:
    """The whole number at each match, even where the pattern's group would take only a part.

    People write `([\\d.]+)`, which by itself reads 1e-4 as 1, and passes over `nan` and -0.5.
    """
    matches = list(pattern.finditer(line))
    disguised = list(pattern.finditer(_NUMBER.sub(_as_plain_digits, line)))
    for match in max(matches, disguised, key=len):
        start, end = match.span(1)
        overlapping = (n for n in _NUMBER.finditer(line) if n.start() < end and start < n.end())
        if number := next(overlapping, None):
            number = _THOUSANDS.match(line, number.start()) or number
            words = _WORD.findall(_NUMBER.sub("0", line[: number.start()]).lower())
            is_percentage = line[number.end() :].lstrip().startswith("%")
            yield Found(float(number[0].replace(",", "")), is_percentage, frozenset(words))


def _as_plain_digits(number: re.Match[str]) -> str:
    """Of the same length, so that a match lies in the same place."""
    is_plain = number[0].replace(".", "").isdigit()
    return number[0] if is_plain else "0.0".ljust(len(number[0]), "0")[-len(number[0]) :]
