"""Matrix capsules with EM routing (Hinton, Sabour and Frosst, 2018).

Shapes: B images, P parent positions, J parent types, I children in one parent's window.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sweeper.vision.layers.em_rounds import Plan, Rivals, Rounds, plain_rounds, run_rounds, tabulate
from sweeper.vision.layers.kernels.switch import keeps_plain_forms

POSE_SIDE = 4
POSE_DIM = POSE_SIDE**2
TYPICAL_COUNT = 100
"""Assigned children are counted so that every layer's average parent has this many."""
BETA_A_SCALE = 5000
"""As in the authors' code: the inverse temperature is tiny, and β_a could not learn otherwise."""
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
    near_identity: bool = False
    """Whether the transforms start near the identity, or near zero."""

    def sharpness(self, iteration: int) -> float:
        return self.inverse_temperature * (1 - 0.95 ** (iteration + 1))


class EMRouting(nn.Module):
    """Routes children to the parents whose `windows` [P, I] list them.

    `transforms` 4×4 matrices serve each parent type, repeating along the window. `offsets`
    [I, 16] are added to the votes. No child is in more than `overlap` windows. The parents'
    logits [B, parents] pass through `norm` once the routing is over.
    """

    windows: Tensor
    offsets: Tensor | None
    places: Tensor
    is_place: Tensor
    parents_of_child: Tensor

    def __init__(
        self,
        windows: Tensor,
        children: int,
        transforms: int,
        parent_types: int,
        settings: EMSettings,
        offsets: Tensor | None = None,
        overlap: int = 1,
        norm: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.settings = settings
        self.child_count = children
        self.count_scale = TYPICAL_COUNT * len(windows) * parent_types / children
        noise = torch.randn(transforms, parent_types, POSE_SIDE, POSE_SIDE)
        # Votes that start inside the variance floor keep the first E steps soft enough to learn.
        # But random votes cancel in their mean, so without the identity poses fade with depth.
        self.weight = nn.Parameter(
            torch.eye(POSE_SIDE) + 0.1 * noise if settings.near_identity else 0.2 * noise
        )
        self.norm = norm or nn.Identity()
        self.beta_u = nn.Parameter(torch.zeros(parent_types))
        self.beta_a = nn.Parameter(torch.zeros(parent_types))
        self.register_buffer("windows", windows, persistent=False)
        self.register_buffer("offsets", offsets, persistent=False)
        rivals = Rivals.of(windows, children, overlap)
        self.register_buffer("places", rivals.places, persistent=False)
        self.register_buffer("is_place", rivals.is_place, persistent=False)
        parents = parent_types * rivals.is_place.sum(0).view(len(windows), 1, -1)
        self.register_buffer("parents_of_child", parents, persistent=False)

    def forward(self, children: Capsules) -> Capsules:
        rounds = plain_rounds if keeps_plain_forms(children.poses.device) else Rounds.apply
        with _without_autocast(children):
            chunks = [rounds(*inputs) for inputs in self._chunks(children)]
        means, logits = chunks[0] if len(chunks) == 1 else map(torch.cat, zip(*chunks, strict=True))
        return Capsules(means.flatten(1, 2), self.norm(logits.flatten(1)).sigmoid())

    @torch.no_grad()
    def assignments(self, children: Capsules) -> list[Tensor]:
        """The assignments [B, P, I, J] that each iteration starts from."""
        with _without_autocast(children):
            histories = [
                [each.assignments.mT for each in run_rounds(tabulate(inputs[0]), *inputs[1:])]
                for inputs in self._chunks(children)
            ]
        return [torch.cat(step) for step in zip(*histories, strict=True)]

    def textbook_flops(self, children: Capsules) -> int:
        """A 4×4 product for each vote, two sums over its entries in an M step, one in an E step."""
        votes = len(children.poses) * self.windows.numel() * len(self.beta_a)
        return 2 * votes * POSE_DIM * (POSE_SIDE + 3 * self.settings.iterations - 1)

    def _chunks(self, children: Capsules) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor, Plan]]:
        """The arguments of `Rounds`, for some of the images at a time."""
        poses, activations = (part.to(self.weight.dtype) for part in children)
        size = len(poses)
        # A few images at a time stay in a CPU's cache, and bound a GPU's memory in scoring.
        if poses.is_cpu or not torch.is_grad_enabled():
            votes = _CPU_CHUNK_VOTES if poses.is_cpu else _GPU_CHUNK_VOTES
            size = max(1, votes // (self.windows.numel() * len(self.beta_a) * POSE_DIM))
        matrices = self._flat_matrices()
        unit_cost, bonus = POSE_DIM * self.beta_u[:, None], BETA_A_SCALE * self.beta_a[:, None]
        plan = Plan(
            [self.settings.sharpness(iteration) for iteration in range(self.settings.iterations)],
            self.settings.variance_floor,
            self.count_scale,
            self.parents_of_child.to(poses.dtype).reciprocal(),
            Rivals(self.places, self.is_place),
        )
        chunks = zip(poses.split(size), activations.split(size), strict=True)
        for some_poses, some in chunks if size < len(poses) else [(poses, activations)]:
            seen = self._by_window(some).unsqueeze(2)
            yield self._votes(some_poses, matrices), seen, unit_cost, bonus, plan

    def _flat_matrices(self) -> Tensor:
        """[I, 16, J × 16]: block-diagonal, so that each vote comes out as 16 adjacent numbers."""
        rows = torch.eye(POSE_SIDE, dtype=self.weight.dtype, device=self.weight.device)
        blocks = rows[:, None, None, :, None] * self.weight.transpose(1, 2)[:, None, :, :, None]
        matrices = blocks.reshape(len(blocks), POSE_DIM, -1)
        repeats = self.windows.shape[1] // len(matrices)
        return matrices.expand(repeats, -1, -1, -1).flatten(0, 1)

    def _votes(self, poses: Tensor, matrices: Tensor) -> Tensor:
        """[B, P, J, I, 16]."""
        positions, window = self.windows.shape
        votes = self._by_window(poses).flatten(0, 1).transpose(0, 1).bmm(matrices)
        votes = votes.view(window, len(poses), positions, -1, POSE_DIM)
        if self.offsets is not None:
            votes = votes + self.offsets[:, None, None, None]
        return votes.movedim(0, 3)

    def _by_window(self, per_child: Tensor) -> Tensor:
        """[B, children, ...] to [B, P, I, ...]."""
        index = self.windows.flatten()
        # Each device has one form whose gradient adds repeated children in a fixed order.
        seen = per_child[:, index] if per_child.is_cuda else per_child.index_select(1, index)
        return seen.unflatten(1, self.windows.shape)


def _without_autocast(children: Capsules) -> torch.autocast:
    return torch.autocast("cuda" if children.poses.is_cuda else "cpu", enabled=False)


def convolutional_capsules(
    grid: int, types: int, parent_types: int, kernel_size: int, stride: int, settings: EMSettings
) -> EMRouting:
    """Parents on a grid, each with an unpadded square window on a `grid` × `grid` of children."""
    ids = torch.arange(grid * grid * types).view(grid, grid, types)
    patches = ids.unfold(0, kernel_size, stride).unfold(1, kernel_size, stride)
    windows = patches.movedim(2, -1).flatten(2).flatten(0, 1)
    overlap = min(math.ceil(kernel_size / stride), len(patches)) ** 2
    return EMRouting(windows, ids.numel(), windows.shape[1], parent_types, settings, None, overlap)


def class_capsules(
    grid: int,
    types: int,
    classes: int,
    centres: Tensor | None,
    settings: EMSettings,
    norm: nn.Module | None = None,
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
    everyone = torch.arange(children)[None]
    return EMRouting(everyone, children, types, classes, settings, offsets, norm=norm)
