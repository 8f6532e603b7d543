"""Matrix capsules with EM routing (Hinton, Sabour and Frosst, 2018).

Shapes: B images, P parent positions, J parent types, I children in one parent's window.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from sweeper.layers.vote_moments import VoteMoments

POSE_SIDE = 4
POSE_DIM = POSE_SIDE**2
TYPICAL_COUNT = 100
"""Assigned children are counted so that every layer's average parent has this many."""
WEIGHT_FLOOR = 1e-8
"""Added to every child's weight, so that a parent without children still has a mean."""
BETA_A_SCALE = 5000
"""As in the authors' code: the inverse temperature is tiny, and β_a could not learn otherwise."""
_LOWEST_EXPONENT = -40.0  # Denormal floats would slow the CPU many times over.
_GPU_CHUNK_VOTES = 2**26
_CPU_CHUNK_VOTES = 2**22


class Capsules(NamedTuple):
    poses: Tensor
    """[B, capsules, 16], ordered by row, column and type."""
    activations: Tensor
    """[B, capsules], in 0..1."""


@dataclass(frozen=True)
class EMSettings:
    iterations: int
    inverse_temperature: float
    variance_floor: float

    def sharpness(self, iteration: int) -> float:
        return self.inverse_temperature * (1 - 0.95 ** (iteration + 1))


