"""Ways to halve a feature map."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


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
