"""The convolutional stem that `capsnet` and `cnn` share, so that arms can differ in the head alone.

The stem is `depth` convolutions in stages. A stage ends at each layer named in `pool_after`: there
the map is halved as `pooling` says, and the next stage is `growth` times as wide.
"""

from dataclasses import dataclass
from typing import Annotated, Literal, Self

import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from sweeper.errors import UnbuildableError
from sweeper.spec.options import Options, one_is_a_list
from sweeper.vision.layers.convolution import BlurPool2d, Conv2d
from sweeper.vision.layers.kernels import narrow
from sweeper.vision.task import Task

Pooling = Literal["none", "stride", "max", "avg", "blur"]
Sizes = Annotated[tuple[PositiveInt, ...], one_is_a_list(int)]
"""A list of whole numbers, of which a bare number is the short form."""


@dataclass(frozen=True)
class LayerPlan:
    """One convolution and what follows it."""

    channels: int
    kernel_size: int
    stride: int = 1
    pooling: Literal["none", "max", "avg", "blur"] = "none"
    shortcut: bool = False
    relu: bool = True


class StemOptions(Options):
    depth: int = Field(5, ge=1, le=200, description="Number of convolutions.")
    width: int = Field(16, ge=1, description="Channels of the first stage.")
    kernel_size: int = Field(3, ge=1, description="Side of the convolutions' kernels.")
    first_kernel_size: PositiveInt | None = Field(
        5, description="Kernel of the first convolution; none makes it `kernel_size`."
    )
    first_stride: int = Field(2, ge=1, description="Stride of the first convolution.")
    pooling: Pooling = Field(
        "max",
        description="How a stage's end halves the map: not at all, by the last convolution's "
        "stride, by a 2×2 max or average, or by an anti-aliasing blur.",
    )
    pool_after: Sizes = Field((2,), description="The layers that end a stage, counted from 1.")
    growth: float = Field(2.0, gt=0, description="Each stage's width over that of the one before.")
    padding: Literal["same", "none"] = Field(
        "same", description="Whether zero padding keeps the map's size."
    )
    norm: Literal["none", "batch"] = Field(
        "batch", description="Normalisation after each convolution."
    )
    residual: bool = Field(
        False, description="Add a shortcut around each layer that keeps its width and stride 1."
    )

    def layers(self) -> list[LayerPlan]:
        plans: list[LayerPlan] = []
        width = float(self.width)
        for number in range(1, self.depth + 1):
            first, ends_stage = number == 1, number in self.pool_after
            channels = max(1, round(width))
            kernel = (first and self.first_kernel_size) or self.kernel_size
            stride = self.first_stride if first else 1
            pooling = self.pooling if ends_stage else "none"
            if pooling == "stride":
                stride, pooling = 2 * stride, "none"
            keeps_shape = not first and stride == 1 and channels == plans[-1].channels
            plans.append(
                LayerPlan(channels, kernel, stride, pooling, self.residual and keeps_shape)
            )
            width *= self.growth if ends_stage else 1
        return plans

    def canonical(self) -> Self:
        first_kernel = self.first_kernel_size or self.kernel_size
        kernel = self.kernel_size if self.depth > 1 else first_kernel
        widens = self.growth != 1 and any(end < self.depth for end in self.pool_after)
        last_useful_end = self.depth if self.pooling != "none" else (self.depth - 1) * widens
        ends = tuple(sorted({end for end in self.pool_after if end <= last_useful_end}))
        changes = {
            "kernel_size": kernel,
            "first_kernel_size": None if first_kernel == kernel else first_kernel,
            "pool_after": ends,
            "pooling": self.pooling if ends else "none",
            "growth": self.growth if widens else 1.0,
            "padding": self.padding if self.largest_kernel() > 1 else "same",
            "residual": any(plan.shortcut for plan in self.layers()),
        }
        return self.model_copy(update=changes)

    def largest_kernel(self) -> int:
        return max(plan.kernel_size for plan in self.layers())


class ConvLayer(nn.Module):
    """Convolution, normalisation, shortcut, ReLU and pooling, each as far as planned."""

    def __init__(self, plan: LayerPlan, options: StemOptions, channels: int, size: int) -> None:
        super().__init__()
        self.plan = plan
        padded, normalised = options.padding == "same", options.norm == "batch"
        self.convolved_size = _convolved_size(plan, size, padded)
        self.size = _pooled_size(plan, self.convolved_size)
        self.pads_far_side = padded and plan.kernel_size % 2 == 0
        self.conv = Conv2d(
            channels,
            plan.channels,
            plan.kernel_size,
            plan.stride,
            padding=(plan.kernel_size - 1) // 2 if padded else 0,
            bias=not normalised,
        )
        self.norm = nn.BatchNorm2d(plan.channels) if normalised else nn.Identity()
        self.pool = _pool(plan)

    def forward(self, inputs: Tensor) -> Tensor:
        maps = self.conv(F.pad(inputs, (0, 1, 0, 1)) if self.pads_far_side else inputs)
        if not narrow.normalises(maps, self.norm, self.pool):
            maps = self.norm(maps)
        elif self.plan.shortcut:
            maps = narrow.normalise(maps, self.norm, rectifies=False)
        else:
            halves = self.plan.pooling == "max"
            maps = narrow.normalise(maps, self.norm, self.plan.relu, window=1 + halves)
            return maps if halves else self.pool(maps)
        if self.plan.shortcut:
            start, size = (inputs.shape[-1] - maps.shape[-1]) // 2, maps.shape[-1]
            maps = maps + inputs[..., start : start + size, start : start + size]
        if self.plan.pooling == "max":
            # The same as pooling last, with a quarter of the values to rectify.
            return F.relu(self.pool(maps)) if self.plan.relu else self.pool(maps)
        return self.pool(maps.relu_() if self.plan.relu else maps)

    def flops_for_an_image(self) -> int:
        blur = self.pool.window.numel() if isinstance(self.pool, BlurPool2d) else 0
        return 2 * (self.conv.weight.numel() * self.convolved_size**2 + blur * self.size**2)


class Stem(nn.Sequential):
    """Images to feature maps [B, channels, size, size]."""

    def __init__(self, options: StemOptions, task: Task) -> None:
        super().__init__()
        self.channels, self.size = task.channels, task.image_size
        for plan in options.layers():
            layer = ConvLayer(plan, options, self.channels, self.size)
            self.append(layer)
            self.channels, self.size = plan.channels, layer.size

    def flops_for_an_image(self) -> int:
        return sum(layer.flops_for_an_image() for layer in self if isinstance(layer, ConvLayer))


def _pool(plan: LayerPlan) -> nn.Module:
    match plan.pooling:
        case "max":
            return nn.MaxPool2d(2)
        case "avg":
            return nn.AvgPool2d(2)
        case "blur":
            return BlurPool2d(plan.channels)
    return nn.Identity()


def _convolved_size(plan: LayerPlan, size: int, padded: bool) -> int:
    reach = 1 if padded else plan.kernel_size
    if reach > size:
        raise UnbuildableError(
            f"a {reach}×{reach} kernel is larger than the {size}×{size} map that reaches it. "
            "Lower kernel_size or depth, pool less, or set padding: same."
        )
    return (size - reach) // plan.stride + 1


def _pooled_size(plan: LayerPlan, size: int) -> int:
    if plan.pooling == "none":
        return size
    if size < 2:
        raise UnbuildableError("pooling reaches a 1×1 map. Pool less, or lower kernel_size.")
    return (size + 1) // 2 if plan.pooling == "blur" else size // 2
