"""Efficient-CapsNet (Mazzia, Salvetti and Chiaberge 2021): one pass of self-attention routing."""

from typing import Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from sweeper.errors import UnbuildableError
from sweeper.vision.layers.convolution import Conv2d
from sweeper.vision.layers.losses import logits_of_lengths, loss_of_lengths
from sweeper.vision.layers.squash import full_precision, length
from sweeper.vision.models.model import Family
from sweeper.vision.models.vectors import VectorModel, VectorOptions, build_decoder
from sweeper.vision.task import Task


class EfficientCapsNetOptions(VectorOptions):
    width: int = Field(
        32, ge=1, description="Channels of the first convolution; the others have 2, 2 and 4 times."
    )
    kernel_size: int = Field(5, ge=1, description="Kernel of the first; the others are 3×3.")
    strided_layers: int = Field(
        1, ge=0, le=4, description="How many of the convolutions, from the last, have stride 2."
    )
    primary_dim: int = Field(8, ge=1, description="Dimension of a primary capsule.")
    primary_kernel_size: PositiveInt | None = Field(
        None, description="Kernel of the depthwise convolution, stride 2; none is the whole map."
    )
    class_dim: int = Field(16, ge=1, description="Dimension of a class capsule.")
    reconstruction: Literal["conditional", "plain", "none"] = Field(
        "conditional", description=VectorOptions.model_fields["reconstruction"].description
    )


class SelfAttentionCapsules(nn.Module):
    """Children [B, I, d] to parents [B, J, D]. A vote counts as far as the others agree with it."""

    def __init__(self, children: int, child_dim: int, parents: int, parent_dim: int) -> None:
        super().__init__()
        weight = torch.randn(children, parents, child_dim, parent_dim)
        self.weight = nn.Parameter(weight * (children * child_dim) ** -0.5)
        self.prior = nn.Parameter(torch.zeros(children, parents))

    def forward(self, children: Tensor) -> Tensor:
        votes, couplings = self.route(children)
        return squash(((couplings + self.prior)[..., None] * votes).sum(1))

    def route(self, children: Tensor) -> tuple[Tensor, Tensor]:
        """Votes [B, I, J, D] and couplings [B, I, J], in float32."""
        votes = full_precision(torch.einsum("bid,ijde->bije", children, self.weight))
        agreement = (votes * votes.sum(1, keepdim=True)).sum(-1)
        return votes, (agreement * votes.shape[-1] ** -0.5).softmax(-1)

    def textbook_flops(self, children: Tensor) -> int:
        """For each vote: its matrix product, its agreement and its part in the weighted sum."""
        vote_entries = self.prior.numel() * self.weight.shape[-1]
        return 2 * len(children) * (self.weight.numel() + 2 * vote_entries)


class EfficientCapsNet(VectorModel):
    """Four convolutions, depthwise primary capsules and class capsules. Scores are lengths."""

    options: EfficientCapsNetOptions

    def __init__(self, options: EfficientCapsNetOptions, task: Task) -> None:
        super().__init__()
        self.options = options
        self.stem = nn.Sequential()
        channels, size = task.channels, task.image_size
        for number, factor in enumerate((1, 2, 2, 4)):
            kernel = 3 if number else options.kernel_size
            stride = 2 if number >= 4 - options.strided_layers else 1
            size = _size_after(size, kernel, stride)
            conv = Conv2d(channels, factor * options.width, kernel, stride)
            nn.init.kaiming_normal_(conv.weight)
            channels = conv.out_channels
            self.stem.extend([conv, nn.ReLU(inplace=True), nn.BatchNorm2d(channels, eps=1e-3)])
        if channels % options.primary_dim:
            raise UnbuildableError(
                f"primary_dim {options.primary_dim} should divide 4 × width, which is {channels}."
            )
        kernel = options.primary_kernel_size or size
        children = _size_after(size, kernel, 2) ** 2 * channels // options.primary_dim
        self.primary = nn.Conv2d(channels, channels, kernel, stride=2, groups=channels)
        self.classes = SelfAttentionCapsules(
            children, options.primary_dim, task.classes, options.class_dim
        )
        self.decoder = build_decoder(options, task, options.class_dim)

    def _scores(self, outputs: Tensor) -> Tensor:
        return length(outputs)

    def score_loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        return loss_of_lengths(self.options.loss, scores, labels, squashed=True)

    def logits(self, scores: Tensor) -> Tensor:
        return logits_of_lengths(scores, squashed=True)

    def _outputs(self, images: Tensor) -> Tensor:
        return self.classes(self._primary_capsules(images))

    def couplings(self, images: Tensor) -> list[Tensor]:
        return [self.classes.route(self._primary_capsules(images))[1]]

    def _primary_capsules(self, images: Tensor) -> Tensor:
        maps = self.primary(self.stem(images)).permute(0, 2, 3, 1)
        return squash(maps.reshape(len(images), -1, self.options.primary_dim))


def squash(vectors: Tensor) -> Tensor:
    """This paper's form: keep each vector's direction and map its length n to 1 − exp(−n)."""
    lengths = length(vectors)[..., None]
    return vectors * (-torch.expm1(-lengths) / lengths)


def _size_after(size: int, kernel: int, stride: int) -> int:
    if kernel > size:
        raise UnbuildableError(
            f"a {kernel}×{kernel} kernel is larger than the {size}×{size} map that reaches it. "
            "Lower kernel_size, primary_kernel_size or strided_layers."
        )
    return (size - kernel) // stride + 1


FAMILY = Family(
    "efficient_capsnet",
    EfficientCapsNetOptions,
    EfficientCapsNet,
    presets={"efficient_multimnist_capsnet": {"strided_layers": 2, "primary_kernel_size": 5}},
)
