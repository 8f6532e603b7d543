"""The user's models in `finished.tar.xz`."""

from torch import nn


def small(image_size, classes, width=4):
    layers = nn.Linear((image_size // 4) ** 2, width), nn.ReLU(), nn.Linear(width, classes)
    return nn.Sequential(nn.AvgPool2d(4), nn.Flatten(), *layers)
