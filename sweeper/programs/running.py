"""One trial of a program: what it is told, what it reports, and how it ends."""

import itertools
import json
import math
import os
import shutil
import signal
import socket
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from typing import Any

from sweeper.errors import Diverged
from sweeper.programs.current import TRIAL
from sweeper.programs.folder import Folder
from sweeper.programs.output import Output
from sweeper.programs.process import Program, scratch
from sweeper.programs.readings import Misread, Readings
from sweeper.record.trials import FOLDER, PRINTED
from sweeper.runtime import heartbeat
from sweeper.spec.metrics import SCORING_SECONDS, SECONDS
from sweeper.trainer import Assignment, Host, Report

_TICK_S = 1
_BUSY_SHARE = 0.02
"""Of one core. A silent program that uses this much is computing, and has not stalled."""
_READS_TO_EMPTY_A_PIPE = 16
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)
_numbers = itertools.count()


class Run(ABC):
    def __init__(self, job: Assignment, host: Host) -> None:
        self.job, self.host = job, host
        self.readings, self.output = Readings(job), Output()
        self.outcome: Report | None = None
        """Set once the program is done."""
        self.caller: Connection | None = None
        """A program that waits for its answer. It gets that once the driver has its report."""
        self._answer: Any = None
        self._files: dict[str, bytes] = {}
        self._began = self._ended_at = time.monotonic()
        self._cpu_seconds = 0.0
        self._is_printing = False

    @abstractmethod
    def attempt(self) -> Iterator[Report]:
        """Runs the program until it has an `outcome`."""

    def reports(self) -> Iterator[Report]:
        with ExitStack() as self._cleanup:
            self._prepare(self.job.checkpoint)
            try:
                outcome = yield from self._outcome()
            except Diverged as error:
                outcome = Report("diverged", str(error))
            except Misread as error:
                outcome = Report("failed", f"{error} {self.output.ending()}", stops_sweep=True)
            self.readings.close_curves()
            yield from self._points(keep=1)
            files = dict(outcome.files)
            if outcome.state == "complete":
                archive = self.folder.archive()
                files |= self._files | ({FOLDER: archive} if archive else {})
            report = self._report(state=outcome.state, reason=outcome.reason, files=files)
        yield replace(report, stops_sweep=outcome.stops_sweep)

    def _outcome(self) -> Generator[Report, None, Report]:
        yield from self.attempt()
        assert self.outcome
        is_over = self.outcome.state != "interrupted"
        if self.job.checkpoint and is_over and self.readings.lacks_objective():
            # Its checkpoint was torn, or was written after its last report and before Sweeper's.
            print("[Resumed, the program reported nothing. It starts over in an empty folder.]")
            self.outcome = None
            self._prepare(None)
            yield from self.attempt()
        assert self.outcome
        self.readings.check_finite(is_over=self.outcome.state == "complete")
        if self.outcome.state == "complete":
            self.readings.check_complete()
        return self.outcome

    def _prepare(self, archive: bytes | None) -> None:
        place = scratch()[0] / f"trial-{next(_numbers)}"
        place.mkdir()
        self._cleanup.callback(shutil.rmtree, place, ignore_errors=True)
        self.folder = Folder(place / "folder", archive)
        self._listener = self._cleanup.enter_context(socket.socket(socket.AF_UNIX))
        self._listener.bind(str(place / "socket"))
        self._listener.listen()
        # Holding the port keeps it from other trials, while torch's store may still listen on it.
        port = self._cleanup.enter_context(socket.socket())
        port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        port.bind(("127.0.0.1", 0))
        details = {
            "seed": self.job.trial.seed,
            "config": self.job.options,
            "folder": str(self.folder.path),
            "address": self._listener.getsockname(),
            "scores_test": self.job.scores_test,
        }
        ports = dict.fromkeys(["MASTER_PORT", "PET_MASTER_PORT"], str(port.getsockname()[1]))
        self.variables = {TRIAL: json.dumps(details), **ports}

    def watch(self, program: Program) -> Iterator[Report]:
        ticked_at = time.monotonic()
        while self.outcome is None:
            self.listen(program, _TICK_S)
            self.readings.check_finite(is_over=False)
            if self.outcome:
                return
            listened_at, checkpoint = time.monotonic(), None
            is_tick = listened_at - ticked_at >= _TICK_S
            if is_tick or (self.caller and self.readings.unsent):
                checkpoint = self.folder.checkpoint(is_paused=self.caller is not None)
            yield from self._points(keep=1)
            if self.readings.unsent or checkpoint or (is_tick and self._is_printing):
                yield self._report(checkpoint=checkpoint)
            if is_tick:
                self._look_for_life(program)
                ticked_at = time.monotonic()
            if self.caller:
                self._began += time.monotonic() - listened_at
                self.reply(self._answer)

    def listen(self, program: Program, timeout: float) -> None:
        """Takes in what the program prints, at most one request, and its exit."""
        is_asked = self._listener in wait([self._listener, *program.descriptors], timeout)
        if has_exited := program.process.returncode is not None:
            program.end()
        for _ in range(_READS_TO_EMPTY_A_PIPE if is_asked or has_exited else 1):
            for stream, text in program.read():
                print(text, end="", file=getattr(sys, stream), flush=True)
                self.read(stream, text)
        if has_exited:
            self.ended(self._exit(program.process.returncode))
        elif is_asked:
            self.caller, self._answer = Connection(self._listener.accept()[0].detach()), None
            with suppress(EOFError, ConnectionError):
                self._answer = self.answer(*self.caller.recv())

    def reply(self, answer: Any) -> None:
        if self.caller:
            with suppress(OSError), self.caller:
                self.caller.send(answer)
        self.caller = None

    def read(self, stream: str, text: str) -> None:
        for line in self.output.lines(stream, text):
            self.readings.read(line)
        self._is_printing = True
        heartbeat.beat(f"running, and its last line was {self.output.last_line!r}")

    def answer(self, request: str, *arguments: Any) -> Any:
        """To what `CurrentTrial.ask` sends."""
        heartbeat.beat()
        match request, arguments:
            case "log", (metrics, step):
                self.readings.log(metrics, step)
            case "scored", (metrics, step, files):
                self._began += metrics.pop(SCORING_SECONDS)
                self._files = files
                self.readings.scored(metrics, step)
            case "images", ():
                if not self.job.sweep.data:
                    raise Misread("trial.dataset and trial.score need the spec to have `data`.")
                from sweeper.programs.images import for_program

                return for_program(self.job, self.host)
            case "began", ():
                self._began = time.monotonic()
            case "ended", (result,):
                self.ended(result if isinstance(result, Report) else self._returned(result))
        return None

    def ended(self, outcome: Report) -> None:
        self._ended_at = time.monotonic()
        for line in self.output.remaining_lines():
            self.readings.read(line)
        if outcome.state != "complete":
            outcome = replace(outcome, reason=f"{outcome.reason} {self.output.ending()}")
        self.outcome = outcome

    def _returned(self, result: dict[str, float] | float) -> Report:
        metrics = result if isinstance(result, dict) else {self.job.sweep.objectives[0]: result}
        self.readings.log(metrics, None, is_result=True)
        return Report("complete")

    def _exit(self, code: int) -> Report:
        # A shell adds 128 to the number of the signal that ended its child.
        number = -code if code < 0 else code - 128
        if number in _FROM_OUTSIDE:
            cause = ", perhaps for want of memory" * (number == signal.SIGKILL)
            return Report("interrupted", f"the program got {signal.Signals(number).name}{cause}.")
        if code < 0:
            return Report("failed", f"the program crashed ({signal.strsignal(number)}).")
        if code:
            return Report("failed", f"the program exited with status {code}.")
        return Report("complete")

    def _look_for_life(self, program: Program) -> None:
        if not self._is_printing:
            before, self._cpu_seconds = self._cpu_seconds, program.cpu_seconds()
            if abs(self._cpu_seconds - before) > _BUSY_SHARE * _TICK_S:
                heartbeat.beat()
        self._is_printing = False

    def _points(self, keep: int) -> Iterator[Report]:
        while len(self.readings.unsent) > keep:
            yield replace(self._report(), metrics=self._seconds)

    def _report(self, **fields: Any) -> Report:
        unsent = self.readings.unsent
        return Report(
            evaluation=unsent.popleft() if unsent else None,
            metrics=self.readings.latest | self._seconds,
            environment=self._environment,
            notice=" ".join([*self.readings.warnings.values(), self.folder.notice]).strip(),
            **fields,
        )

    @property
    def _seconds(self) -> dict[str, float]:
        """Without the time spent scoring, or waiting for the driver."""
        earlier = self.job.trial.metrics.get(SECONDS, 0) if self.job.checkpoint else 0
        now = self._ended_at if self.outcome else time.monotonic()
        return {str(SECONDS): earlier + max(0, now - self._began)}

    @property
    def _environment(self) -> dict[str, str]:
        warnings = {f"pattern.{name}": text for name, text in self.readings.warnings.items()}
        printed = {PRINTED: ", ".join(self.readings.printed)} if self.readings.printed else {}
        device = "cuda" if self.host.gpus else "cpu"
        return {"device": device, "threads": str(threads_of(self.host))} | printed | warnings


def threads_of(host: Host) -> int:
    return max(1, int(host.cpus))


def cards_of(host: Host) -> int:
    return math.ceil(host.gpus)


def variables_for(host: Host) -> dict[str, str]:
    """The environment of a program: the worker's own, which names the trial's cards."""
    variables = {"MPLBACKEND": "agg"} | dict(os.environ)
    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "SLURM_NTASKS", "SLURM_PROCID"):
        variables.pop(name, None)  # A trial is no task of the job that started the cluster.
    threads = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    variables |= dict.fromkeys(threads, str(threads_of(host))) | {"PYTHONUNBUFFERED": "1"}
    if not host.is_debugged:
        variables["PYTHONBREAKPOINT"] = "0"
    # `python` is Sweeper's own, unless the user has activated another.
    paths = [os.path.dirname(sys.executable), variables.get("PATH", os.defpath)]  # noqa: PTH120
    is_activated = variables.keys() & {"VIRTUAL_ENV", "CONDA_PREFIX"}
    return variables | {"PATH": os.pathsep.join(reversed(paths) if is_activated else paths)}
