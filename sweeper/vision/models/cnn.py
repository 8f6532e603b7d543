"""Plain convolutional networks: the papers' baselines, and Gu, Tresp and Hu's enhanced ones."""

from typing import Literal, Self

import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from sweeper.errors import UnbuildableError
from sweeper.vision.layers.kernels.matmul import Linear
from sweeper.vision.layers.losses import LossName, loss_of_logits
from sweeper.vision.models.model import Family
from sweeper.vision.models.stem import Sizes, Stem, StemOptions
from sweeper.vision.models.vectors import VectorModel, VectorOptions, build_decoder
from sweeper.vision.task import Task


class CnnOptions(VectorOptions, StemOptions):
    head: Literal["flatten", "global_avg", "global_max"] = Field(
        "global_max", description="How the last feature map becomes a vector."
    )
    dense: Sizes = Field((), description="Widths of the hidden dense layers.")
    dropout: float = Field(0.0, ge=0, lt=1, description="Dropout rate after the dense layers.")
    class_dim: PositiveInt | None = Field(
        None, description="Add a dense layer read as one vector of this dimension for each class."
    )
    readout: Literal["sum", "linear"] = Field(
        "sum",
        description="Score a class by its vector's sum, or by a dense layer over all vectors.",
    )
    loss: LossName = Field("cross_entropy", description="The classification loss.")

    def canonical(self) -> Self:
        options = VectorOptions.canonical(StemOptions.canonical(self))
        return options if self.class_dim else options.reset("readout")


class Cnn(VectorModel):
    """Stem, head and dense layers. Scores are logits."""

    options: CnnOptions

    def __init__(self, options: CnnOptions, task: Task) -> None:
        super().__init__()
        if options.reconstruction != "none" and options.class_dim is None:
            raise UnbuildableError("a cnn's reconstruction needs class vectors: set class_dim.")
        self.options, self.classes = options, task.classes
        self.stem = Stem(options, task)
        features = self.stem.channels * (self.stem.size**2 if options.head == "flatten" else 1)
        self.dense = nn.Sequential()
        for width in options.dense:
            self.dense.extend([Linear(features, width), nn.ReLU(inplace=True)])
            features = width
        class_dim = options.class_dim or 1
        outputs = task.classes * class_dim
        self.dense.extend([nn.Dropout(options.dropout), Linear(features, outputs)])
        mixes = options.class_dim and options.readout == "linear"
        self.readout = Linear(outputs, task.classes) if mixes else None
        self.decoder = build_decoder(options, task, class_dim)

    def score_loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        return loss_of_logits(self.options.loss, scores, labels)

    def class_vectors(self, images: Tensor) -> Tensor | None:
        return self._outputs(images) if self.options.class_dim else None

    def flops_for_an_image(self) -> int:
        dense = [layer for layer in (*self.dense, self.readout) if isinstance(layer, Linear)]
        return self.stem.flops_for_an_image() + sum(2 * layer.weight.numel() for layer in dense)

    def _outputs(self, images: Tensor) -> Tensor:
        """[B, classes, class_dim]; without `class_dim`, each logit as a vector of one."""
        maps = self.stem(images)
        match self.options.head:
            case "flatten":
                features = maps.permute(0, 2, 3, 1).flatten(1)
            case "global_avg":
                features = maps.mean((2, 3))
            case "global_max":
                features = F.max_pool2d(maps, self.stem.size).flatten(1)
        return self.dense(features).unflatten(1, (self.classes, -1))

    def _scores(self, outputs: Tensor) -> Tensor:
        if self.readout is None:
            return outputs.sum(2)
        return self.readout(F.relu(outputs.flatten(1)))


_PAPER_STEM = {"first_kernel_size": None, "first_stride": 1, "padding": "none", "norm": "none"}
_SABOUR = _PAPER_STEM | {
    "depth": 3,
    "width": 256,
    "kernel_size": 5,
    "pooling": "none",
    "growth": 0.5,
    "head": "flatten",
    "dense": [328, 192],
    "dropout": 0.5,
}
_SABOUR_MULTIMNIST = _PAPER_STEM | {
    "depth": 2,
    "width": 512,
    "kernel_size": 5,
    "first_kernel_size": 9,
    "pool_after": [1, 2],
    "growth": 0.5,
    "padding": "same",
    "head": "flatten",
    "dense": [1024],
    "loss": "binary_cross_entropy",
}
_CAPSNET_STEM = _PAPER_STEM | {"depth": 2, "width": 256, "kernel_size": 9, "pooling": "stride"}
_GROUPED = _CAPSNET_STEM | {"head": "flatten", "class_dim": 16, "loss": "binary_cross_entropy"}

FAMILY = Family(
    "cnn",
    CnnOptions,
    Cnn,
    presets={
        "sabour_cnn": _SABOUR,
        "sabour_multimnist_cnn": _SABOUR_MULTIMNIST,
        "convnet_avg": _CAPSNET_STEM | {"head": "global_avg"},
        "convnet_fc_lk": _SABOUR | {"kernel_size": 9, "dense": [164, 96]},
        "convnet_r": _GROUPED | {"readout": "linear", "reconstruction": "plain"},
        "convnet_cr": _GROUPED | {"reconstruction": "conditional"},
    },
)
