"""The trainer of arms with a `function`.

A function runs in a process of its own, so that its crashes and its global settings reach no other
contestant. That process is kept for the contestant's next trial, as imports take seconds.
"""

import atexit
import inspect
import io
import math
import pickle
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from sweeper.errors import InputError, SweeperError
from sweeper.programs import calling
from sweeper.programs.current import Stopped, current
from sweeper.programs.process import Program
from sweeper.programs.running import Run, variables_for
from sweeper.programs.trainer import ProgramTrainer, read_options
from sweeper.spec.space import Space
from sweeper.tracking.environment import environment
from sweeper.trainer import Assignment, Host, Report
from sweeper.user_code import Keywords, import_reference
from sweeper.user_code.isolation import kept_apart, switch_as_set_by
from sweeper.user_code.packaging import CodePackage

_MOST_IDLE = 4
_UNWINDING_S = 2
_idle: dict[tuple[Host, str, str], Program] = {}
"""By host and contestant, with the longest unused first."""


class FunctionTrainer(ProgramTrainer):
    def read_arm(self, body: dict[str, Any], spec: Mapping[str, Any], path: str) -> Space:
        keywords = _keywords(body["function"], f"{path}.function")

        def check(key: str, value: Any) -> Any:
            name, is_nested, _ = key.partition(".")
            value = keywords.typed(key, value)
            if complaint := keywords.unknown(name) or (
                not is_nested and keywords.mistyped(key, value)
            ):
                raise InputError(f"{path}.{key}: {complaint}")
            return value

        defaults = {k: keywords.typed(k, v) for k, v in keywords.defaults.items() if _is_plain(v)}
        space = read_options("function", body, path, check, defaults)
        keys = space.as_written()
        for key, inner in product(keys, keys):
            if inner.startswith(f"{key}."):
                raise InputError(f"{path}.{key}: {inner} makes this a dict, so it takes no value.")
        given = {key.partition(".")[0] for key in keys}
        for key, default in keywords.defaults.items():
            if default is inspect.Parameter.empty and key not in given:
                raise InputError(f"{path}.{key}: this key is required.")
        return space

    def train(self, assignment: Assignment, host: Host) -> Iterator[Report]:
        return (_DebuggedRun if host.is_debugged else _FunctionRun)(assignment, host).reports()


class _FunctionRun(Run):
    def attempt(self) -> Iterator[Report]:
        # A process keeps the images that it was sent, so it serves one setting.
        sweep, key = self.job.sweep, (self.host, self.job.trial.contestant, self.job.trial.setting)
        program = _idle.pop(key, None)
        close_idle_processes(keep=0 if self.host.gpus else _MOST_IDLE - 1)
        if program and program.process.returncode is not None:
            program.close()
            program = None
        program = program or self._start(self.job.space.target)
        try:
            _send(program, (self.variables, bool(sweep.data)))
            yield from self.watch(program)
        except GeneratorExit:
            self._unwind(program)
            raise
        finally:
            self.reply(None)
            # After a fault, or with processes of its own left behind, it is not used again.
            is_sound = self.outcome is not None and self.outcome.state == "complete"
            if is_sound and len(program.processes()) == 1:
                _idle[key] = program
            else:
                program.close()

    def _start(self, reference: str) -> Program:
        code = self.host.code or CodePackage.of([reference])
        others = {space.target for space in self.job.sweep.contestants.values()} - {reference}
        code = replace(code, objects={k: v for k, v in code.objects.items() if k not in others})
        folder = Path(code.working_folder)
        program = Program(
            [sys.executable, "-P", "-c", f"{_FIND_SWEEPER}; {_SERVE}", *sys.path],
            folder if folder.is_dir() else Path.cwd(),
            variables_for(self.host),
            subprocess.PIPE,
        )
        _send(program, (code, reference))
        return program

    def _unwind(self, program: Program) -> None:
        """A pruned function that waits in `trial.log` can return, and leave its process whole."""
        deadline = time.monotonic() + _UNWINDING_S * (self.caller is not None)
        with suppress(SweeperError):
            while self.outcome is None and (left := deadline - time.monotonic()) > 0:
                self.reply(Stopped())
                self.listen(program, left)


_FIND_SWEEPER = "import sys; sys.path[:] = sys.argv[1:]; del sys.argv[1:]"
_SERVE = f"from {calling.__name__} import serve; serve()"


class _DebuggedRun(Run):
    """In the user's own process, where an error is raised as it is."""

    def attempt(self) -> Iterator[Report]:
        sweep = self.job.sweep
        reference = self.job.space.target
        with environment(self.variables), kept_apart(), ExitStack() as stack:
            switch_as_set_by(reference)
            current().answerer = self.answer
            if any(declared.pattern for declared in sweep.declared.values()):
                stack.enter_context(redirect_stdout(_Overheard("stdout", self)))
                stack.enter_context(redirect_stderr(_Overheard("stderr", self)))
            self.answer("ended", calling.call(import_reference(reference), bool(sweep.data)))
        yield from ()


class _Overheard(io.TextIOBase):
    def __init__(self, stream: str, run: Run) -> None:
        self._name, self._stream, self._run = stream, getattr(sys, stream), run

    def write(self, text: str) -> int:
        self._stream.write(text)
        self._stream.flush()
        self._run.read(self._name, text)
        return len(text)


@atexit.register
def close_idle_processes(keep: int = 0) -> None:
    """An idle process may still hold a card's memory."""
    while len(_idle) > keep:
        _idle.pop(next(iter(_idle))).close()


def _send(program: Program, message: Any) -> None:
    assert program.process.stdin
    with suppress(BrokenPipeError):  # Its exit is noticed in a moment.
        pickle.dump(message, program.process.stdin)
        program.process.stdin.flush()


def _keywords(reference: Any, path: str) -> Keywords:
    try:
        function = import_reference(reference)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    if not callable(function) or hasattr(function, "forward"):
        hint = " Give a network as the arm's `model`." * hasattr(function, "forward")
        raise InputError(f"{path}: {reference} should be a function that trains.{hint}")
    return Keywords(function, supplied=calling.SUPPLIED)


def _is_plain(default: Any) -> bool:
    if type(default) is float:
        return math.isfinite(default)
    return default is None or type(default) in (bool, int, str)
