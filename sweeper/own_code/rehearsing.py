"""Sweeper's own trial passes through the user's code, which should neither print nor stop."""

import contextlib
import io
import pdb
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

aloud: ContextVar[bool] = ContextVar("aloud", default=False)
"""Set while one of those very passes is being debugged."""


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    if aloud.get():
        yield
        return
    with contextlib.redirect_stdout(io.StringIO()), breakpoints_replaced(lambda *_, **__: None):
        yield


@contextlib.contextmanager
def breakpoints_replaced(stand_in: Callable[..., Any]) -> Iterator[None]:
    before = sys.breakpointhook, pdb.set_trace
    sys.breakpointhook = pdb.set_trace = stand_in
    try:
        yield
    finally:
        sys.breakpointhook, pdb.set_trace = before
