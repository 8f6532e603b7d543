"""The switches between Sweeper's fast forms and torch's plain operations."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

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


def keeps_plain_forms(device: torch.device) -> bool:
    """Off the CPU, no custom operation has been measured to beat torch's own."""
    return not _ARE_ON or device.type != "cpu"


def fast_forms_apply(tensor: Tensor, made_for: str = "cpu") -> bool:
    """Compilers, tracers, autocast and other devices always get the plain forms."""
    return (
        _ARE_ON
        and tensor.device.type == made_for
        and tensor.dtype == torch.float32
        and not torch.compiler.is_compiling()
        and not torch.jit.is_tracing()
        and not torch.is_autocast_enabled(made_for)
    )


def takes_written_gradient(tensor: Tensor) -> bool:
    """Whether only an ordinary backward pass can follow, which a custom `Function` may serve."""
    return (
        tensor.requires_grad
        and not keeps_plain_forms(tensor.device)
        and not torch.compiler.is_compiling()
        and not torch.jit.is_tracing()
        and not torch._C._are_functorch_transforms_active()
        and unpack_dual(tensor).tangent is None
    )


@torch.enable_grad()
def by_plain_form(
    plain: Callable[..., Any], inputs: Sequence[Tensor | None], *gradients: Tensor
) -> tuple[Tensor | None, ...]:
    """For a `backward` under `create_graph`: a hand-written gradient can't be differentiated."""
    # Views, so that an input which depends on another gives only its direct share.
    views = [None if each is None else each.view_as(each) for each in inputs]
    wanted = [each for each in views if each is not None and each.requires_grad]
    if not wanted:
        return (None,) * len(views)
    found = iter(torch.autograd.grad(plain(*views), wanted, gradients, create_graph=True))
    return tuple(next(found) if each is not None and each.requires_grad else None for each in views)
