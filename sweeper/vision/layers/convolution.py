"""The convolution that Sweeper's models are built from, and a pooling that blurs first."""

import math
from collections.abc import Callable
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sweeper.vision.layers.kernels import fourier, patches, winograd
from sweeper.vision.layers.kernels.narrow import convolves, narrow_conv2d
from sweeper.vision.layers.kernels.patches import patches_conv2d
from sweeper.vision.layers.kernels.switch import fast_forms_apply
from sweeper.vision.layers.kernels.winograd import Geometry

# Fourier's products go to MKL, which may leave unused the AVX-512 that the direct form takes.
_MARGINS = {winograd.winograd_conv2d: 1.1, fourier.fourier_conv2d: 2.0}


class Conv2d(nn.Conv2d):
    """`nn.Conv2d`: the same weights and, but for rounding, the same results."""

    is_replayed = False
    """Whether its training steps are meant to run as a CUDA graph."""

    def forward(self, maps: Tensor) -> Tensor:
        if self.kernel_size == (1, 1) and self.stride != (1, 1) and self.padding == (0, 0):
            # oneDNN's gradient of a strided 1×1 kernel writes past its buffer at few channels.
            picked = maps[..., :: self.stride[0], :: self.stride[1]]
            return F.conv2d(picked, self.weight, self.bias, groups=self.groups)
        if self.is_replayed and self.training and fast_forms_apply(maps, "cuda"):
            layer = self._geometry(maps)
            if layer and patches.pays(layer, len(maps)):
                return patches_conv2d(maps, self.weight, self.bias, layer.stride, layer.padding)
        geometry = self._geometry(maps) if fast_forms_apply(maps) else None
        # An attack follows its gradient's signs, and a transform leaves rounding in place of zeros.
        is_attacked = maps.requires_grad and not self.training
        if geometry and not is_attacked and convolves(maps, self.weight, geometry):
            return narrow_conv2d(maps, self.weight, self.bias, geometry.stride, geometry.padding)
        if geometry and (transform := quickest_transform(geometry, len(maps), is_attacked)):
            return transform(maps, self.weight, self.bias, geometry.stride, geometry.padding)
        return super().forward(maps)

    def _geometry(self, maps: Tensor) -> Geometry | None:
        """None unless this is a plain convolution that treats both axes alike."""
        sizes = (self.kernel_size, self.stride, self.padding)
        is_plain = self.groups == 1 and self.dilation == (1, 1) and self.padding_mode == "zeros"
        if maps.ndim != 4 or not is_plain or any(size[0] != size[1] for size in sizes):
            return None
        kernel, stride, padding = (int(size[0]) for size in sizes)
        _, channels, height, width = maps.shape
        return Geometry(channels, self.out_channels, height, width, kernel, stride, padding)


@lru_cache
def quickest_transform(
    geometry: Geometry, batch: int, is_attacked: bool = False
) -> Callable[..., Tensor] | None:
    """By a count of operations and not by timing, so that a resumed trial chooses as before."""
    pairs = geometry.in_channels * geometry.out_channels
    direct = batch * math.prod(geometry.output) * geometry.kernel**2 * pairs
    costs = {winograd.winograd_conv2d: winograd.cost(geometry, batch)}
    if not is_attacked:  # Its rounding reaches the whole map, and not only a tile.
        costs[fourier.fourier_conv2d] = fourier.cost(geometry, batch)
    paying = [form for form, cost in costs.items() if _MARGINS[form] * cost < direct]
    return min(paying, key=costs.__getitem__, default=None)


class BlurPool2d(nn.Module):
    """Anti-aliased halving (Zhang 2019): a [1, 2, 1] low-pass filter at stride 2."""

    window: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        taps = torch.tensor([0.25, 0.5, 0.25])
        window = torch.outer(taps, taps).repeat(channels, 1, 1, 1)
        self.register_buffer("window", window, persistent=False)

    def forward(self, maps: Tensor) -> Tensor:
        return F.conv2d(maps, self.window, stride=2, padding=1, groups=maps.shape[1])
