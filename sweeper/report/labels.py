"""Labels for charts. Long names are wrapped, so that what tells them apart stays."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from sweeper.text.wording import option_value

_LONGEST = 200
# Where to break a line, from the best place to the worst.
_BREAKS = (r"(?<= )(?=− )", r"(?<= )(?!− )|(?=\[)", r"(?<=,)", r"(?<==)", r"(?<=[/_.:-])", r"")


def of_change(option: str, value: Any, base: Any) -> str:
    return f"{option.removeprefix('training.')}: {option_value(value)} − {option_value(base)}"


def wrapped(text: str, width: int) -> str:
    # A control character would make the SVG invalid.
    text = "".join(char if char.isprintable() else " " for char in text)
    if len(text) > _LONGEST:
        text = f"{text[: _LONGEST // 2]}…{text[-_LONGEST // 2 :]}"
    lines = [""]
    for piece in _pieces(text, width, 0):
        if lines[-1] and len((lines[-1] + piece).rstrip()) > width:
            lines.append("")
        lines[-1] += piece
    return "\n".join(line.strip() for line in lines)


def fitted(names: Iterable[str], width: int) -> list[str]:
    """Each wrapped, and numbered where two would look the same."""
    labels = [wrapped(name, width) for name in names]
    counts = Counter(labels)
    return [text if counts[text] == 1 else f"{text} #{at}" for at, text in enumerate(labels, 1)]


def extent(labels: Iterable[str]) -> tuple[int, int]:
    """The most characters in a line, and the most lines in a label."""
    lines = [label.split("\n") for label in labels] or [[""]]
    return max(len(line) for own in lines for line in own), max(map(len, lines))


def _pieces(text: str, width: int, level: int) -> Iterator[str]:
    if len(text.rstrip()) <= max(1, width):
        yield text
    else:
        for part in re.split(_BREAKS[level], text):
            yield from _pieces(part, width, level + 1)
