"""Transforming auto-encoders (Hinton, Krizhevsky and Wang 2011), with a linear read-out.

Each capsule recognises a pose and a presence, and draws its part of the image from that pose after
a known transform. Nothing tells it what a pose is: the right one makes the drawing easy.

Points in an image are (x, y, 1), in pixels from its centre, with y downwards. Products of 3×3
matrices are written element-wise, which autocast leaves in float32.
"""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Literal, NamedTuple, Self

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from sweeper.errors import UnbuildableError
from sweeper.spec.options import Options
from sweeper.vision.layers.losses import LossName, batch_loss, loss_of_logits
from sweeper.vision.layers.squash import full_precision
from sweeper.vision.models.model import Family, Model, Standardise
from sweeper.vision.task import Batch, Task


class Pairs(NamedTuple):
    targets: Tensor
    """[B, C, H, W]."""
    move: Callable[[Tensor], Tensor]
    """From the images' poses [B, capsules, D] to those that the targets should have."""
    move_back: Callable[[Tensor], Tensor]
    """The inverse of `move`."""


def shifted_pairs(images: Tensor, max_shift: int, generator: torch.Generator | None) -> Pairs:
    """Shifts by whole pixels. A pose is a point (x, y)."""
    shifts = torch.randint(
        -max_shift, max_shift + 1, (len(images), 2), generator=generator, device=images.device
    )
    transforms = torch.eye(3, device=images.device).repeat(len(images), 1, 1)
    transforms[:, :2, 2] = shifts
    moves = shifts[:, None]
    return Pairs(_warp(images, transforms), lambda at: at + moves, lambda at: at - moves)


def affine_pairs(
    images: Tensor,
    max_shift: int,
    max_rotation: float,
    max_distortion: float,
    generator: torch.Generator | None,
) -> Pairs:
    """Rotation, shear, scale and shift, in that order, as one matrix T. A pose A becomes TA.

    A pose of six numbers is the top two rows of an A whose last is (0, 0, 1).
    """
    draws = 2 * torch.rand(len(images), 6, generator=generator, device=images.device) - 1
    distortion = torch.eye(3, device=images.device).repeat(len(images), 1, 1)
    distortion[:, 0, 1] = max_distortion * draws[:, 0]
    distortion[:, :2] *= 1 + max_distortion * draws[:, 1:3, None]
    distortion[:, :2, 2] = max_shift * draws[:, 3:5]
    transforms = _times(distortion, _rotation(math.radians(max_rotation) * draws[:, 5], 0, 1))

    def move(matrices: Tensor, poses: Tensor) -> Tensor:
        entries = poses.shape[2]
        whole = poses if entries == 9 else F.pad(F.pad(poses, (0, 2)), (0, 1), value=1.0)
        return _times(matrices[:, None], whole.unflatten(2, (3, 3))).flatten(2)[..., :entries]

    return Pairs(
        _warp(images, transforms),
        partial(move, transforms),
        lambda poses: move(torch.linalg.inv_ex(transforms).inverse, poses),
    )


def viewpoint_pairs(batch: Batch) -> Pairs:
    """The batch's second views. A pose is the orientation tilt(elevation) · turn(azimuth).

    So a change of elevation multiplies it on the left and one of azimuth on the right, exactly,
    whatever the first viewpoint was.
    """
    assert batch.other_view is not None and batch.view_change is not None
    turn = _rotation(batch.view_change[:, 0], 2, 0)[:, None]
    tilt = _rotation(batch.view_change[:, 1], 1, 2)[:, None]

    def move(left: Tensor, right: Tensor, poses: Tensor) -> Tensor:
        return _times(_times(left, poses.unflatten(2, (3, 3))), right).flatten(2)

    return Pairs(batch.other_view, partial(move, tilt, turn), partial(move, tilt.mT, turn.mT))


def _rotation(angles: Tensor, axis: int, towards: int) -> Tensor:
    matrices = torch.eye(3, device=angles.device).repeat(len(angles), 1, 1)
    matrices[:, axis, axis] = matrices[:, towards, towards] = angles.cos()
    matrices[:, towards, axis] = angles.sin()
    matrices[:, axis, towards] = -angles.sin()
    return matrices


def _times(left: Tensor, right: Tensor) -> Tensor:
    return (left[..., None] * right[..., None, :, :]).sum(-2)


