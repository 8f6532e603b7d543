"""A model of any family, with priors and the training set's `Normalize` in front of it.

Points are (row, column), in pixels. Nothing here is a matrix product, so autocast leaves all of it
in full precision.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sweeper.vision.layers.squash import full_precision
from sweeper.vision.models.model import Model, Standardise
from sweeper.vision.models.priors import Priors
from sweeper.vision.task import Batch, Task

_INNER = "model."


@dataclass(frozen=True)
class _PosedBatch(Batch):
    """Has a row for each pose of each image."""

    pool: Callable[[Tensor], Tensor] = field(kw_only=True)

    def pooled(self, scores: Tensor) -> Tensor:
        pooled = self.pool(scores)
        return _repeated(pooled, len(scores) // len(pooled))


class WithPriors(Model):
    """Its scores are of the same kind as those of `model`, such as logits or lengths."""

    def __init__(self, model: Model, priors: Priors, task: Task, has_softmax: bool) -> None:
        """`has_softmax` says that the model's logits are trained through a softmax."""
        super().__init__()
        self.model, self.priors, self.task = model, priors.canonical(), task
        self.needs_other_view = model.needs_other_view
        self.takes_channels_last = model.takes_channels_last
        self._has_softmax = has_softmax
        self.standardise = nn.Identity() if model.standardises_itself else Standardise(task)
        self._draws = any(True for _ in model.training_only_parameters())

    @property
    def module(self) -> Any:
        """The user's own, if `model` holds one."""
        return self.model.module

    def forward(self, images: Tensor) -> Tensor:
        poses = self._poses_in_training if self.training else self.priors.poses
        scores = self.model(self.normalised(images, poses))
        return scores if poses == 1 else self._pool(scores)

    def normalised(self, images: Tensor, poses: int = 1) -> Tensor:
        """What `model` is shown: [B * poses, C, size, size]. A single pose is not rotated."""
        return self.standardise(self._moved_with(images, images, poses))

    def loss(self, batch: Batch, progress: Tensor) -> Tensor:
        return self.model.loss(self._inner_batch(batch, self._poses_in_training), progress)

    def score_loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        return self.model.score_loss(scores, labels)

    def logits(self, scores: Tensor) -> Tensor:
        return self.model.logits(scores)

    def training_only_parameters(self) -> Iterable[nn.Parameter]:
        return self.model.training_only_parameters()

    def flops_for_an_image(self) -> int | None:
        flops = self.model.flops_for_an_image()
        return None if flops is None else self.priors.flops(flops, self.task)

    def diagnostics(self, batch: Batch) -> dict[str, float]:
        return self.model.diagnostics(self._inner_batch(batch, 1))

    def class_vectors(self, images: Tensor) -> Tensor | None:
        return self.model.class_vectors(self.normalised(images))

    def reconstruct(self, vectors: Tensor, labels: Tensor) -> Tensor | None:
        """The normalised object, at the normalised size."""
        return self.model.reconstruct(vectors, labels)

    def couplings(self, images: Tensor) -> list[Tensor]:
        return self.model.couplings(self.normalised(images))

    def load_state_dict(self, state_dict: Mapping[str, Any], *rest: Any, **keywords: Any) -> Any:
        """By the model's own method, which torch would pass over. Takes its bare keys too."""
        inner = OrderedDict((key.removeprefix(_INNER), value) for key, value in state_dict.items())
        return self.model.load_state_dict(inner, *rest, **keywords)

    @property
    def _poses_in_training(self) -> int:
        return self.priors.poses if self.priors.pool_in_training else 1

    def _pool(self, scores: Tensor) -> Tensor:
        if self._has_softmax and self.model.logits(scores) is scores:
            # A softmax leaves each pose's logits free to rise or fall together.
            scores = full_precision(scores).log_softmax(1)
        poses = scores.unflatten(0, (-1, self.priors.poses))
        return poses.amax(1) if self.priors.pooling == "max" else poses.mean(1)

    def _moved_with(self, images: Tensor, layers: Tensor, poses: int) -> Tensor:
        """`layers`, which may have any number of channels, in the frames of `images`."""
        if poses == 1 and self.priors.normalise == "none":
            return layers
        size = self.priors.size or images.shape[-1]
        return resample(layers, frames_of(images, self.priors, poses), size)

    def _inner_batch(self, batch: Batch, poses: int) -> Batch:
        images, objects = self.normalised(batch.images, poses), batch.parts.shape[1]
        if self._draws:
            parts = self._moved_with(batch.images, batch.parts.flatten(1, 2), poses)
            parts = parts.unflatten(1, (objects, -1))
        else:
            parts = images[:, None].expand(-1, objects, -1, -1, -1)
        view, change, soft = batch.other_view, batch.view_change, batch.soft_labels
        fields = (
            *(images, _repeated(batch.labels, poses), parts),
            None if view is None else self.normalised(view, poses),
            None if change is None else _repeated(change, poses),
            None if soft is None else _repeated(soft, poses),
            None if batch.weights is None else _repeated(batch.weights[:, None], poses)[:, 0],
        )
        return Batch(*fields) if poses == 1 else _PosedBatch(*fields, pool=self._pool)


