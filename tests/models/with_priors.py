"""Users' models that stand behind priors, and a loss for them."""

import torch.nn.functional as F
from torch import nn


class Plain(nn.Module):
    def __init__(self, image_size, channels, classes, ends_in_softmax=False):
        super().__init__()
        self.linear = nn.Linear(channels * image_size**2, classes)
        self.ends_in_softmax = ends_in_softmax

    def forward(self, images):
        scores = self.linear(images.view(len(images), -1))
        return scores.softmax(1) if self.ends_in_softmax else scores


class NamesPriors(Plain):
    def __init__(self, image_size, priors=None):
        super().__init__(image_size, 1, 10)
        self.priors = priors


class TakesAnything(Plain):
    def __init__(self, image_size, **rest):
        super().__init__(image_size, 1, 10)
        self.priors = rest.get("priors")


class Stateful(Plain):
    """Its state is more than tensors."""

    note = "new"

    def get_extra_state(self):
        return {"note": self.note}

    def set_extra_state(self, state):
        self.note = state["note"]


def plain_loss(model, images, labels):
    return F.cross_entropy(model(images), labels)