def _warp(images: Tensor, transforms: Tensor) -> Tensor:
    """Images whose points have moved by `transforms` [B, 3, 3]; bilinear, and zero outside."""
    size = images.shape[-1]
    inverse = torch.linalg.inv_ex(transforms).inverse[:, None, None, :2]
    axis = torch.arange(size, device=images.device) - (size - 1) / 2
    x, y = axis[None, :, None], axis[:, None, None]
    sources = inverse[..., 0] * x + inverse[..., 1] * y + inverse[..., 2]
    return F.grid_sample(images, sources * (2 / size), align_corners=False)


class TransformingAutoencoderOptions(Options):
    transform: Literal["shift", "affine", "viewpoint"] = Field(
        "shift", description="What relates an image to its target: a 2-D change, or a 3-D one."
    )
    capsules: int = Field(30, ge=1, description="Number of capsules.")
    recognition_units: int = Field(10, ge=1, description="Hidden units that find a capsule's pose.")
    generation_units: int = Field(20, ge=1, description="Hidden units that draw from it.")
    activation: Literal["sigmoid", "relu"] = Field("sigmoid", description="Of both kinds of unit.")
    max_shift: int = Field(2, ge=1, description="Largest shift along an axis, in pixels.")
    max_rotation: float = Field(20.0, ge=0, le=180, description="Largest rotation, in degrees.")
    max_distortion: float = Field(
        0.2, ge=0, lt=1, description="Largest shear, and largest change of scale along an axis."
    )
    free_last_row: bool = Field(
        False,
        description="Learn all nine entries of an affine pose. No transform moves the last row, "
        "so a capsule can store the image there and ignore its pose.",
    )
    both_ways: bool = Field(
        False,
        description="Also draw each image from its transformed copy. Otherwise the recognition "
        "units are never trained on transformed images.",
    )
    supervised: bool = Field(
        False, description="Let the read-out's loss train the recognition units too."
    )
    loss: LossName = Field("cross_entropy", description="The read-out's loss.")

    def canonical(self) -> Self:
        options = self.reset("max_shift") if self.transform == "viewpoint" else self
        if self.transform == "affine":
            return options
        return options.reset("max_rotation", "max_distortion", "free_last_row")


class Parts(NamedTuple):
    poses: Tensor
    """[B, capsules, D]: a point under shifts, and otherwise the learned rows of a 3×3 matrix."""
    presence: Tensor
    """[B, capsules, 1]."""


class CapsuleLinear(nn.Module):
    """A separate dense layer for each capsule: [B, capsules, inputs] to [B, capsules, outputs]."""

    def __init__(self, capsules: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(capsules, inputs, outputs) / math.sqrt(inputs))
        self.bias = nn.Parameter(torch.zeros(capsules, outputs))

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.einsum("bci,cio->bco", inputs, self.weight) + self.bias


class Generator(nn.Module):
    """Parts to flat images: the sum of each capsule's drawing, times its presence."""

    def __init__(self, options: TransformingAutoencoderOptions, pose_dim: int, pixels: int) -> None:
        super().__init__()
        self.units = CapsuleLinear(options.capsules, pose_dim, options.generation_units)
        self.activation = getattr(F, options.activation)
        # Gating the units, and a constant 1 for the bias, gates the drawings without making them.
        self.canvas = nn.Linear(options.capsules * (options.generation_units + 1), pixels, False)

    def forward(self, parts: Parts) -> Tensor:
        units = F.pad(self.activation(self.units(parts.poses)), (0, 1), value=1.0)
        return full_precision(self.canvas((units * parts.presence).flatten(1)))