def without_priors(model: Model) -> Model:
    return model.model if isinstance(model, WithPriors) else model


def _repeated(rows: Tensor, times: int) -> Tensor:
    """As `repeat_interleave`, whose gradient a GPU may sum in any order."""
    return rows[:, None].expand(-1, times, -1).flatten(0, 1)


# The standard deviations that ink is brought to, as shares of the side: about an MNIST digit's.
_HEIGHT, _WIDTH = 5.8 / 28, 3.8 / 28
_LEAST_INK = 1e-3
"""Less than one grey level. It keeps a blank image's moments and their gradients finite."""
_PIXEL_VARIANCE = 1 / 12
"""Of ink that is spread evenly over one pixel, so that even a line has a thickness."""


@dataclass(frozen=True)
class Frames:
    """A pose's point (y, x), from its middle, lies at `anchor + offset + y * down + x * across`.

    Each is a pair of tensors that broadcast to [B, poses]. Only `anchor`, which is whole, changes
    when an object is moved by whole pixels. So no rounding depends on where the object is.
    """

    anchor: tuple[Tensor, Tensor]
    offset: tuple[Tensor, Tensor]
    down: tuple[Tensor, Tensor]
    across: tuple[Tensor, Tensor]


class _Axis(NamedTuple):
    """The ink along the rows or along the columns. Each is [B, 1], but for `distances`."""

    anchor: Tensor
    offset: Tensor
    """From the anchor to the centre of mass."""
    variance: Tensor
    distances: Tensor
    """[B, side]: of each row or column from the anchor."""


def frames_of(images: Tensor, priors: Priors, poses: int) -> Frames:
    """Each pose is the image rotated, and then normalised by the moments that it has then."""
    side, reach = images.shape[-1], math.radians(priors.degrees) if poses > 1 else 0.0
    angles = torch.linspace(-reach, reach, poses, device=images.device, dtype=torch.float64)[None]
    cos, sin = angles.cos(), angles.sin()
    if priors.normalise == "none":
        zero = cos.new_zeros(1, 1)
        middle = zero + (side - 1) / 2
        return Frames((zero, zero), (middle, middle), (cos, sin), (-sin, cos))

    # Not `clamp`, which would hide the blank pixels' gradient from an attack. Sums of 8-bit pixels
    # are exact in float64, in whichever order they are added.
    ink = (images * (images >= 0)).sum(1, dtype=torch.float64)
    in_rows = ink.sum(2)
    mass = in_rows.sum(1, keepdim=True).clamp_min(_LEAST_INK)
    rows, columns = _along(in_rows, mass), _along(ink.sum(1), mass)
    anchor, offset = (rows.anchor, columns.anchor), (rows.offset, columns.offset)
    if priors.normalise == "position":
        return Frames(anchor, offset, (cos, sin), (-sin, cos))

    products = (ink * columns.distances[:, None]).sum(2) * rows.distances
    covariance = products.sum(1, keepdim=True) / mass - rows.offset * columns.offset
    # The second moments along the rotated axes.
    tall = cos**2 * rows.variance + sin**2 * columns.variance + 2 * cos * sin * covariance
    leaning = cos * sin * (columns.variance - rows.variance) + (cos**2 - sin**2) * covariance
    slant = leaning / tall
    wide = rows.variance + columns.variance - tall - slant * leaning
    size = priors.size or side
    height = tall.sqrt() / (_HEIGHT * size)
    width = height * (wide.sqrt() / (_WIDTH * size) / height) ** priors.width_exponent
    down = height * (cos - slant * sin), height * (sin + slant * cos)
    return Frames(anchor, offset, down, (-width * sin, width * cos))


