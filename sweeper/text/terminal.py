"""Text for a terminal. It fits the width, and nothing in it can steer the terminal."""

import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

_PAGE_WIDTH, _NARROWEST_TEXT, _GAP = 100, 18, "  "
# With those that reverse the direction of the text after them.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    """Control characters are spelled out, as in `\\x1b`, but for line ends and tabs."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], str(text))


def width() -> int | None:
    """None where the output goes to a pipe, a file or a notebook."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def paragraphs(texts: Iterable[str], lead: str = "", indent: str = "  ") -> str:
    room = width()
    wrapper = textwrap.TextWrapper(
        min(room or _PAGE_WIDTH, _PAGE_WIDTH),
        *(lead, indent),
        break_long_words=room is not None,
        break_on_hyphens=False,
    )
    return "\n".join(wrapper.fill(printable(text)) for text in texts)


def table(columns: Sequence[str], rows: Iterable[Sequence[str]], is_text: Sequence[bool]) -> str:
    """In a terminal, headings and words are wrapped, but no number is.

    Columns that still don't fit follow in a further block, which repeats the first column.
    """
    lines = [[printable(" ".join(cell.split())) for cell in row] for row in (columns, *rows)]
    sizes = [max(1, *map(len, column)) for column in zip(*lines, strict=True)]
    blocks = [dict(enumerate(sizes))]
    if room := width():
        least = [
            min(size, _NARROWEST_TEXT) if text else max(map(len, (*head.split(), *cells, " ")))
            for size, text, (head, *cells) in zip(
                sizes, is_text, zip(*lines, strict=True), strict=True
            )
        ]
        blocks = [_widened(block, sizes, room) for block in _blocks(least, room)]
    return "\n\n".join(
        "\n".join(text for line in lines for text in _row(line, block, is_text)) for block in blocks
    )


def _blocks(least: list[int], room: int) -> list[dict[int, int]]:
    """Each has the width of its columns, by their places."""
    blocks = [{0: least[0]}]
    for at, size in enumerate(least[1:], 1):
        if len(blocks[-1]) > 1 and _length(blocks[-1] | {at: size}) > room:
            blocks.append({0: least[0]})
        blocks[-1][at] = size
    return blocks


def _widened(block: dict[int, int], sizes: list[int], room: int) -> dict[int, int]:
    """Spare room goes to the columns from left to right."""
    for at in block:
        block[at] = min(sizes[at], block[at] + max(0, room - _length(block)))
    return block


def _length(block: dict[int, int]) -> int:
    return sum(block.values()) + len(_GAP) * (len(block) - 1)


def _row(cells: list[str], block: dict[int, int], is_text: Sequence[bool]) -> Iterator[str]:
    pieces = [textwrap.wrap(cells[at], size, break_on_hyphens=False) for at, size in block.items()]
    formats = [f"{'<' if is_text[at] else '>'}{size}" for at, size in block.items()]
    for line in zip_longest(*pieces, fillvalue=""):
        yield _GAP.join(map(format, line, formats)).rstrip()
