"""The textbook arithmetic of a forward pass: convolutions and matrix products, a multiply-add as 2.

A layer that takes a short cut states the plain form's count with a method
`textbook_flops(*inputs) -> int`.
"""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode
from torch.utils.weak import WeakTensorKeyDictionary


def count_flops(model: nn.Module, images: Tensor, every_product: bool) -> int:
    """Without `every_product`, only the operations that torch's own counter knows are counted."""
    counter = FlopCounterMode(display=False, custom_mapping=_formulas() if every_product else None)
    correction = 0
    totals_on_entry: list[int] = []

    def enter(layer: nn.Module, inputs: Any) -> None:
        totals_on_entry.append(counter.get_total_flops() + correction)

    def leave(layer: Any, inputs: Any, output: Any) -> None:
        nonlocal correction
        total = totals_on_entry.pop() + layer.textbook_flops(*inputs)
        correction = total - counter.get_total_flops()

    with contextlib.ExitStack() as undo:
        for layer in model.modules():
            if hasattr(layer, "textbook_flops"):
                undo.enter_context(layer.register_forward_pre_hook(enter))
                undo.enter_context(layer.register_forward_hook(leave))
        # Frozen, as torch's counter trips over a view of a parameter, such as a class token.
        for parameter in model.parameters():
            undo.callback(parameter.requires_grad_, parameter.requires_grad)
            parameter.requires_grad_(False)
        if every_product:
            # The fast path would run a whole transformer layer as one operation.
            attention = torch.backends.mha
            undo.callback(attention.set_fastpath_enabled, attention.get_fastpath_enabled())
            attention.set_fastpath_enabled(False)
        with counter:
            model(images)
    return counter.get_total_flops() + correction


def _formulas() -> dict[Any, Callable[..., int]]:
    """The multiply-adds of each operation that torch's counter takes to be free."""
    aten, products = torch.ops.aten, WeakTensorKeyDictionary()

    def multiplied(out: Tensor, left: Any, right: Any) -> int:
        if isinstance(right, Tensor) and right is not left and min(left.dim(), right.dim()):
            products[out] = True
        return 0

    def rows(tensor: Tensor) -> int:
        return math.prod(tensor.shape[:-1])

    counts: dict[Any, Callable[..., int]] = {
        aten.mkldnn_rnn_layer: lambda out, x, ih, hh, *_: rows(x) * (ih.numel() + hh.numel()),
        aten._scaled_dot_product_flash_attention_for_cpu: lambda out, q, k, v, *_: (
            rows(q) * k.shape[-2] * (q.shape[-1] + v.shape[-1])
        ),
        aten._trilinear: lambda out, x, weight, y, *_: (
            rows(x) * weight.numel() + out.numel() * y.shape[-1]
        ),
        aten.dot: lambda out, x, y: x.numel(),
        aten.mv: lambda out, matrix, x: matrix.numel(),
        aten.addmv: lambda out, bias, matrix, x: matrix.numel(),
        aten.addbmm: lambda out, bias, x, y: x.numel() * y.shape[-1],
        aten._cdist_forward: lambda out, x, *_: out.numel() * x.shape[-1],
        aten._euclidean_dist: lambda out, x, *_: out.numel() * x.shape[-1],
        # `(a * b).sum(...)` is a matrix product written out, as routing usually is.
        aten.mul: multiplied,
        aten.sum: lambda out, x, *_: x.numel() if products.pop(x, False) else 0,
    }
    if deformable := getattr(torch.ops.torchvision, "deform_conv2d", None):
        counts[deformable] = lambda out, x, weight, *_: out.numel() * weight[0].numel()
    return {operation: _as_formula(count) for operation, count in counts.items()}


def _as_formula(count: Callable[..., int]) -> Callable[..., int]:
    def formula(*arguments: Any, out_val: Any, **keywords: Any) -> int:
        return 2 * count(out_val, *arguments)

    formula._get_raw = True  # type: ignore[attr-defined]  # Tensors, not their shapes.
    return formula
