"""Settings of the process that trains: threads, switches, memory and the layout of weights."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from sweeper.spec.space import Point
from sweeper.spec.sweep import Sweep
from sweeper.user_code import import_reference, is_reference
from sweeper.user_code.isolation import Switches, kept_apart, make_cudnn_exact, switch_as_set_by
from sweeper.vision.layers.kernels.switch import fast_kernels
from sweeper.vision.models.model import Model
from sweeper.vision.problem import problem_of
from sweeper.vision.spec import COMPONENTS

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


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


def auto_precision(device: torch.device) -> str:
    """What `training.precision: auto` means on this device."""
    has_bfloat16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bfloat16" if has_bfloat16 else "float32"


def place(model: Model, device: torch.device | str) -> Model:
    """Move the model to `device`, in the memory format that its convolutions run fastest in."""
    model.to(device)
    if torch.device(device).type == "cuda":
        make_cudnn_exact()
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d) and model.takes_channels_last:
            layer.to(memory_format=torch.channels_last)
    return model