def _along(ink: Tensor, mass: Tensor) -> _Axis:
    side = ink.shape[1]
    places = torch.arange(side, device=ink.device, dtype=ink.dtype)
    from_middle = (ink * (places - side // 2)).sum(1, keepdim=True) / mass
    anchor = from_middle.detach().floor() + side // 2
    distances = places - anchor
    weighted = ink * distances
    offset = weighted.sum(1, keepdim=True) / mass
    variance = (weighted * distances).sum(1, keepdim=True) / mass - offset**2
    return _Axis(anchor, offset, variance + _PIXEL_VARIANCE, distances)


_MARGIN = 2
"""Blank pixels around the image, in which a point outside it finds all its four neighbours."""


def resample(images: Tensor, frames: Frames, size: int) -> Tensor:
    """[B, C, H, W] to [B * poses, C, size, size], with each image's poses together.

    It is bilinear, and written out: torch's `grid_sample` rounds a point according to where it
    lies, adds up its gradient in no fixed order on a GPU, and has no second derivative.
    """
    count, channels, side = *images.shape[:2], images.shape[-1]
    images = images.to(torch.promote_types(images.dtype, torch.float32))
    steps = torch.arange(size, device=images.device, dtype=images.dtype) - (size - 1) / 2

    def along(axis: int) -> tuple[Tensor, Tensor]:
        """The pixel before each point, and how far past it the point lies."""
        anchor, offset, down, across = (
            pair[axis].to(images.dtype)[..., None, None]
            for pair in (frames.anchor, frames.offset, frames.down, frames.across)
        )
        points = (offset + down * steps[:, None] + across * steps).flatten(1)[:, None]
        before = points.detach().floor()
        pixel = (before + (anchor[..., 0] + _MARGIN)).long().clamp_(0, side + _MARGIN)
        return pixel, points - before

    (row, lower), (column, further) = along(0), along(1)
    stride = side + 2 * _MARGIN
    pixels = F.pad(images, (_MARGIN,) * 4).flatten(2)
    corner = column.add(row, alpha=stride).expand(count, channels, -1)
    read = _read_by_index if pixels.is_cuda and pixels.requires_grad else _read
    above, below = (
        read(pixels[..., start:], corner).lerp(read(pixels[..., start + 1 :], corner), further)
        for start in (0, stride)
    )
    poses = above.lerp(below, lower).unflatten(2, (-1, size, size))
    return poses.transpose(1, 2).flatten(0, 1)


def _read(pixels: Tensor, places: Tensor) -> Tensor:
    return pixels.gather(2, places)


def _read_by_index(pixels: Tensor, places: Tensor) -> Tensor:
    """The same, more slowly. On a GPU, only this form's gradient is summed in a fixed order."""
    images, channels = (torch.arange(count, device=pixels.device) for count in pixels.shape[:2])
    return pixels[images[:, None, None], channels[:, None], places]
