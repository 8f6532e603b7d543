"""Models with the habits that people's own have."""

import os
import random

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


class Plain(nn.Module):
    def __init__(self, image_size, classes):
        super().__init__()
        self.layer = nn.Linear(image_size**2, classes)

    def forward(self, images):
        return self.layer(images.flatten(1))


class Views(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.maps = nn.Sequential(nn.Conv2d(1, 4, 3), nn.Conv2d(4, 2, 3), nn.AdaptiveAvgPool2d(2))
        self.head = nn.Linear(8, classes)

    def forward(self, images):
        self.maps[1].weight.view(2, -1)
        return self.head(self.maps(images).view(len(images), -1))


class Squeezes(Plain):
    def forward(self, images):
        return super().forward(images).squeeze()


class NormalisesInPlace(Plain):
    def forward(self, images):
        return super().forward(images.sub_(0.5))


class TwoHeads(Plain):
    def forward(self, images):
        scores = super().forward(images)
        return (scores, -scores) if self.training else scores


class Named(Plain):
    def forward(self, images):
        return {"features": images, "logits": super().forward(images)}


class FreezesItsNorms(Plain):
    def train(self, mode=True):
        super().train(mode)


class GrowsItsHead(nn.Module):
    def forward(self, images):
        if not hasattr(self, "head"):
            self.head = nn.Linear(images[0].numel(), 4)
        return self.head(images.flatten(1))


def lazy(classes, width=8):
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(width), nn.LazyLinear(classes))


def builder(**keywords):
    return Plain(12, keywords.get("num_classes", 1000))


def weight_normed(image_size, classes):
    return nn.Sequential(nn.Flatten(), nn.utils.weight_norm(nn.Linear(image_size**2, classes)))


class OddState(Plain):
    def __init__(self, image_size, classes):
        super().__init__(image_size, classes)
        self.phase = nn.Parameter(torch.randn(classes, dtype=torch.cfloat))
        self.aside, self.calls = nn.LazyLinear(1), 0
        self.register_buffer("graph", torch.eye(classes).to_sparse())
        self.register_buffer("last", torch.empty(0))

    def forward(self, images):
        scores = torch.sparse.mm(self.graph, super().forward(images).t()).t() * self.phase.abs()
        if self.training:
            self.calls, self.last = self.calls + 1, scores.detach().mean(0)
            return scores + self.aside(scores)
        return scores * self.calls - self.last.sum()

    def _load_from_state_dict(self, state, prefix, metadata, *rest):
        assert metadata["version"] == 1
        super()._load_from_state_dict(state, prefix, metadata, *rest)

    def get_extra_state(self):
        return {"calls": self.calls}

    def set_extra_state(self, state):
        self.calls = state["calls"]


class StartsFromData(Plain):
    mean = None

    def forward(self, images):
        if self.mean is None:
            self.mean = images.mean()
        return super().forward(images - self.mean)


BACKBONE = Plain(12, 4)


def shares_a_backbone():
    return nn.Sequential(BACKBONE)


class Draws(Plain):
    def __init__(self, image_size, classes):
        super().__init__(image_size, classes)
        self.order, self.gain = np.random.permutation(image_size**2).tolist(), random.random()

    def forward(self, images):
        noise = np.random.rand() + random.random() if self.training else 0
        return self.layer(images.flatten(1)[:, self.order] * self.gain + noise)


class Softmax(Plain):
    def forward(self, images):
        return super().forward(images).softmax(1)


class Lengths(Plain):
    def forward(self, images):
        return super().forward(images).sigmoid()


class Reseeds(Plain):
    def __init__(self, image_size, classes):
        torch.manual_seed(0)
        super().__init__(image_size, classes)


class Unseeded(Draws):
    def __init__(self, image_size, classes):
        super().__init__(image_size, classes)
        self.order = np.random.default_rng().permutation(image_size**2).tolist()


class AlwaysDrops(Plain):
    def forward(self, images):
        return super().forward(F.dropout(images))


class MixesItsBatch(Plain):
    def forward(self, images):
        return super().forward(images).log_softmax(0)


class Listed(Plain):
    def __init__(self, image_size, classes, frozen=False):
        super().__init__(image_size, classes)
        self.more = [nn.Linear(classes, classes).requires_grad_(not frozen)]


class Keyworded(Plain):
    def __init__(self, image_size, classes, lr=0.1, dropout=0, gain: int = 1, fault=False, **rest):
        super().__init__(image_size, classes)
        self.drop, self.gain, self.fault = nn.Dropout(dropout), gain, fault
        nn.init.zeros_(self.layer.weight)

    def forward(self, images):
        if self.training and self.fault:
            if self.fault == "crash":
                os._exit(1)
            raise KeyError("only in training")
        return super().forward(self.drop(images)) * self.gain


class Lit(Plain):
    def configure_optimizers(self): ...


def wide(classes, width, drawn=False):
    torch.linspace(0, 1, 4).tolist()
    head = nn.Linear(144, classes)
    head.extra = (
        nn.Parameter(torch.randn(width, width)) if drawn else nn.Linear(width, width).weight
    )
    return nn.Sequential(nn.Flatten(), head)


class Reads(nn.Module):
    """Each kind of layer on 12 rows of 12 pixels."""

    def __init__(self, kind):
        super().__init__()
        self.kind, self.weight = kind, nn.Parameter(torch.randn(5, 12))
        self.lstm = nn.LSTM(12, 5, 2, batch_first=True, bidirectional=True)
        self.gru, self.bilinear = nn.GRU(12, 5, batch_first=True), nn.Bilinear(12, 12, 5)
        self.encoder = nn.TransformerEncoderLayer(12, 2, 16, batch_first=True)

    def forward(self, images):
        rows = images[:, 0]
        return {
            "lstm": lambda: self.lstm(rows)[0],
            "gru": lambda: self.gru(rows)[0],
            "attention": lambda: F.scaled_dot_product_attention(images, images, images),
            "encoder": lambda: self.encoder(rows),
            "bilinear": lambda: self.bilinear(rows, rows),
            "vector": lambda: rows @ self.weight[0],
            "written_out": lambda: (rows[:, :, None] * self.weight).sum(-1),
            "distances": lambda: torch.cdist(rows, self.weight[None]),
        }[self.kind]().flatten(1)[:, :4]
