"""Matrix products on the CPU, by the library that is faster for their size.

torch sends a float32 product to MKL, which leaves AVX-512 unused on AMD processors and runs at
under half of oneDNN's speed there. oneDNN costs more a call, and gains nothing without AVX-512.
"""

from typing import Any

import torch
from torch import Tensor, nn

from sweeper.vision.layers.kernels.switch import fast_forms_apply

_HAS_WIDER_VECTORS = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
_WORTHWHILE_MULTIPLICATIONS = 2**22


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` for two matrices, or two stacks of them, outside autograd."""
    if not _onednn_pays(left, right):
        return left @ right
    if left.ndim == 2:
        return _onednn(left, right)
    result = left.new_empty(*left.shape[:2], right.shape[2])
    for one_left, one_right, target in zip(left, right, result, strict=True):
        target.copy_(_onednn(one_left, one_right))
    return result


def add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    """`total += left @ right` for stacks of matrices, outside autograd."""
    if not _onednn_pays(left, right):
        total.baddbmm_(left, right)
        return
    for one_left, one_right, target in zip(left, right, total, strict=True):
        target.add_(_onednn(one_left, one_right))


def _onednn_pays(left: Tensor, right: Tensor) -> bool:
    multiplications = left.shape[-2] * left.shape[-1] * right.shape[-1]
    return _HAS_WIDER_VECTORS and multiplications >= _WORTHWHILE_MULTIPLICATIONS


def _onednn(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """A transposed `right` is free; `left` is copied."""
    return torch.ops.mkldnn._linear_pointwise.default(left, right.T, bias, "none", [], "")


class Linear(nn.Linear):
    """`nn.Linear`, with the same weights and results."""

    def forward(self, inputs: Tensor) -> Tensor:
        if fast_forms_apply(inputs) and inputs.ndim == 2 and _onednn_pays(inputs, self.weight.T):
            return _Linear.apply(inputs, self.weight, self.bias)
        return super().forward(inputs)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return _onednn(inputs, weight.T, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        wants_inputs, wants_weight, wants_bias = ctx.needs_input_grad
        times = torch.mm if torch.is_grad_enabled() else product  # for a second derivative
        return (
            times(gradient, weight) if wants_inputs else None,
            times(gradient.T, inputs.contiguous()) if wants_weight else None,
            gradient.sum(0) if wants_bias else None,
        )
