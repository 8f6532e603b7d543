"""An assignment on its worker. Its faults end only itself, and what it prints is kept."""

import contextlib
import functools
import os
import platform
import re
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Generator, Iterator
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, TextIO

from sweeper.errors import Diverged, SweeperError
from sweeper.record.trials import OUTPUT, TRACEBACK
from sweeper.trainer import Assignment, Host, Report
from sweeper.user_code import describe_error
from sweeper.user_code.isolation import breakpoints_replaced
from sweeper.user_code.tracebacks import show_frame

HEAD_BYTES, TAIL_BYTES = 16 * 2**10, 48 * 2**10
_GAP = b"\n[... the middle of the output is left out ...]\n"


def run_assignment(job: Assignment, host: Host) -> Generator[Report, None, None]:
    """Reports, the last of which has a final state."""
    transcript = Transcript(job.files.get(OUTPUT, b""))
    with contextlib.closing(_guarded(job, host)) as reports:
        while True:
            with transcript.recording():
                report = next(reports, None)
            if report is None:
                return
            # A follow-up leaves the training's output as it is.
            output = {OUTPUT: transcript.text} if transcript.text and not job.trial.is_over else {}
            yield replace(
                report,
                files=report.files | output,
                environment=_environment(bool(host.gpus)) | report.environment,
                notice=transcript.notice or report.notice,
            )


def failure(error: BaseException) -> Report:
    # Sweeper's own errors name the user's line themselves.
    reason = str(error) if isinstance(error, SweeperError) else describe_error(error)
    if type(error).__name__.endswith("MemoryError") or "can't allocate memory" in reason:
        reason = f"out of memory. {reason}"
    details = "".join(traceback.format_exception(error)).encode(errors="backslashreplace")
    return Report("failed", reason[:1000], files={TRACEBACK: details})


def _guarded(job: Assignment, host: Host) -> Generator[Report, None, None]:
    try:
        host.turn_to(job.trial.setting)
        yield from _to_the_end(job.reports(host))
    except Diverged as error:
        yield Report("diverged", str(error))
    except (Exception, SystemExit) as error:
        yield failure(error)


def _to_the_end(reports: Iterator[Report]) -> Iterator[Report]:
    state = "running"
    try:
        for report in reports:
            state = report.state
            yield report
    finally:
        if isinstance(reports, Generator):
            reports.close()
    if state == "running":
        yield Report("failed", "its trainer stopped without a report that is `complete`.")


@functools.cache
def _environment(has_gpu: bool) -> dict[str, str]:
    found = {
        "host": platform.node(),
        "processor": _processor(),
        "gpu": _cards() if has_gpu else "",
        "version.python": platform.python_version(),
        "version.sweeper": version("robustness-sweeper"),
    }
    return {key: value for key, value in found.items() if value}


def _processor() -> str:
    if sys.platform == "darwin":
        return _output_of("sysctl", "-n", "machdep.cpu.brand_string").strip()
    with contextlib.suppress(OSError):
        if found := re.search(r"^model name\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.M):
            return " ".join(found[1].split())
    return ""


def _cards() -> str:
    """Without torch, which a program may lack. A node with several kinds is left unnamed."""
    listing = _output_of("nvidia-smi", "--query-gpu=name", "--format=csv,noheader")
    names = set(map(str.strip, listing.splitlines()))
    return names.pop() if len(names) == 1 else ""


def _output_of(*command: str) -> str:
    try:
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return ""


class Transcript:
    """What a trial prints, from Python or from C, kept within a bound."""

    def __init__(self, earlier: bytes) -> None:
        self.text = earlier
        self.notice = ""
        """What the user should be told at once."""

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        with tempfile.TemporaryFile() as file:
            try:
                with _writing_to(file.fileno()), breakpoints_replaced(self._skip_breakpoint):
                    yield
            finally:
                size = file.seek(0, os.SEEK_END)
                file.seek(0)
                self.text += file.read(HEAD_BYTES + len(_GAP) + 1)
                file.seek(max(file.tell(), size - TAIL_BYTES))
                self.text += file.read()
                if len(self.text) > HEAD_BYTES + len(_GAP) + TAIL_BYTES:
                    self.text = self.text[:HEAD_BYTES] + _GAP + self.text[-TAIL_BYTES:]

    def _skip_breakpoint(self, *arguments: Any, **keywords: Any) -> None:
        if not self.notice:
            place = show_frame(traceback.extract_stack(limit=2)[0])
            self.notice = (
                f"A breakpoint was skipped ({place}), since a worker has no terminal. "
                "To stop there, use `sweeper run --debug` or sweeper.debug."
            )


@contextlib.contextmanager
def _writing_to(target: int) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for number, stream in ((1, sys.stdout), (2, sys.stderr)):
            stream.flush()
            before = os.dup(number)
            undo.callback(os.close, before)
            undo.callback(os.dup2, before, number)
            undo.callback(stream.flush)
            os.dup2(target, number)
        undo.callback(_stream().flush)
        undo.enter_context(contextlib.redirect_stdout(_stream()))
        undo.enter_context(contextlib.redirect_stderr(_stream()))
        yield


@functools.cache
def _stream() -> TextIO:
    """Never closed, as a logger that one trial sets up goes on writing to it in the next."""
    return open(2, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)
