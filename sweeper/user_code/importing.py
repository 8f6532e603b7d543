"""From a reference, `package.module:Name`, to the object that it names.

A file that was written as a script is kept from taking over the process that imports it. That
guards against accidents, such as parsing arguments at the top level. It is no sandbox.
"""

import contextlib
import importlib
import io
import itertools
import os
import pkgutil
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NoReturn, TypeGuard

from sweeper.errors import InputError, suggest
from sweeper.user_code import isolation
from sweeper.user_code.tracebacks import describe_error, is_users_file

SESSION = "__main__"
"""The module of whatever a notebook or a script defines."""
HELD: dict[str, Any] = {}
"""By reference, the objects that no import would find: they were passed or sent to this process."""
MOST_SECONDS = 30.0
"""For the user's own top-level statements. The libraries that they import take what they take."""
_MOST_STEPS = 3
"""Of an optimiser: enough for a file that tries its model once."""
_TICK_SECONDS = 0.25
_importing: ContextVar[bool] = ContextVar("importing", default=False)


class Overstepped(BaseException):
    """Not an Exception, so that the script's own `except Exception` lets it through."""


def is_reference(value: object) -> TypeGuard[str]:
    """Whether a name stands for the user's code, as opposed to something built in."""
    return isinstance(value, str) and ":" in value


def is_well_formed(value: object) -> TypeGuard[str]:
    """The stricter test for a key that may also hold a path or a URL."""
    module, _, attribute = str(value).partition(":")
    parts = (*module.split("."), *attribute.split("."))
    return isinstance(value, str) and all(part.isidentifier() for part in parts)


def import_reference(reference: str) -> Any:
    """Looks on `sys.path` and in the current folder. Raises an InputError that names the cause."""
    if not is_well_formed(reference):
        raise InputError(
            f"{reference!r} should read package.module:Name, without a folder or '.py'."
        )
    if reference in HELD:
        return HELD[reference]
    if (module := reference.partition(":")[0]) not in sys.modules:
        _import(reference, module)
    try:
        return pkgutil.resolve_name(reference)
    except AttributeError as error:
        raise InputError(_missing(reference, error.obj, error.name or "")) from None


def _missing(reference: str, found: Any, attribute: str) -> str:
    module, _, attributes = reference.partition(":")
    owner = ".".join([module, *itertools.takewhile(attribute.__ne__, attributes.split("."))])
    if owner == SESSION:
        return (
            f"{reference} belongs to a notebook or a script, and this process doesn't have it. "
            "Use Python, and first define it again or, if it has no name of its own, pass it to "
            "`sweeper.run` again. Code in a module works from anywhere."
        )
    local, file = Path(f"{owner}.py"), getattr(found, "__file__", None)
    if local.is_file() and not (file and local.samefile(file)):
        return f"{reference}: Python finds another module called {owner}. Rename {local}."
    members = getattr(found, "__dict__", {})
    known = [key for key, value in members.items() if callable(value) and key[0] != "_"]
    return f"{reference}: {owner} has no {attribute!r}. {suggest(attribute, known)}"


def search_current_folder() -> None:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    importlib.invalidate_caches()


def _import(reference: str, name: str) -> None:
    search_current_folder()
    try:
        run_contained(reference, name, importlib.import_module, name)
    except InputError as error:
        cause = error.__cause__
        if isinstance(cause, ModuleNotFoundError) and f"{name}.".startswith(f"{cause.name}."):
            raise InputError(
                f"{reference}: no module {cause.name!r} on sys.path or in {Path.cwd()}."
            ) from None
        raise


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
    with contextlib.ExitStack() as undo:
        undo.callback(_importing.reset, _importing.set(True))
        streams = {"stdin": _NoInput(), "stdout": sys.stderr, "stderr": sys.stderr}
        for attribute, value in {"argv": [name], **streams}.items():
            undo.enter_context(isolation.replaced(sys, attribute, value))
        undo.callback(os.chdir, Path.cwd())
        if threading.current_thread() is threading.main_thread():
            _guard_signals_and_time(undo)
        # What a file draws at its top level is then the same on every worker.
        undo.enter_context(isolation.forked_generators(seed=0))
        undo.enter_context(isolation.kept_apart())
        undo.enter_context(isolation.noting_switches(reference))
        undo.enter_context(isolation.once_torch_is_loaded(partial(_guard_torch, undo)))
        yield


def _guard_torch(undo: contextlib.ExitStack, torch: Any) -> None:
    steps = itertools.count(1)

    def count_step(*arguments: Any) -> None:
        if next(steps) > _MOST_STEPS:
            refuse_while_importing("it trains a model")

    optimizers = sys.modules["torch.optim.optimizer"]
    undo.enter_context(optimizers.register_optimizer_step_pre_hook(count_step))
    undo.enter_context(torch.random.fork_rng([]))
    torch.default_generator.manual_seed(0)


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
