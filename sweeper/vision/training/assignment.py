"""What a worker is asked to do, and what it reports back."""

import platform
import traceback
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field, replace
from importlib.metadata import version

import torch

from sweeper.errors import SweeperError
from sweeper.record.trials import Evaluation, State, Trial
from sweeper.runtime.transcript import Transcript
from sweeper.spec.sweep import Sweep
from sweeper.user_code import describe_error
from sweeper.user_code.isolation import Switches, switched
from sweeper.vision.data import Data
from sweeper.vision.training.process import auto_precision, switches_of
from sweeper.vision.training.scoring import Diverged

TRACEBACK, OUTPUT = "traceback.txt", "output.txt"


@dataclass(frozen=True)
class Report:
    state: State = "running"
    reason: str = ""
    evaluation: Evaluation | None = None
    checkpoint: bytes | None = None
    """From which training goes on just after `evaluation`."""
    files: dict[str, bytes] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    """To add to those of a trial that is over."""
    environment: dict[str, str] = field(default_factory=dict)
    notice: str = ""
    """To tell the user once, however many reports carry it."""


@dataclass(frozen=True)
class Assignment:
    sweep: Sweep
    trial: Trial
    earlier_output: bytes = field(default=b"", kw_only=True)
    """What the trial printed before this job."""

    def run(self, data: Data, device: torch.device) -> Generator[Report, None, None]:
        """Reports, the last of which has a final state. A model's faults end the job only."""
        transcript, reports = Transcript(self.earlier_output), self._guarded(data, device)
        while True:
            with transcript.recording():
                report = next(reports, None)
            if report is None:
                return
            # A later job, such as probing, leaves the training's output as it is.
            output = {OUTPUT: transcript.text} if transcript.text and not self.trial.is_over else {}
            notice = transcript.notice or report.notice
            yield replace(report, files=report.files | output, notice=notice)

    def run_unguarded(self, data: Data, device: torch.device) -> Iterator[Report]:
        """For debugging: errors are raised, and prints and breakpoints are left alone."""
        reports, own = None, Switches()
        while True:
            with switches_of(self.sweep, self.trial.contestant, self.trial.point, own):
                reports = reports or self._run(data, device)
                report = next(reports, None)
                listed = ", ".join(f"{name}={value}" for name, value in switched().items())
            if report is None:
                return
            noted = {"switches": listed} if listed and not self.trial.is_over else {}
            yield replace(report, environment=report.environment | noted)

    def _guarded(self, data: Data, device: torch.device) -> Iterator[Report]:
        try:
            yield from self.run_unguarded(data, device)
        except Diverged as error:
            yield Report("diverged", str(error))
        except (Exception, SystemExit) as error:
            yield failure(error)

    def _run(self, data: Data, device: torch.device) -> Iterator[Report]:
        raise NotImplementedError


def failure(error: BaseException) -> Report:
    # Sweeper's own errors name the user's line themselves.
    reason = str(error) if isinstance(error, SweeperError) else describe_error(error)
    exhausted = isinstance(error, MemoryError | torch.OutOfMemoryError)
    if exhausted or "can't allocate memory" in reason:
        reason = f"out of memory. {reason}"
    details = "".join(traceback.format_exception(error)).encode(errors="backslashreplace")
    return Report("failed", reason[:1000], files={TRACEBACK: details})


def describe_environment(device: torch.device) -> dict[str, str]:
    on_gpu = device.type == "cuda"
    return {
        "device": f"cuda ({torch.cuda.get_device_name(device)})" if on_gpu else "cpu",
        "auto_precision": auto_precision(device),
        "threads": str(torch.get_num_threads()),
        "host": platform.node(),
        "version.python": platform.python_version(),
        "version.torch": str(torch.__version__),
        "version.sweeper": version("robustness-sweeper"),
    }
