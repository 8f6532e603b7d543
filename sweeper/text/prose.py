"""Running text for a paper, in which users' names are marked so that LaTeX can set them apart."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from sweeper.text import terminal, wording
from sweeper.text.latex import in_latex

_MARK = "\x02"
"""No user's text holds it, since `code` spells control characters out."""
_SMALL = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def code(name: object) -> str:
    return f"{_MARK}{terminal.printable(' '.join(str(name).split()))}{_MARK}"


def codes(names: Iterable[object]) -> str:
    return wording.listed(map(code, names))


def value(option: Any) -> str:
    """A number stands bare, with all its digits and no commas, since it may be in a list."""
    if type(option) in (int, float):
        return (str(option) if type(option) is int else f"{option:.12g}").replace(
            "-", "−", option < 0
        )
    return code(wording.option_value(option))


def number(count: int) -> str:
    return _SMALL[count] if count < len(_SMALL) else f"{count:,}"


def counted(counts: int | Iterable[int], noun: str, plural: str = "") -> str:
    """As in `one seed`, `12 seeds` or, for counts that differ, `3 to 5 seeds`."""
    own = [counts] if isinstance(counts, int) else list(counts)
    amount = number(own[0]) if len(set(own)) == 1 else span(own)
    return f"{amount} {noun if max(own) == 1 else plural or noun + 's'}"


def span(counts: Collection[int]) -> str:
    return " to ".join(dict.fromkeys(f"{end(counts):,}" for end in (min, max)))


def grouped(phrases: Mapping[str, str]) -> dict[str, list[str]]:
    """Those of whom each phrase holds."""
    groups = defaultdict(list)
    for name, phrase in phrases.items():
        groups[phrase].append(name)
    return groups


def series(parts: Iterable[str]) -> str:
    """Like `wording.listed`, but it stays readable where the parts hold lists of their own."""
    *rest, last = parts = list(parts)
    if rest and any(", " in re.sub(r"\(.*?\)", "", part) for part in parts):
        return f"{'; '.join(rest)}; and {last}"
    has_and = any(" and " in re.sub(r"\(.*?\)", "", part) for part in parts)
    return f"{', '.join(rest)}, and {last}" if rest and has_and else wording.listed(parts)


def paragraph(sentences: Iterable[str], latex: bool) -> str:
    """The LaTeX needs no package."""
    pieces = " ".join(each[:1].upper() + each[1:] for each in sentences).split(_MARK)
    if not latex:
        pieces[1::2] = [f'"{name}"' if " " in name else name for name in pieces[1::2]]
        return terminal.printable("".join(pieces))
    return "".join(_typed(piece) if at % 2 else _set(piece) for at, piece in enumerate(pieces))


def _set(text: str) -> str:
    return re.sub(r"(?<=\d) (h|min|s)\b", r"~\1", in_latex(text))


def _typed(text: str) -> str:
    """A long name may break after its punctuation. That also keeps `--` from becoming a dash."""
    parts = re.split(r"(?<=[-/:=,_`'!?<>])(?=\S)", text)
    return r"\texttt{" + r"\allowbreak{}".join(map(in_latex, parts)) + "}"
