"""The branching and merging CNN with homogeneous vector capsules (Byerly, Kalganova and Dear)."""

from typing import Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from sweeper.errors import UnbuildableError
from sweeper.spec.options import Options
from sweeper.vision.layers.convolution import Conv2d
from sweeper.vision.layers.losses import LossName, loss_of_logits
from sweeper.vision.layers.squash import full_precision, length
from sweeper.vision.models.model import Family, Model
from sweeper.vision.task import Batch, Task

_STAGES = 3
CapsuleForm = Literal["feature_map", "location"]


class HvcOptions(Options):
    depth: int = Field(9, ge=1, le=200, description="Number of unpadded convolutions.")
    width: int = Field(
        32, ge=1, description="Channels of the first convolution; each next adds half of this."
    )
    kernel_size: int = Field(3, ge=1, description="Side of the convolutions' kernels.")
    branches: int = Field(
        3, ge=1, le=_STAGES, description="Branches, leaving at the end and at each third before it."
    )
    capsule_form: CapsuleForm = Field(
        "feature_map", description="A capsule is one whole feature map, or one place's channels."
    )
    merge: Literal["fixed", "learned_random", "learned_ones"] = Field(
        "fixed", description="Branch weights stay at 1, or are learned from random values or 1."
    )
    weigh_after_norm: bool = Field(
        False,
        description="Weigh the branches after their batch norm. Before it, as published, the "
        "norm cancels all of a weight but its sign.",
    )
    loss: LossName = Field("cross_entropy", description="The classification loss.")

    def canonical(self) -> Self:
        return self.reset("weigh_after_norm") if self.merge == "fixed" else self


class HomogeneousCapsules(nn.Module):
    """Feature maps to a vector for each class, by element-wise weights and no routing."""

    def __init__(self, form: CapsuleForm, channels: int, size: int, classes: int) -> None:
        super().__init__()
        self.form = form
        children, dim = (channels, size**2) if form == "feature_map" else (size**2, channels)
        self.weight = nn.Parameter(torch.randn(dim, children, classes) * children**-0.5)
        self.norm = _without_scale(nn.BatchNorm1d(dim, eps=1e-3))

    def forward(self, maps: Tensor) -> Tensor:
        """[B, classes, dim]."""
        by_dim = (2, 0, 1) if self.form == "feature_map" else (1, 0, 2)
        sums = maps.flatten(2).permute(by_dim).contiguous() @ self.weight
        return F.relu(self.norm(full_precision(sums).transpose(0, 1))).mT


class Hvc(Model):
    """Convolutions in stages, each ending in a branch of capsules. Scores are logits."""

    branch_weights: Tensor

    def __init__(self, options: HvcOptions, task: Task) -> None:
        super().__init__()
        _check_fit(options, task)
        self.options = options
        self.stages, self.heads = nn.ModuleList(), nn.ModuleList()
        channels, size, start = task.channels, task.image_size, 0
        for end in _branch_points(options):
            stage = nn.Sequential()
            for layer in range(start, end):
                width = options.width + layer * options.width // 2
                stage.append(Conv2d(channels, width, options.kernel_size, bias=False))
                stage.append(_without_scale(nn.BatchNorm2d(width, eps=1e-3)))
                stage.append(nn.ReLU(inplace=True))
                channels, size = width, size - options.kernel_size + 1
            self.stages.append(stage)
            self.heads.append(
                HomogeneousCapsules(options.capsule_form, channels, size, task.classes)
            )
            start = end
        self.merge_norm = _without_scale(nn.BatchNorm1d(options.branches, eps=1e-3))
        weights = (torch.randn if options.merge == "learned_random" else torch.ones)(
            options.branches
        )
        if options.merge == "fixed":
            self.register_buffer("branch_weights", weights, persistent=False)
        else:
            self.branch_weights = nn.Parameter(weights)

    def forward(self, images: Tensor) -> Tensor:
        maps, logits = images, []
        for stage, head in zip(self.stages, self.heads, strict=True):
            maps = stage(maps)
            vectors = head(maps)
            logits.append(
                vectors.sum(-1) if self.options.capsule_form == "feature_map" else length(vectors)
            )
        branches, weights = torch.stack(logits, 1), self.branch_weights[:, None]
        if self.options.weigh_after_norm:
            return (self.merge_norm(branches) * weights).sum(1)
        return self.merge_norm(branches * weights).sum(1)

    def score_loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        return loss_of_logits(self.options.loss, scores, labels)

    def diagnostics(self, batch: Batch) -> dict[str, float]:
        weights = enumerate(self.branch_weights.tolist(), start=1)
        return {f"branch_weight_{number}": weight for number, weight in weights}

    def class_vectors(self, images: Tensor) -> Tensor:
        """Those of the deepest branch."""
        for stage in self.stages:
            images = stage(images)
        return self.heads[-1](images)


def _branch_points(options: HvcOptions) -> list[int]:
    """The number of convolutions before each branch, shallowest first."""
    ends = [-(-options.depth * stage // _STAGES) for stage in range(1, _STAGES + 1)]
    return sorted(set(ends))[-options.branches :]


def _check_fit(options: HvcOptions, task: Task) -> None:
    if options.branches > options.depth:
        raise UnbuildableError(f"{options.branches} branches need a depth of as many or more.")
    reach = options.depth * (options.kernel_size - 1) + 1
    if reach > task.image_size:
        raise UnbuildableError(
            f"{options.depth} unpadded convolutions of size {options.kernel_size} need images of "
            f"{reach} pixels, not {task.image_size}. Lower kernel_size or depth."
        )


def _without_scale(norm: nn.BatchNorm1d | nn.BatchNorm2d) -> nn.Module:
    """The batch norm with a learned shift, and its scale fixed at 1."""
    del norm.weight
    norm.register_buffer("weight", torch.ones(norm.num_features), persistent=False)
    return norm


FAMILY = Family(
    "hvc",
    HvcOptions,
    Hvc,
    presets={"hvc_no_routing": {"capsule_form": "location"}},
)
