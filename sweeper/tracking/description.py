"""What MLflow shows above a sweep's runs: the verdict, its warnings and the winners.

It is written as HTML, in which MLflow finds no Markdown, so users' text stays text.
"""

import html
import re
from collections.abc import Callable
from dataclasses import dataclass

from sweeper.record.snapshot import Snapshot
from sweeper.text import wording

LIMIT = 5000
"""The longest tag that every MLflow server keeps whole."""
_BEGIN, _END = "<!-- Sweeper rewrites the text from here -->", "<!-- to here. -->"
_OWN_PART = re.compile(f"{_BEGIN}.*?({re.escape(_END)}|$)", re.DOTALL)
_MOST_LISTED = 12


@dataclass(frozen=True)
class Headline:
    """A verdict in words."""

    sentences: list[str]
    warnings: list[str]
    scores: dict[str, str]
    """What each contestant's winner scored, if it was measured."""


Conclude = Callable[[Snapshot], Headline]


def without_verdict(name: str, why: str) -> str:
    return _paragraph(_text(f"{why} `sweeper compare {name}` gives the verdict.".lstrip()))


def with_verdict(snapshot: Snapshot, headline: Headline, runs_page: str, room: int) -> str:
    """To fit the room, sentences and winners may be left out, but never a warning."""
    name, warnings = snapshot.sweep.name, headline.warnings
    # Until it is unfolded MLflow shows only the first line, so that line tells of the warnings.
    lead = f"Verdict, with {wording.counted(len(warnings), 'warning')} below" if warnings else ""
    first, *others = map(_text, headline.sentences)
    winners = [
        f"<b>Winner of {_text(contestant)}:</b> "
        f'<a href="{runs_page}/{snapshot.run_ids[winner.shown.key]}">{_text(winner.shown.key)}</a>'
        + _text(f" with {wording.settings(winner.first.point)}" if winner.first.point else "")
        + _text(f". {headline.scores.get(contestant, '')}")
        for contestant in snapshot.sweep.contestants
        if (winner := snapshot.winner(contestant))
    ]
    source = (
        f"This is from {wording.counted(len(snapshot.trials), 'trial')}. "
        f"`sweeper compare {name}` gives it in full, and says how it was reached."
    )
    for most in range(_MOST_LISTED, -1, -1):
        text = "".join(
            [
                _paragraph(f"<b>{lead or 'Verdict'}:</b> {first}"),
                *map(_paragraph, _first(others, most)),
                *(_paragraph(f"<b>Warning:</b> {_text(warning)}") for warning in warnings),
                *map(_paragraph, _first(winners, most)),
                _paragraph(_text(source)),
            ]
        )
        if len(text) <= room:
            return text
    return without_verdict(name, "The verdict and its warnings are too long to show here.")


def rewritten(description: str, own_part: Callable[[int], str]) -> str:
    """With Sweeper's part, made for the room that is left, among what people wrote themselves."""
    found = _OWN_PART.search(description)
    before, after = (
        (description[: found.start()], description[found.end() :])
        if found
        else ("", description and f"\n\n{description}")
    )
    start, end = f"{before}{_BEGIN}\n\n", f"{_END}{after}"
    text = start + own_part(LIMIT - len(start + end)) + end
    return text if len(text) <= LIMIT else before + after.removeprefix("\n\n")


def _first(lines: list[str], most: int) -> list[str]:
    more = [f"({len(lines) - most:,} more not shown.)"] if lines[most:] else []
    return lines[:most] + more


def _paragraph(content: str) -> str:
    return f"<p>{content}</p>\n\n"


def _text(words: str) -> str:
    escaped = html.escape(re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", words), quote=False)
    return re.sub("`([^`]+)`", r"<code>\1</code>", escaped)
