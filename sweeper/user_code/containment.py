"""Keeps a file that was written as a script from taking over the process that imports it.

This guards against habits, such as parsing arguments at the top level. It is no sandbox.
"""

import contextlib
import io
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NoReturn

from sweeper.errors import InputError
from sweeper.user_code.tracebacks import describe_error, is_users_file

MOST_SECONDS = 30.0
"""For the user's own top-level statements. The libraries that they import take what they take."""
_TICK_SECONDS = 0.25
_importing: ContextVar[bool] = ContextVar("importing", default=False)


class Overstepped(BaseException):
    """Not an Exception, so that the script's own `except Exception` lets it through."""


def run_contained(reference: str, name: str, load: Callable[[Any], Any], argument: Any) -> Any:
    """Call `load`, which imports the module `name`. Whatever goes wrong is an InputError."""
    try:
        with _contained(reference, name):
            return load(argument)
    except (SystemExit, Overstepped) as error:
        raise InputError(
            f"{reference}: importing {name} runs it as a script. {describe_error(error)}. "
            'Move what should only run as a script under `if __name__ == "__main__":`.'
        ) from error
    except Exception as error:
        raise InputError(f"{reference}: importing {name} raised {describe_error(error)}") from error


def refuse_while_importing(deed: str) -> None:
    if _importing.get():
        raise Overstepped(deed)


@contextlib.contextmanager
def _contained(reference: str, name: str) -> Iterator[None]:
    """The module sees no arguments and no input, and what it prints goes to standard error."""
    from sweeper.vision.import_guard import guard_torch

    with contextlib.ExitStack() as undo:
        undo.callback(_importing.reset, _importing.set(True))
        for attribute, value in {"argv": [name], "stdin": _NoInput(), "stdout": sys.stderr}.items():
            undo.callback(setattr, sys, attribute, getattr(sys, attribute))
            setattr(sys, attribute, value)
        undo.callback(setattr, sys, "stderr", sys.stderr)
        undo.callback(os.chdir, Path.cwd())
        if threading.current_thread() is threading.main_thread():
            _guard_signals_and_time(undo)
        guard_torch(undo, reference, lambda: refuse_while_importing("it trains a model"))
        yield


class _NoInput(io.StringIO):
    def read(self, *size: Any) -> NoReturn:
        raise Overstepped("it waits for input")

    readline = readlines = __next__ = read


def _guard_signals_and_time(undo: contextlib.ExitStack) -> None:
    seconds = 0.0

    def tick(number: int, frame: FrameType | None) -> None:
        nonlocal seconds
        codes = (each.f_code for each, _ in traceback.walk_stack(frame))
        running = next((code for code in codes if code.co_name == "<module>" or _loads(code)), None)
        if running and is_users_file(running.co_filename):
            seconds += _TICK_SECONDS
        if seconds > MOST_SECONDS:
            raise Overstepped(f"it was still running after {MOST_SECONDS:g} seconds")

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM):
        undo.callback(_restore_handler, number, signal.getsignal(number))
    signal.signal(signal.SIGALRM, tick)
    before = signal.setitimer(signal.ITIMER_REAL, _TICK_SECONDS, _TICK_SECONDS)
    undo.callback(signal.setitimer, signal.ITIMER_REAL, *before)


def _restore_handler(number: int, handler: Any) -> None:
    # Only where it changed, or a handler that a library had set from C would be lost.
    if handler is not None and signal.getsignal(number) is not handler:
        signal.signal(number, handler)


def _loads(code: CodeType) -> bool:
    return code.co_filename.startswith("<frozen importlib")