class EMRouting(nn.Module):
    """Routes children to the parents whose `windows` [P, I] list them.

    `transforms` 4×4 matrices serve each parent type, repeating along the window. `offsets`
    [I, 16] are added to the votes.
    """

    windows: Tensor
    offsets: Tensor | None

    def __init__(
        self,
        windows: Tensor,
        children: int,
        transforms: int,
        parent_types: int,
        settings: EMSettings,
        offsets: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.settings = settings
        self.child_count = children
        self.count_scale = TYPICAL_COUNT * len(windows) * parent_types / children
        # Votes that start inside the variance floor keep the first E steps soft enough to learn.
        self.weight = nn.Parameter(
            0.2 * torch.randn(transforms, parent_types, POSE_SIDE, POSE_SIDE)
        )
        self.beta_u = nn.Parameter(torch.zeros(parent_types))
        self.beta_a = nn.Parameter(torch.zeros(parent_types))
        self.register_buffer("windows", windows, persistent=False)
        self.register_buffer("offsets", offsets, persistent=False)

    def forward(self, children: Capsules) -> Capsules:
        parents = [chunk for chunk, _ in self._route_in_chunks(children)]
        return Capsules(*(torch.cat(part) for part in zip(*parents, strict=True)))

    def assignments(self, children: Capsules) -> list[Tensor]:
        """The assignments [B, P, I, J] that each iteration starts from."""
        histories = [history for _, history in self._route_in_chunks(children)]
        return [torch.cat(step, 1).permute(1, 0, 3, 2) for step in zip(*histories, strict=True)]

    def textbook_flops(self, children: Capsules) -> int:
        """A 4×4 product for each vote, two sums over its entries in an M step, one in an E step."""
        votes = len(children.poses) * self.windows.numel() * len(self.beta_a)
        return 2 * votes * POSE_DIM * (POSE_SIDE + 3 * self.settings.iterations - 1)

    def _route_in_chunks(self, children: Capsules) -> Iterator[tuple[Capsules, list[Tensor]]]:
        poses, activations = (part.to(self.weight.dtype) for part in children)
        size = len(poses)
        # A few images at a time stay in a CPU's cache, and bound a GPU's memory in scoring.
        if poses.is_cpu or not torch.is_grad_enabled():
            votes = _CPU_CHUNK_VOTES if poses.is_cpu else _GPU_CHUNK_VOTES
            size = max(1, votes // (self.windows.numel() * len(self.beta_a) * POSE_DIM))
        matrices = self._flat_matrices()
        even = self._normalise(poses.new_zeros(len(self.windows), 1, 1, self.windows.shape[1]))
        even = even / len(self.beta_a)
        for chunk in zip(poses.split(size), activations.split(size), strict=True):
            with torch.autocast("cuda" if poses.is_cuda else "cpu", enabled=False):
                routed = self._route(*chunk, matrices, even)
            yield routed

    def _route(
        self, poses: Tensor, activations: Tensor, matrices: Tensor, even: Tensor
    ) -> tuple[Capsules, list[Tensor]]:
        iterations = self.settings.iterations
        votes = VoteMoments(self._votes(poses, matrices), products=2 * iterations - 1)
        child_activations = self._by_window(activations.T)
        shape = (len(self.windows), len(poses), len(self.beta_a), self.windows.shape[1])
        history = [even.expand(shape)]
        for iteration in range(iterations):
            weights = history[-1] * child_activations + WEIGHT_FLOOR
            count = weights.sum(-1, keepdim=True)
            mean, mean_square = (total / count for total in votes.weighted_sums(weights))
            variance = (mean_square - mean.square()).clamp(min=0) + self.settings.variance_floor
            log_spread = 0.5 * variance.log().sum(-1)
            cost = (POSE_DIM * self.beta_u + log_spread) * count.squeeze(-1) * self.count_scale
            logit = self.settings.sharpness(iteration) * (BETA_A_SCALE * self.beta_a - cost)
            if iteration < iterations - 1:
                linear = mean / variance
                prior = logsigmoid(logit) - log_spread - 0.5 * (linear * mean).sum(-1)
                fit = votes.quadratic(linear, -0.5 / variance)
                history.append(self._normalise(fit + prior.unsqueeze(-1)))
        parents = (part.transpose(0, 1).flatten(1, 2) for part in (mean, logit.sigmoid()))
        return Capsules(*parents), history

    def _flat_matrices(self) -> Tensor:
        """[I, 16, J × 16]: block-diagonal, so that each vote comes out as 16 adjacent numbers."""
        rows = torch.eye(POSE_SIDE, dtype=self.weight.dtype, device=self.weight.device)
        blocks = rows[:, None, None, :, None] * self.weight.transpose(1, 2)[:, None, :, :, None]
        matrices = blocks.reshape(len(blocks), POSE_DIM, -1)
        return matrices.repeat(self.windows.shape[1] // len(matrices), 1, 1)

    def _votes(self, poses: Tensor, matrices: Tensor) -> Tensor:
        """[P, B, J, I, 16]."""
        positions, window = self.windows.shape
        seen = _rows(poses.transpose(0, 1), self.windows.T.flatten())
        votes = seen.view(window, -1, POSE_DIM) @ matrices
        votes = votes.view(window, positions, len(poses), -1, POSE_DIM)
        if self.offsets is not None:
            votes = votes + self.offsets[:, None, None, None]
        return votes.movedim(0, 3)

    def _normalise(self, logits: Tensor) -> Tensor:
        """A softmax of [P, B, J, I] over every parent, at any position, that sees each child."""
        child = self.windows.flatten()
        blank = logits.new_zeros(self.child_count, logits.shape[1])
        peaks = logits.detach().amax(2).mT.flatten(0, 1)
        index = child[:, None].expand_as(peaks)
        peak = blank.scatter_reduce(0, index, peaks, "amax", include_self=False)
        shares = (logits - self._by_window(peak)).clamp(min=_LOWEST_EXPONENT).exp()
        total = _added_to_rows(blank, child, shares.sum(2).mT.flatten(0, 1))
        return shares * self._by_window(total).reciprocal()

    def _by_window(self, per_child: Tensor) -> Tensor:
        """[children, B] to [P, B, 1, I]."""
        seen = _rows(per_child, self.windows.flatten()).unflatten(0, self.windows.shape)
        return seen.mT.contiguous().unsqueeze(2)


def _rows(table: Tensor, index: Tensor) -> Tensor:
    """Each device has one form whose gradient adds repeated rows in a fixed order."""
    return table[index] if table.is_cuda else table.index_select(0, index)


def _added_to_rows(table: Tensor, index: Tensor, values: Tensor) -> Tensor:
    if table.is_cuda:
        return table.index_put((index,), values, accumulate=True)
    return table.index_add(0, index, values)


def convolutional_capsules(
    grid: int, types: int, parent_types: int, kernel_size: int, stride: int, settings: EMSettings
) -> EMRouting:
    """Parents on a grid, each with an unpadded square window on a `grid` × `grid` of children."""
    ids = torch.arange(grid * grid * types).view(grid, grid, types)
    patches = ids.unfold(0, kernel_size, stride).unfold(1, kernel_size, stride)
    windows = patches.movedim(2, -1).flatten(2).flatten(0, 1)
    return EMRouting(windows, ids.numel(), windows.shape[1], parent_types, settings)


def class_capsules(
    grid: int, types: int, classes: int, centres: Tensor | None, settings: EMSettings
) -> EMRouting:
    """Parents that see every child, through matrices shared over positions.

    Coordinate addition: given the `centres` [grid] of the children's receptive fields, a child's
    row and column join the top two entries of its votes' last column.
    """
    children = grid * grid * types
    offsets = None
    if centres is not None:
        offsets = torch.zeros(grid, grid, types, POSE_SIDE, POSE_SIDE)
        offsets[..., 0, -1] = centres[:, None, None]
        offsets[..., 1, -1] = centres[None, :, None]
        offsets = offsets.view(children, POSE_DIM)
    return EMRouting(torch.arange(children)[None], children, types, classes, settings, offsets)