class TransformingAutoencoder(Model):
    """Scores are the read-out's logits."""

    standardises_itself = True  # It moves and draws pixels.
    rest_pose: Tensor
    pose_units: Tensor

    def __init__(self, options: TransformingAutoencoderOptions, task: Task) -> None:
        super().__init__()
        self.options, self.standardise = options, Standardise(task)
        self.needs_other_view = options.transform == "viewpoint"
        if self.needs_other_view and not task.has_viewpoints:
            raise UnbuildableError(
                "transform: viewpoint needs a training set with known viewpoints, like smallnorb."
            )
        pixels = task.channels * task.image_size**2
        rest_pose, pose_units = _pose_frame(options)
        self.register_buffer("rest_pose", rest_pose, persistent=False)
        self.register_buffer("pose_units", pose_units, persistent=False)
        pose_dim = len(rest_pose)
        self.recognition = nn.Linear(pixels, options.capsules * options.recognition_units)
        self.activation = getattr(F, options.activation)
        self.outputs = CapsuleLinear(options.capsules, options.recognition_units, pose_dim + 1)
        self.generator = Generator(options, pose_dim, pixels)
        features = options.capsules * (pose_dim + 1)
        self.readout = nn.Linear(features, task.classes)

    def forward(self, images: Tensor) -> Tensor:
        return self._scores(self.recognise(images))

    def loss(self, batch: Batch, progress: Tensor) -> Tensor:
        parts, pairs = self.recognise(batch.images), self._pairs(batch)
        errors = self._squared_errors(parts, pairs)
        if self.options.both_ways:
            back = Pairs(batch.images, pairs.move_back, pairs.move)
            errors = (errors + self._squared_errors(self.recognise(pairs.targets), back)) / 2
        if not self.options.supervised:
            parts = Parts(parts.poses.detach(), parts.presence.detach())
        return errors.sum(1).mean() + batch_loss(batch, self.score_loss, self._scores(parts))

    def score_loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        return loss_of_logits(self.options.loss, scores, labels)

    def training_only_parameters(self) -> Iterable[nn.Parameter]:
        return self.generator.parameters()

    @torch.no_grad()
    def diagnostics(self, batch: Batch) -> dict[str, float]:
        """The error of a pixel, and the poses' true movement against the one they should make."""
        # The same transforms at every evaluation, and none of the training's random numbers.
        pairs = self._pairs(batch, torch.Generator(batch.images.device).manual_seed(0))
        before, after = self.recognise(batch.images), self.recognise(pairs.targets)
        weight = (before.presence * after.presence).sqrt()
        wanted = (weight * (pairs.move(before.poses) - before.poses)).flatten()
        found = (weight * (after.poses - before.poses)).flatten()
        return {
            "reconstruction_error": self._squared_errors(before, pairs).mean().item(),
            "pose_error": ((found - wanted).norm() / wanted.norm().clamp(min=1e-12)).item(),
            "pose_correlation": F.cosine_similarity(found, wanted, dim=0).item(),
        }

    def part_positions(self, images: Tensor) -> tuple[Tensor, Tensor] | None:
        if self.options.transform == "shift":
            return self.recognise(images)
        # A shift moves the last column of a free matrix by a multiple that is itself learned.
        if self.options.transform == "viewpoint" or self.options.free_last_row:
            return None
        poses, presence = self.recognise(images)
        return poses[..., 2::3], presence

    def recognise(self, images: Tensor) -> Parts:
        units = self.activation(self.recognition(self.standardise(images).flatten(1)))
        outputs = full_precision(self.outputs(units.unflatten(1, (self.options.capsules, -1))))
        return Parts(
            self.rest_pose + self.pose_units * outputs[..., :-1], outputs[..., -1:].sigmoid()
        )

    def _scores(self, parts: Parts) -> Tensor:
        return self.readout(torch.cat([parts.poses * parts.presence, parts.presence], 2).flatten(1))

    def _squared_errors(self, parts: Parts, pairs: Pairs) -> Tensor:
        drawn = self.generator(Parts(pairs.move(parts.poses), parts.presence))
        return (drawn - pairs.targets.flatten(1)).square()

    def _pairs(self, batch: Batch, generator: torch.Generator | None = None) -> Pairs:
        options = self.options
        if options.transform == "viewpoint":
            return viewpoint_pairs(batch)
        if options.transform == "shift":
            return shifted_pairs(batch.images, options.max_shift, generator)
        limits = (options.max_shift, options.max_rotation, options.max_distortion)
        return affine_pairs(batch.images, *limits, generator)


def _pose_frame(options: TransformingAutoencoderOptions) -> tuple[Tensor, Tensor]:
    """The pose that an output of zero stands for, and how far an output of one moves each entry.

    A zero matrix would hide the transform that multiplies it. And a pose can follow a transform
    only if it ranges as widely: positions over several pixels, the other entries by a fraction.
    """
    position, linear = 4.0, 0.3
    if options.transform == "shift":
        return torch.zeros(2), torch.full((2,), position)
    if options.transform == "viewpoint":
        return torch.eye(3).flatten(), torch.ones(9)
    entries = 9 if options.free_last_row else 6
    units = torch.tensor([linear, linear, position] * 2 + [linear] * 3)
    return torch.eye(3).flatten()[:entries], units[:entries]


FAMILY = Family(
    "transforming_autoencoder",
    TransformingAutoencoderOptions,
    TransformingAutoencoder,
    presets={
        "affine_autoencoder": {
            "transform": "affine",
            "capsules": 25,
            "recognition_units": 40,
            "generation_units": 40,
        },
        "viewpoint_autoencoder": {
            "transform": "viewpoint",
            "recognition_units": 32,
            "generation_units": 128,
            "activation": "relu",
        },
    },
)
