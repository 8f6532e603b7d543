"""The two products of EM routing that touch every vote, with one shared backward pass.

With the votes and their squares side by side in a table, the M step is `weights @ table` and the
E step is `coefficients @ table.T`. Left to autograd, each product would write a gradient as large
as the table. But each of those is an outer product of two vectors, so here a product hands back
just its two vectors, and one matrix product sums them all at the end.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


class VoteMoments:
    """Votes [..., children, D], to be used in exactly `products` calls of the methods below."""

    def __init__(self, votes: Tensor, products: int) -> None:
        self._table, slots = _Tabulate.apply(votes, products)
        self._slots = list(slots)

    def weighted_sums(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The sums [..., D] of votes and of squared votes under `weights` [..., children]."""
        sums = _Product.apply(weights, self._table, self._slots.pop(), False)
        return sums.chunk(2, dim=-1)

    def quadratic(self, linear: Tensor, square: Tensor) -> Tensor:
        """`linear · vote + square · vote²` [..., children], for coefficients [..., D]."""
        coefficients = torch.cat([linear, square], dim=-1)
        return _Product.apply(coefficients, self._table, self._slots.pop(), True)


class _Tabulate(torch.autograd.Function):
    """Gives the table, and an empty slot for each product to send its two vectors back through."""

    @staticmethod
    def forward(ctx: Any, votes: Tensor, products: int) -> tuple[Tensor, Tensor]:
        *batch, children, dim = votes.shape
        table = votes.new_empty(*batch, children, 2 * dim)
        table[..., :dim] = votes
        torch.mul(table[..., :dim], table[..., :dim], out=table[..., dim:])
        ctx.save_for_backward(table)
        ctx.mark_non_differentiable(table)
        ctx.set_materialize_grads(False)
        return table, votes.new_zeros(()).expand(products, *batch, children + 2 * dim)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, _: None, slots: Tensor) -> tuple[Tensor, None]:
        (table,) = ctx.saved_tensors
        children, dim = table.shape[-2], table.shape[-1] // 2
        per_child, linear, square = slots.movedim(0, -2).split([children, dim, dim], dim=-1)
        gradient = per_child.mT @ linear
        return gradient.addcmul_(per_child.mT @ square, table[..., :dim], value=2), None


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vector: Tensor, table: Tensor, slot: Tensor, transposed: bool) -> Tensor:
        ctx.save_for_backward(vector, table)
        ctx.transposed = transposed
        return _row_times(vector, table.mT if transposed else table)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor, None]:
        vector, table = ctx.saved_tensors
        factors = (gradient, vector) if ctx.transposed else (vector, gradient)
        back = _row_times(gradient, table if ctx.transposed else table.mT)
        return back, None, torch.cat(factors, dim=-1), None


def _row_times(vector: Tensor, matrix: Tensor) -> Tensor:
    # A row on the left runs two to five times faster on the CPU than a column on the right.
    return (vector.contiguous().unsqueeze(-2) @ matrix).squeeze(-2)
