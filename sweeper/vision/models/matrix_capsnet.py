"""Matrix capsules with EM routing (Hinton, Sabour and Frosst 2018)."""

from functools import partial
from typing import Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from sweeper.errors import UnbuildableError
from sweeper.spec.options import Options
from sweeper.vision.layers.convolution import Conv2d
from sweeper.vision.layers.em_routing import (
    POSE_DIM,
    Capsules,
    EMSettings,
    class_capsules,
    convolutional_capsules,
)
from sweeper.vision.layers.losses import LossName, batch_loss, logits_of_lengths, loss_of_lengths
from sweeper.vision.layers.squash import full_precision
from sweeper.vision.models.model import Family, Model
from sweeper.vision.task import Batch, Task

_FIRST_MARGIN, _LAST_MARGIN = 0.2, 0.9


class MatrixCapsNetOptions(Options):
    width: int = Field(32, ge=1, description="Channels of the first convolution.")
    kernel_size: int = Field(5, ge=1, description="Its kernel; its stride is 2.")
    primary_types: int = Field(8, ge=1, description="Primary capsules at each position.")
    capsule_layers: int = Field(
        3, ge=1, le=50, description="Routed layers: the convolutional ones and the class layer."
    )
    capsule_types: int = Field(
        8, ge=1, description="Capsules at each position of a convolutional capsule layer."
    )
    capsule_kernel_size: int = Field(
        3, ge=1, description="Window of those layers. The first has stride 2, the others 1."
    )
    routing_iterations: int = Field(3, ge=1, le=100, description="Rounds of EM routing.")
    coordinate_addition: bool = Field(
        True, description="Add each child's place in the image to its votes for the classes."
    )
    inverse_temperature: float = Field(
        0.01, gt=0, description="Round t sharpens activations by this times 1 − 0.95^t."
    )
    variance_floor: float = Field(0.1, ge=1e-6, description="Added to the votes' variances.")
    norm: Literal["none", "batch"] = Field(
        "none", description="Batch normalisation of the first convolution and the class logits."
    )
    transform_init: Literal["random", "identity"] = Field(
        "random", description="Start the 4×4 transforms near zero, or near the identity."
    )
    loss: Literal["spread", LossName] = Field(  # type: ignore[valid-type]
        "spread", description="The classification loss."
    )

    def canonical(self) -> Self:
        if self.capsule_layers == 1:
            return self.reset("capsule_types", "capsule_kernel_size")
        return self


class MatrixCapsNet(Model):
    """A convolution, primary capsules and EM-routed layers. A class's score is its activation."""

    def __init__(self, options: MatrixCapsNetOptions, task: Task) -> None:
        super().__init__()
        self.options = options
        settings = EMSettings(
            options.routing_iterations,
            options.inverse_temperature,
            options.variance_floor,
            near_identity=options.transform_init == "identity",
        )
        normalised = options.norm == "batch"
        self.stem = Conv2d(
            task.channels, options.width, options.kernel_size, stride=2, bias=not normalised
        )
        self.stem_norm = nn.BatchNorm2d(options.width) if normalised else nn.Identity()
        self.primary = Conv2d(options.width, options.primary_types * (POSE_DIM + 1), 1)
        pixels = (torch.arange(task.image_size) + 0.5) / task.image_size
        centres = _window_centres(pixels, options.kernel_size, stride=2)
        types, window = options.primary_types, options.capsule_kernel_size
        self.hidden = nn.Sequential()
        for number in range(options.capsule_layers - 1):
            grid, stride = len(centres), 1 if number else 2
            centres = _window_centres(centres, window, stride)
            self.hidden.append(
                convolutional_capsules(grid, types, options.capsule_types, window, stride, settings)
            )
            types = options.capsule_types
        coordinates = centres if options.coordinate_addition else None
        # Without it the classes' activations all start high, and alike for every image.
        norm = nn.BatchNorm1d(task.classes) if normalised else None
        self.classes = class_capsules(
            len(centres), types, task.classes, coordinates, settings, norm
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.classes(self._children_of_classes(images)).activations

    def loss(self, batch: Batch, progress: Tensor) -> Tensor:
        if self.options.loss != "spread":
            return super().loss(batch, progress)
        margin = _FIRST_MARGIN + (_LAST_MARGIN - _FIRST_MARGIN) * progress
        return batch_loss(batch, partial(spread_loss, margin=margin), self(batch.images))

    def score_loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        if self.options.loss == "spread":
            return spread_loss(scores, labels, _LAST_MARGIN)
        return loss_of_lengths(self.options.loss, scores, labels, squashed=True)

    def logits(self, scores: Tensor) -> Tensor:
        return logits_of_lengths(scores, squashed=True)

    def class_vectors(self, images: Tensor) -> Tensor:
        return self.classes(self._children_of_classes(images)).poses

    def couplings(self, images: Tensor) -> list[Tensor]:
        return [step[:, 0] for step in self.classes.assignments(self._children_of_classes(images))]

    def _children_of_classes(self, images: Tensor) -> Capsules:
        maps = full_precision(self.primary(F.relu(self.stem_norm(self.stem(images)))))
        capsules = maps.permute(0, 2, 3, 1).reshape(len(images), -1, POSE_DIM + 1)
        return self.hidden(Capsules(capsules[..., :-1], capsules[..., -1].sigmoid()))


def spread_loss(activations: Tensor, labels: Tensor, margin: Tensor | float) -> Tensor:
    """Each class in `labels` should lead each absent class by `margin`."""
    if labels.is_floating_point():
        # How often one class is present while another is absent.
        pairs = torch.minimum(labels[:, :, None], 1 - labels[:, None])
        pairs = pairs * (1 - torch.eye(labels.shape[1], device=labels.device))
        leads = activations[:, :, None] - activations[:, None]
        return (F.relu(margin - leads).square() * pairs).sum((1, 2)).mean()
    absent = torch.ones_like(activations).scatter_(1, labels, 0.0)
    leads = activations.gather(1, labels)[:, :, None] - activations[:, None]
    return (F.relu(margin - leads).square() * absent[:, None]).sum((1, 2)).mean()


def _window_centres(centres: Tensor, kernel_size: int, stride: int) -> Tensor:
    """Where a layer's receptive fields lie along one axis, given where its inputs' do."""
    if kernel_size > len(centres):
        raise UnbuildableError(
            f"a {kernel_size}×{kernel_size} kernel is larger than the {len(centres)}×"
            f"{len(centres)} map that reaches it. Lower kernel_size, capsule_kernel_size or "
            "capsule_layers."
        )
    return centres.unfold(0, kernel_size, stride).mean(1)


FAMILY = Family(
    "matrix_capsnet",
    MatrixCapsNetOptions,
    MatrixCapsNet,
    presets={
        "em_capsnet": {"primary_types": 32, "capsule_types": 32},
        "em_capsnet_small": {"width": 64, "capsule_types": 16},
    },
)
