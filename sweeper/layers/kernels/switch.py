"""The one switch between the CPU's fast forms and torch's plain operations."""

import os

import torch
from torch import Tensor

_ARE_ON = os.environ.get("SWEEPER_FAST_KERNELS", "").lower() not in ("off", "0", "false", "no")


def fast_forms_apply(tensor: Tensor) -> bool:
    """Compilers, tracers, autocast and other devices always get the plain forms."""
    return (
        _ARE_ON
        and tensor.is_cpu
        and tensor.dtype == torch.float32
        and not torch.compiler.is_compiling()
        and not torch.jit.is_tracing()
        and not torch.is_autocast_enabled("cpu")
    )
