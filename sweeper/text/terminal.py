"""Text for a terminal. It fits the width, and nothing in it can steer the terminal."""

import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence

_PAGE_WIDTH, _NARROWEST_TEXT, _GAP = 100, 18, 2
# With those that reverse the direction of the text after them.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    """Control characters are spelled out, as in `\\x1b`, but for line ends and tabs."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], str(text))


def width() -> int | None:
    """None where the output goes to a pipe, a file or a notebook."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def ask(question: str) -> bool | None:
    """Whether the answer is yes. None if there is neither a terminal nor a notebook to ask in."""
    if not ("ipykernel" in sys.modules or (sys.stdin and sys.stdin.isatty())):
        return None
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    try:
        return input().strip().lower() in ("y", "yes")
    except EOFError:
        return False
    except NotImplementedError:  # a notebook that runs unattended
        return None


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
    # Imported here, since a machine that only trains may not have rich.
    from rich.cells import cell_len
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    lines = [[printable(" ".join(cell.split())) for cell in row] for row in (columns, *rows)]
    whole, least = [], []
    for text, (head, *cells) in zip(is_text, zip(*lines, strict=True), strict=True):
        whole.append(max(1, *map(cell_len, (head, *cells))))
        unbroken = max(map(cell_len, (*head.split(), *cells, " ")))
        least.append(min(whole[-1], _NARROWEST_TEXT) if text else unbroken)
    room = width() or _length(whole)

    texts = []
    for block in _blocks(least, room):
        is_tight = _length([whole[at] for at in block]) > room
        grid = Table.grid(
            *(
                Column(overflow="fold")
                if is_text[at]
                else Column(justify="right", width=least[at] if is_tight else whole[at])
                for at in block
            ),
            padding=(0, _GAP, 0, 0),
        )
        for line in lines:
            grid.add_row(*(Text(line[at]) for at in block))
        # Rich would cut numbers short to fit a very narrow terminal.
        needed = max(room, _length([least[at] for at in block]))
        rendered = Console(width=needed, height=1).render_lines(grid)
        drawn = ("".join(piece.text for piece in line) for line in rendered)
        texts.append("\n".join(map(str.rstrip, drawn)))
    return "\n\n".join(texts)


def _blocks(least: list[int], room: int) -> list[list[int]]:
    """The places of each block's columns."""
    blocks = [[0]]
    for at in range(1, len(least)):
        if len(blocks[-1]) > 1 and _length([least[each] for each in (*blocks[-1], at)]) > room:
            blocks.append([0])
        blocks[-1].append(at)
    return blocks


def _length(widths: list[int]) -> int:
    return sum(widths) + _GAP * (len(widths) - 1)


def one_line(text: str) -> str:
    return printable(re.sub(r"[\s\x00-\x1f]+", " ", text))
