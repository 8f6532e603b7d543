"""The least that Sweeper can train."""

import torch
from torch import Tensor, nn


class Empty(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.scores = nn.Parameter(torch.zeros(classes))

    def forward(self, images: Tensor) -> Tensor:
        return self.scores.expand(len(images), -1)
