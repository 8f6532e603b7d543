"""Shifts and models as a user would write them."""

import random

import numpy as np
import torch
from torch import nn


def speckle(images, amount: float = 0.1, tint=None):
    noise = torch.randn_like(images) + torch.from_numpy(np.random.randn(*images.shape)).float()
    return images.add_(amount * random.random() * noise)


def unseeded(images):
    return images * np.random.default_rng().random()


def faulty(images, fault):
    faults = {
        "nothing": lambda: None,
        "cropped": lambda: images[..., 1:],
        "bytes": lambda: 255 * images,
        "nan": lambda: images / 0,
        "raise": lambda: images.no_such_method(),
    }
    return faults[fault]()


class Pixels(nn.Module):
    """A linear model, which with `hides` rounds its input and so has no gradient."""

    def __init__(self, image_size, classes, hides=False):
        super().__init__()
        self.linear, self.hides = nn.Linear(image_size**2, classes), hides

    def forward(self, images):
        return self.linear((images.round() if self.hides else images).flatten(1))
