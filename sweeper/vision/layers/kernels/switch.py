"""The switches between Sweeper's fast forms and torch's plain operations."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from sweeper.vision.layers.kernels import are_wanted

_ARE_ON = are_wanted()


@contextmanager
def fast_kernels(on: bool) -> Iterator[None]:
    global _ARE_ON
    before, _ARE_ON = _ARE_ON, on
    try:
        yield
    finally:
        _ARE_ON = before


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


def takes_written_gradient(tensor: Tensor) -> bool:
    """Whether only an ordinary backward pass can follow, which a custom `Function` may serve."""
    return (
        tensor.requires_grad
        and not torch.compiler.is_compiling()
        and not torch.jit.is_tracing()
        and not torch._C._are_functorch_transforms_active()
        and unpack_dual(tensor).tangent is None
    )
