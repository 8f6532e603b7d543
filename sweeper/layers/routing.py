"""Routing between vector capsules, without ever building the votes.

Shapes: B images; G groups of children, each with its own matrices; P children in a group; d and D
the dimensions of a child and a parent; J parents.
"""

from collections.abc import Iterator
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sweeper.layers.squash import full_precision, squash

RoutingName = Literal["dynamic", "uniform", "random"]


class RoutedCapsules(nn.Module):
    """Children [B, G, P, d] to parents [B, J, D]. A child's vote is `gain * weight[g, j] @ u`."""

    def __init__(
        self,
        groups: int,
        group_size: int,
        child_dim: int,
        parents: int,
        parent_dim: int,
        *,
        routing: RoutingName = "dynamic",
        iterations: int = 3,
        squashed: bool = True,
        none_slot: bool = False,
    ) -> None:
        super().__init__()
        self.routing, self.squashed, self.none_slot = routing, squashed, none_slot
        self.iterations = iterations if routing == "dynamic" else 1
        self.gain = 1.0 if group_size == 1 else parents / group_size
        spread = self.gain * group_size / parents * (groups * parent_dim) ** 0.5
        self.weight = nn.Parameter(torch.empty(groups, parents, parent_dim, child_dim))
        nn.init.normal_(self.weight, std=0.5 / spread)

    def forward(self, children: Tensor) -> Tensor:
        with torch.autocast("cuda" if children.is_cuda else "cpu", enabled=False):
            *_, (_, parents) = self._iterate(full_precision(children))
        return parents

    def couplings(self, children: Tensor) -> list[Tensor]:
        """[B, G·P, J] for each iteration."""
        with torch.autocast("cuda" if children.is_cuda else "cpu", enabled=False):
            return [shares.flatten(1, 2) for shares, _ in self._iterate(full_precision(children))]

    def textbook_flops(self, children: Tensor) -> int:
        """Every vote, a weighted sum for each iteration, and an agreement between iterations."""
        _, parents, parent_dim, child_dim = self.weight.shape
        vote_entries = children.shape[:3].numel() * parents * parent_dim
        return 2 * vote_entries * (child_dim + 2 * self.iterations - 1)

    def _iterate(self, children: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        weight = self.weight * self.gain
        count = weight.shape[1]
        logits = children.new_zeros(*children.shape[:3], count)
        for remaining in reversed(range(self.iterations)):
            shares = F.pad(logits, (0, int(self.none_slot))).softmax(-1)[..., :count]
            if self.routing == "random" and self.training:
                shares = shares * torch.empty_like(shares).uniform_(0.8, 1.2)
            pooled = torch.einsum("bgpj,bgpd->bgjd", shares, children)
            parents = torch.einsum("bgjd,gjed->bje", pooled, weight)
            parents = squash(parents) if self.squashed else parents
            yield shares, parents
            if remaining:
                wanted = torch.einsum("bje,gjed->bgjd", parents, weight)
                logits = logits + torch.einsum("bgjd,bgpd->bgpj", wanted, children)
