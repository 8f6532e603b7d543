"""Sweeper's own trial passes through the user's code, which should leave no trace."""

import contextlib
import io
import pdb
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from sweeper.vision.switches import kept_apart

aloud: ContextVar[bool] = ContextVar("aloud", default=False)
"""Set while one of those very passes is being debugged."""


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    with kept_apart(), contextlib.ExitStack() as undo:
        if not aloud.get():
            undo.enter_context(contextlib.redirect_stdout(io.StringIO()))
            undo.enter_context(breakpoints_replaced(lambda *_, **__: None))
        yield


@contextlib.contextmanager
def breakpoints_replaced(stand_in: Callable[..., Any]) -> Iterator[None]:
    before = sys.breakpointhook, pdb.set_trace
    sys.breakpointhook = pdb.set_trace = stand_in
    try:
        yield
    finally:
        sys.breakpointhook, pdb.set_trace = before
