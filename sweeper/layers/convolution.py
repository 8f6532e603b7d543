"""The convolution that Sweeper's models are built from."""

from torch import nn


class Conv2d(nn.Conv2d):
    """`nn.Conv2d`, with the same weights and results."""
