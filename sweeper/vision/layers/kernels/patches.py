"""Convolution as one matrix product with the maps' patches, for small layers in a CUDA graph.

cuDNN's repeatable float32 gradient of such a layer's weights takes over half of a whole step. This
form launches more operations, which costs next to nothing only where they are replayed.
"""

import math

import torch.nn.functional as F
from torch import Tensor

from sweeper.vision.layers.kernels.winograd import Geometry

_MOST_VALUES = 2**26
_MOST_VALUES_WHEN_WIDE, _MOST_NARROW_PAIRS = 2**24, 32 * 32


def pays(geometry: Geometry, batch: int) -> bool:
    """Larger patches take longer to write than cuDNN takes."""
    values = batch * math.prod(geometry.output) * geometry.kernel**2 * geometry.in_channels
    is_narrow = geometry.in_channels * geometry.out_channels <= _MOST_NARROW_PAIRS
    return values <= (_MOST_VALUES if is_narrow else _MOST_VALUES_WHEN_WIDE)


def patches_conv2d(
    maps: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int
) -> Tensor:
    kernel = weight.shape[-1]
    padded = F.pad(maps.permute(0, 2, 3, 1), (0, 0, *[padding] * 4))
    patches = padded.unfold(1, kernel, stride).unfold(2, kernel, stride).movedim(3, -1).flatten(3)
    return F.linear(patches, weight.movedim(1, -1).flatten(1), bias).permute(0, 3, 1, 2)
