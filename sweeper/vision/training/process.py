"""The process that trains: its device, threads and memory, and the switches of the user's code."""

import ctypes
import gc
import os
import platform
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

import torch

from sweeper.spec.space import Point
from sweeper.spec.sweep import Sweep
from sweeper.trainer import Assignment, Host, Report
from sweeper.user_code import import_reference, is_reference
from sweeper.user_code.isolation import (
    Switches,
    kept_apart,
    make_cudnn_exact,
    switch_as_set_by,
    switched,
)
from sweeper.vision.data import Data
from sweeper.vision.layers.kernels.switch import fast_kernels
from sweeper.vision.models.model import Model
from sweeper.vision.problem import problem_of
from sweeper.vision.spec import COMPONENTS
from sweeper.vision.training.precision import auto_precision

_UNUSABLE_GPU = (
    "Warning: a trial was given a GPU, but torch finds no CUDA card that it can use on its node, "
    "so it trains on the CPU. Install a build of torch for that card, or set `resources.gpu: 0`."
)
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def device_of(host: Host) -> torch.device:
    return torch.device("cuda" if host.gpus and has_usable_gpu() else "cpu")


def local_device(sweep: Sweep) -> torch.device:
    """For work in the user's own process, which no scheduler has given a card."""
    wants_gpu = sweep.resources.gpu not in (0, "none")
    return torch.device("cuda" if wants_gpu and has_usable_gpu() else "cpu")


def run_on(
    host: Host, job: Assignment, work: Callable[[Data, torch.device], Iterator[Report]]
) -> Iterator[Report]:
    """Between two reports, the process has its own switches back."""
    device, reports, own = device_of(host), None, Switches()
    host.data = host.data.to(device)
    environment = _describe(device) | {"auto_precision": auto_precision(job.sweep, device)}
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
        "threads": str(torch.get_num_threads()),
        "version.torch": str(torch.__version__),
    }


def has_usable_gpu() -> bool:
    """Whether there is a CUDA card, and this build of torch has kernels for it."""
    if not torch.cuda.is_available():
        return False
    major, minor = torch.cuda.get_device_capability()
    built = [int(n) for name in torch.cuda.get_arch_list() for n in re.findall(r"^sm_(\d+)", name)]
    return 10 * major + minor >= min(built, default=0)


def has_compiler() -> bool:
    """`torch.compile` builds its kernels with one."""
    names = [os.environ["CXX"]] if "CXX" in os.environ else ["g++", "clang++"]
    return any(map(shutil.which, names))


def configure(threads: int) -> None:
    """Call once in a worker, before it computes anything."""
    torch.set_num_threads(threads)
    # Denormal numbers, which small gradients decay into, take the CPU's slow path.
    torch.set_flush_denormal(True)
    if platform.libc_ver()[0] == "glibc":
        # Keep freed memory, or every large temporary is faulted in afresh at every step.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


@contextmanager
def switches_of(
    sweep: Sweep, contestant: str, point: Point, own: Switches | None = None
) -> Iterator[None]:
    """The sweep's kernels, and what this config's files set as they were imported, but no other's.

    `own` carries what its code switches inside from one such block to the next.
    """
    values = sweep.contestants[contestant].values(point)
    names = [
        sweep.contestants[contestant].target,
        *(values.get(key) for key in COMPONENTS),
    ]
    with fast_kernels(problem_of(sweep).fast_kernels), kept_apart(own):
        for reference in () if own else filter(is_reference, names):
            import_reference(reference)
            switch_as_set_by(reference)
        yield


def free_memory(device: torch.device) -> None:
    """Call between trials. Raises after a fault that spoiled the CUDA context."""
    if device.type == "cuda":
        gc.collect()
        _spare_the_survivors()
        torch.cuda.synchronize()
        torch.cuda.empty_cache()


@cache
def _spare_the_survivors() -> None:
    """What outlives the first trial is the libraries', which no later collection need walk."""
    gc.freeze()


def place(model: Model, device: torch.device | str) -> Model:
    """Move the model to `device`, in the memory format that its convolutions run fastest in."""
    model.to(device)
    if torch.device(device).type == "cuda":
        make_cudnn_exact()
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d) and model.takes_channels_last:
            layer.to(memory_format=torch.channels_last)
    return model
