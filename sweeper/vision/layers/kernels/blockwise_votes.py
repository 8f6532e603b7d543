"""Unshared votes on the CPU, for one parent and one block of children at a time.

The plain form's temporaries are [J, N, d, B], and a step spends its time moving them through
memory. Here they stay in the cache, and none is kept for the backward pass.

Both operations and all their gradients are derivatives of one sum over every index,

    Σ couplings[n, j, b] · children[n, d, b] · weight[j, n, d, e] · parents[j, e, b]

The weighted total is its derivative by the parents, and the agreement that by the couplings.
"""

from typing import Any

import torch
from torch import Tensor

from sweeper.vision.layers.kernels.matmul import product
from sweeper.vision.layers.kernels.switch import by_plain_form

_BLOCK_VALUES = 2**18


class WeightedTotal(torch.autograd.Function):
    """[J, D, B]. Couplings of None are all one."""

    @staticmethod
    def forward(ctx: Any, couplings: Tensor | None, children: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(couplings, children, weight)
        totals = children.new_zeros(len(weight), weight.shape[3], children.shape[2])
        _differentiate(couplings, children, weight, None, by_parents=totals)
        return totals

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        couplings, children, weight = ctx.saved_tensors
        if torch.is_grad_enabled():
            return by_plain_form(_plain_total, (couplings, children, weight), gradient)
        by_couplings = children.new_empty(couplings.shape) if ctx.needs_input_grad[0] else None
        by_children, by_weight = torch.zeros_like(children), weight.new_empty(weight.shape)
        _differentiate(couplings, children, weight, gradient, by_couplings, by_children, by_weight)
        return by_couplings, by_children, by_weight


class VoteAgreement(torch.autograd.Function):
    """[N, J, B] from parents [J, D, B]."""

    @staticmethod
    def forward(ctx: Any, parents: Tensor, children: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(parents, children, weight)
        agreement = children.new_empty(len(children), len(weight), children.shape[2])
        _differentiate(None, children, weight, parents, by_couplings=agreement)
        return agreement

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        parents, children, weight = ctx.saved_tensors
        if torch.is_grad_enabled():
            return by_plain_form(_plain_agreement, (parents, children, weight), gradient)
        by_parents = parents.new_zeros(parents.shape)
        by_children, by_weight = torch.zeros_like(children), weight.new_empty(weight.shape)
        _differentiate(
            gradient, children, weight, parents, None, by_children, by_weight, by_parents
        )
        return by_parents, by_children, by_weight


def _plain_total(couplings: Tensor | None, children: Tensor, weight: Tensor) -> Tensor:
    if couplings is None:
        return torch.einsum("ndb,jnde->jeb", children, weight)
    return torch.einsum("njb,ndb,jnde->jeb", couplings, children, weight)


def _plain_agreement(parents: Tensor, children: Tensor, weight: Tensor) -> Tensor:
    return torch.einsum("jeb,jnde,ndb->njb", parents, weight, children)


def _differentiate(
    couplings: Tensor | None,
    children: Tensor,
    weight: Tensor,
    parents: Tensor | None,
    by_couplings: Tensor | None = None,
    by_children: Tensor | None = None,
    by_weight: Tensor | None = None,
    by_parents: Tensor | None = None,
) -> None:
    """Fill the derivatives that are given; those by children and parents are added to."""
    parents = None if parents is None else parents.contiguous()
    step = max(1, _BLOCK_VALUES // children[0].numel())
    for start in range(0, len(children), step):
        block = slice(start, start + step)
        some = children[block]
        for j, matrices in enumerate(weight[:, block].flatten(1, 2)):
            shares = None if couplings is None else couplings[block, j, None]
            if by_weight is not None or by_parents is not None:
                weighted = (some if shares is None else some * shares).flatten(0, 1)
            if by_parents is not None:
                by_parents[j].add_(product(matrices.T, weighted))
            if parents is None:
                continue
            if by_weight is not None:
                by_weight[j, block].flatten(0, 1).copy_(product(weighted, parents[j].T))
            wanted = product(matrices, parents[j]).view_as(some)
            if by_children is not None and shares is not None:
                by_children[block].addcmul_(wanted, shares)
            elif by_children is not None:
                by_children[block].add_(wanted)
            if by_couplings is not None:
                torch.sum(wanted.mul_(some), 1, out=by_couplings[block, j])
