"""The errors that Sweeper raises on purpose. Their messages are written for users."""

import difflib
from collections.abc import Iterable


class SweeperError(Exception):
    """Something went wrong that the message explains; the command line exits with 1."""


class InputError(SweeperError, ValueError):
    """A mistake in what the user gave; the command line exits with 2."""


class UnbuildableError(InputError):
    """Options that are each valid but make no model, such as a kernel larger than its input."""


class Diverged(Exception):
    """A trial's loss or scores are no longer finite."""


def suggest(word: object, choices: Iterable[str]) -> str:
    """The sentence that follows a complaint about an unknown name."""
    known = sorted(choices)
    close = difflib.get_close_matches(str(word).lower(), known, n=1)
    if close:
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(known)}." if known else "There is none to choose from."
