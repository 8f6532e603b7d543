"""Routing between vector capsules (Sabour, Frosst and Hinton 2017)."""

from contextlib import AbstractContextManager
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sweeper.vision.layers.kernels import narrow
from sweeper.vision.layers.kernels.switch import keeps_plain_forms
from sweeper.vision.layers.squash import full_precision, squash
from sweeper.vision.layers.votes import BuiltVotes, SharedVotes, UnsharedVotes, Votes

RoutingName = Literal["dynamic", "uniform", "random"]


class RoutedCapsules(nn.Module):
    """Children [B, positions, types, d] to parents [B, J, D], both before their squash.

    A child's vote for parent j is `gain * child @ weight[j, n]`, where n is the child's type if
    the matrices are shared between positions, and its place among all children if they are not.
    `vote_std` is the standard deviation with which the entries of `gain * weight` start. Setting
    either of the two leaves the other at its default.
    """

    def __init__(
        self,
        positions: int,
        types: int,
        child_dim: int,
        parents: int,
        parent_dim: int,
        *,
        shared: bool = False,
        routing: RoutingName = "dynamic",
        iterations: int = 3,
        squashed: bool = True,
        none_slot: bool = False,
        gain: float | None = None,
        vote_std: float | None = None,
    ) -> None:
        super().__init__()
        self.routing, self.squashed, self.none_slot = routing, squashed, none_slot
        self.iterations = iterations if routing == "dynamic" else 1
        self.shared, self.child_count = shared, positions * types
        # One step on a shared matrix moves the votes of every position. The gain makes their
        # evenly coupled sum a mean, so that a learning rate suits every size of map.
        usual_gain = parents / positions if shared else 1.0
        self.gain = gain or usual_gain
        matrices = types if shared else types * positions
        self.weight = nn.Parameter(torch.empty(parents, matrices, child_dim, parent_dim))
        # Evenly coupled children of unit length start the parents at a length of about a half.
        spread = (1 if shared else 1 / parents) * (matrices * parent_dim) ** 0.5
        std = vote_std / self.gain if vote_std else 0.5 / spread * (usual_gain / self.gain)
        nn.init.normal_(self.weight, std=std)

    def forward(self, children: Tensor) -> Tensor:
        with _without_autocast(children):
            return self._route(self._votes_of(children), [])

    def couplings(self, children: Tensor) -> list[Tensor]:
        """[B, children, J] for each iteration."""
        with _without_autocast(children):
            votes = self._votes_of(children)
            history = [votes.children.new_full(votes.coupling_shape(), self._even_share)]
            self._route(votes, history)
        return [votes.by_child(couplings) for couplings in history]

    def textbook_flops(self, children: Tensor) -> int:
        return len(children) * self.flops_for_an_image()

    def flops_for_an_image(self) -> int:
        """Every vote, a weighted sum for each iteration, and an agreement between iterations."""
        parents, _, child_dim, parent_dim = self.weight.shape
        vote_entries = self.child_count * parents * parent_dim
        return 2 * vote_entries * (child_dim + 2 * self.iterations - 1)

    @property
    def _even_share(self) -> float:
        return 1 / (len(self.weight) + self.none_slot)

    def _form(self, device: torch.device) -> type[Votes]:
        if self.shared:
            return SharedVotes
        return BuiltVotes if keeps_plain_forms(device) else UnsharedVotes

    def _votes_of(self, children: Tensor) -> Votes:
        form = self._form(children.device)
        children = self._squash(full_precision(form.arrange(children)), dim=-2)
        return form(children, self.weight if self.gain == 1 else self.weight * self.gain)

    def _route(self, votes: Votes, history: list[Tensor]) -> Tensor:
        """A `history` that holds the first round's couplings is given the others'."""
        if self.routing == "random" and self.training:
            noise = votes.children.new_empty(votes.coupling_shape()).uniform_(0.8, 1.2)
            return votes.weighted_total(noise) * self._even_share
        totals = votes.total() * self._even_share
        # Agreement is linear in the parents, so the sum of past parents gives the logits at once.
        past_parents: Tensor | None = None
        for _ in range(self.iterations - 1):
            parents = self._squash(totals, dim=-1)
            past_parents = parents if past_parents is None else past_parents + parents
            if (
                not history
                and isinstance(votes, SharedVotes)
                and narrow.routes(votes.children, votes.weight)
            ):
                totals = votes.compiled_round(past_parents, self.none_slot)
            else:
                history.append(self._softmax(votes.agreement(past_parents)))
                totals = votes.weighted_total(history[-1])
        return totals

    def _softmax(self, logits: Tensor) -> Tensor:
        if self.none_slot:
            return F.pad(logits, (0, 0, 0, 1)).softmax(-2)[..., :-1, :]
        return logits.softmax(-2)

    def _squash(self, vectors: Tensor, dim: int) -> Tensor:
        return squash(vectors, dim) if self.squashed else vectors


def _without_autocast(like: Tensor) -> AbstractContextManager[None]:
    return torch.autocast("cpu" if like.is_meta else like.device.type, enabled=False)


def largest_coupling(couplings: Tensor) -> Tensor:
    """A child's largest coupling in [B, children, parents], on average: 1 / parents up to 1."""
    return couplings.amax(2).mean()
