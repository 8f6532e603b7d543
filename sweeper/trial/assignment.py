"""What a worker is asked to do, and what it reports back."""

import platform
import traceback
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from importlib.metadata import version

import torch

from sweeper.data import Data
from sweeper.record.trials import Evaluation, State, Trial
from sweeper.spec.sweep import Sweep
from sweeper.trial.scoring import Diverged

TRACEBACK = "traceback.txt"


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


@dataclass(frozen=True)
class Assignment:
    sweep: Sweep
    trial: Trial

    def run(self, data: Data, device: torch.device) -> Generator[Report, None, None]:
        """Reports, the last of which has a final state. A model's faults end the job only."""
        try:
            yield from self._run(data, device)
        except Diverged as error:
            yield Report("diverged", str(error))
        except (Exception, SystemExit) as error:
            yield failure(error)

    def _run(self, data: Data, device: torch.device) -> Iterator[Report]:
        raise NotImplementedError


def failure(error: BaseException) -> Report:
    reason = f"{type(error).__name__}: {error}"
    exhausted = isinstance(error, MemoryError | torch.OutOfMemoryError)
    if exhausted or "can't allocate memory" in reason:
        reason = f"out of memory. {reason}"
    details = "".join(traceback.format_exception(error)).encode(errors="backslashreplace")
    return Report("failed", reason[:1000], files={TRACEBACK: details})


def describe_environment(device: torch.device) -> dict[str, str]:
    on_gpu = device.type == "cuda"
    return {
        "device": f"cuda ({torch.cuda.get_device_name(device)})" if on_gpu else "cpu",
        "threads": str(torch.get_num_threads()),
        "host": platform.node(),
        "version.python": platform.python_version(),
        "version.torch": str(torch.__version__),
        "version.sweeper": version("robustness-sweeper"),
    }
