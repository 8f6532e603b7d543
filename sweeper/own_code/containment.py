"""Keeps a file that was written as a script from taking over the process that imports it.

This guards against habits, such as parsing arguments at the top level. It is no sandbox.
"""

import contextlib
import io
import itertools
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

from sweeper.own_code.tracebacks import is_users_file

MOST_SECONDS = 30.0
"""For the user's own top-level statements. The libraries that they import take what they take."""
_TICK_SECONDS = 0.25
_MOST_STEPS = 3
"""Of an optimiser: enough for a file that tries its model once."""


class Overstepped(BaseException):
    """Not an Exception, so that the script's own `except Exception` lets it through."""


@contextlib.contextmanager
def contained(name: str) -> Iterator[None]:
    """The module sees no arguments and no input, and what it prints goes to standard error."""
    with contextlib.ExitStack() as undo:
        for attribute, value in {"argv": [name], "stdin": _NoInput(), "stdout": sys.stderr}.items():
            undo.callback(setattr, sys, attribute, getattr(sys, attribute))
            setattr(sys, attribute, value)
        undo.callback(setattr, sys, "stderr", sys.stderr)
        undo.callback(os.chdir, Path.cwd())
        if threading.current_thread() is threading.main_thread():
            _guard_signals_and_time(undo)
        if "torch" in sys.modules:
            _guard_torch(undo)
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
        if (handler := signal.getsignal(number)) is not None:
            undo.callback(signal.signal, number, handler)
    signal.signal(signal.SIGALRM, tick)
    before = signal.setitimer(signal.ITIMER_REAL, _TICK_SECONDS, _TICK_SECONDS)
    undo.callback(signal.setitimer, signal.ITIMER_REAL, *before)


def _loads(code: Any) -> bool:
    return code.co_filename.startswith("<frozen importlib")


def _guard_torch(undo: contextlib.ExitStack) -> None:
    torch, steps = sys.modules["torch"], itertools.count(1)

    def count_step(*arguments: Any) -> None:
        if next(steps) > _MOST_STEPS:
            raise Overstepped("it trains a model")

    hook = sys.modules["torch.optim.optimizer"].register_optimizer_step_pre_hook(count_step)
    undo.callback(hook.remove)
    # These would otherwise hold for every other arm's model too.
    undo.callback(torch.set_grad_enabled, torch.is_grad_enabled())
    undo.callback(torch.set_default_dtype, torch.get_default_dtype())
    undo.callback(torch.set_num_threads, torch.get_num_threads())
