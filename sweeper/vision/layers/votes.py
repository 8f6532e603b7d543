"""The two things that routing asks of the votes, which two of these forms never build.

The vote of child n for parent j is `u[n] @ W[j, n]`. A weighted sum of votes is the weighted
children times W; the votes' agreement with a parent is the children times W applied to the parent.

Shapes: B images, P positions, T types, N = P·T children of dimension d, J parents of dimension D.
Parents are [B, J, D]. Each class lays children out as suits it, but d, and the couplings' J, are
always second to last.
"""

import torch
from torch import Tensor

from sweeper.vision.layers.kernels import narrow
from sweeper.vision.layers.kernels.blockwise_votes import VoteAgreement, WeightedTotal
from sweeper.vision.layers.kernels.switch import fast_forms_apply

_WORTHWHILE_VALUES = 2**15


class SharedVotes:
    """Children [B, T, d, P], couplings [B, T, J, P] and weight [J, T, d, D].

    It is made of torch's own products, and beat the usual form on a GPU too.
    """

    def __init__(self, children: Tensor, weight: Tensor) -> None:
        self.children, self.weight = children, weight

    @staticmethod
    def arrange(children: Tensor) -> Tensor:
        """From [B, P, T, d]."""
        # One copy both widens and reorders.
        wide = torch.promote_types(children.dtype, torch.float32)
        moved = children.permute(0, 2, 3, 1).to(wide, memory_format=torch.contiguous_format)
        return moved.contiguous()

    @staticmethod
    def by_child(couplings: Tensor) -> Tensor:
        """To [B, N, J]."""
        return couplings.permute(0, 3, 1, 2).flatten(1, 2)

    def coupling_shape(self) -> tuple[int, ...]:
        return *self.children.shape[:2], len(self.weight), self.children.shape[3]

    def total(self) -> Tensor:
        sums = self.children.sum(3).flatten(1).expand(len(self.weight), -1, -1)
        return sums.bmm(self.weight.flatten(1, 2)).transpose(0, 1)

    def weighted_total(self, couplings: Tensor) -> Tensor:
        return self._total_of(couplings @ self.children.mT)

    def agreement(self, parents: Tensor) -> Tensor:
        return self._wanted_by(parents) @ self.children

    def compiled_round(self, parents: Tensor, none_slot: bool) -> Tensor:
        """The total weighted by the softmax of the agreement, without storing either."""
        wanted = self._wanted_by(parents)
        return self._total_of(narrow.coupled_sums(wanted, self.children, none_slot))

    def _wanted_by(self, parents: Tensor) -> Tensor:
        wanted = parents.transpose(0, 1).bmm(self.weight.flatten(1, 2).mT)
        return wanted.unflatten(2, self.weight.shape[1:3]).permute(1, 2, 0, 3)

    def _total_of(self, weighted: Tensor) -> Tensor:
        by_parent = weighted.permute(2, 0, 1, 3).flatten(2)
        return by_parent.bmm(self.weight.flatten(1, 2)).transpose(0, 1)


class UnsharedVotes:
    """Children [N, d, B], couplings [N, J, B] and weight [J, N, d, D]."""

    def __init__(self, children: Tensor, weight: Tensor) -> None:
        self.children, self.weight = children, weight
        self.blockwise = fast_forms_apply(children) and children.numel() >= _WORTHWHILE_VALUES

    @staticmethod
    def arrange(children: Tensor) -> Tensor:
        """From [B, P, T, d]."""
        return children.flatten(1).T.contiguous().unflatten(0, (-1, children.shape[3]))

    @staticmethod
    def by_child(couplings: Tensor) -> Tensor:
        """To [B, N, J]."""
        return couplings.permute(2, 0, 1)

    def coupling_shape(self) -> tuple[int, ...]:
        return len(self.children), len(self.weight), self.children.shape[2]

    def total(self) -> Tensor:
        if self.blockwise:
            return WeightedTotal.apply(None, self.children, self.weight).permute(2, 0, 1)
        return (self.children.flatten(0, 1).T @ self.weight.flatten(1, 2)).transpose(0, 1)

    def weighted_total(self, couplings: Tensor) -> Tensor:
        if self.blockwise:
            return WeightedTotal.apply(couplings, self.children, self.weight).permute(2, 0, 1)
        weighted = couplings.transpose(0, 1)[:, :, None] * self.children
        return torch.einsum("jndb,jnde->bje", weighted, self.weight)

    def agreement(self, parents: Tensor) -> Tensor:
        if self.blockwise:
            return VoteAgreement.apply(parents.permute(1, 2, 0), self.children, self.weight)
        wanted = torch.einsum("jnde,bje->jndb", self.weight, parents)
        return (wanted * self.children).sum(2).transpose(0, 1)


class BuiltVotes:
    """The usual form: children [B, d, N], couplings [B, J, N] and weight [J, N, d, D].

    A GPU was measured to be faster with it than with `UnsharedVotes`.
    """

    def __init__(self, children: Tensor, weight: Tensor) -> None:
        self.children = children
        self.votes = torch.einsum("bdn,jnde->bjne", children, weight).contiguous()

    @staticmethod
    def arrange(children: Tensor) -> Tensor:
        """From [B, P, T, d]."""
        return children.flatten(1, 2).mT

    @staticmethod
    def by_child(couplings: Tensor) -> Tensor:
        """To [B, N, J]."""
        return couplings.mT

    def coupling_shape(self) -> tuple[int, ...]:
        return self.votes.shape[:3]

    def total(self) -> Tensor:
        return self.votes.sum(2)

    def weighted_total(self, couplings: Tensor) -> Tensor:
        return (couplings.unsqueeze(2) @ self.votes).squeeze(2)

    def agreement(self, parents: Tensor) -> Tensor:
        return (self.votes @ parents.unsqueeze(3)).squeeze(3)


Votes = SharedVotes | UnsharedVotes | BuiltVotes
