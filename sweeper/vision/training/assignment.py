"""What training and its follow-ups share on a worker: the device, and the user's switches."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch

from sweeper.trainer import Assignment, Host, Report
from sweeper.user_code.isolation import Switches, switched
from sweeper.vision.data import Data
from sweeper.vision.training.machine import has_usable_gpu
from sweeper.vision.training.process import auto_precision, switches_of

_UNUSABLE_GPU = (
    "Warning: a trial was given a GPU, but torch finds no CUDA card that it can use on its node, "
    "so it trains on the CPU. Install a build of torch for that card, or set `resources.gpu: 0`."
)


def device_of(host: Host) -> torch.device:
    return torch.device("cuda" if host.gpus and has_usable_gpu() else "cpu")


def run_on(
    host: Host, job: Assignment, work: Callable[[Data, torch.device], Iterator[Report]]
) -> Iterator[Report]:
    """Between two reports, the process has its own switches back."""
    device, reports, own = device_of(host), None, Switches()
    host.data = host.data.to(device)
    environment = _describe(device)
    lacks_gpu = bool(host.gpus) and device.type == "cpu" and not host.is_debugged
    while True:
        with switches_of(job.sweep, job.trial.contestant, job.trial.point, own):
            reports = reports or work(host.data, device)
            report = next(reports, None)
            listed = ", ".join(f"{name}={value}" for name, value in switched().items())
        if report is None:
            return
        noted = {"switches": listed} if listed and not job.trial.is_over else {}
        notice = f"{_UNUSABLE_GPU * lacks_gpu} {report.notice}".strip()
        yield replace(report, environment=environment | report.environment | noted, notice=notice)


def _describe(device: torch.device) -> dict[str, str]:
    on_gpu = device.type == "cuda"
    return {
        "device": f"cuda ({torch.cuda.get_device_name(device)})" if on_gpu else "cpu",
        "auto_precision": auto_precision(device),
        "threads": str(torch.get_num_threads()),
        "version.torch": str(torch.__version__),
    }
