"""Matrix products through oneDNN.

torch sends a float32 product on the CPU to MKL, which runs at under half of oneDNN's speed on AMD
processors. oneDNN costs some 15 µs a call, so it pays only for large products.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

_WORTHWHILE_MULTIPLICATIONS = 2**22


def is_eager_cpu_float(tensor: Tensor) -> bool:
    """Whether the CPU fast paths apply. Compilers, tracers and autocast get the plain forms."""
    return (
        tensor.is_cpu
        and tensor.dtype == torch.float32
        and not torch.compiler.is_compiling()
        and not torch.jit.is_tracing()
        and not torch.is_autocast_enabled("cpu")
        and torch.backends.mkldnn.is_available()
    )


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """`left @ right + bias`, outside autograd. A transposed `right` is free; `left` is copied."""
    return torch.ops.mkldnn._linear_pointwise.default(left, right.T, bias, "none", [], "")


class Linear(nn.Linear):
    """`nn.Linear`, with the same weights and results."""

    def forward(self, inputs: Tensor) -> Tensor:
        if (
            is_eager_cpu_float(inputs)
            and inputs.ndim == 2
            and inputs.numel() * self.out_features >= _WORTHWHILE_MULTIPLICATIONS
        ):
            return _Linear.apply(inputs, self.weight, self.bias)
        return super().forward(inputs)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return product(inputs, weight.T, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        wants_inputs, wants_weight, wants_bias = ctx.needs_input_grad
        return (
            product(gradient, weight) if wants_inputs else None,
            product(gradient.T, inputs.contiguous()) if wants_weight else None,
            gradient.sum(0) if wants_bias else None,
        )
