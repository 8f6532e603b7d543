"""Users' code. Most of it does something else late in training, which a graph would miss."""

import itertools
import math
import random
import time

import torch
import torch.nn.functional as F
from torch import nn
from torchvision.transforms import RandomChoice

LATE = 11
SETTINGS = {"calls": 0}


def swish(x):
    return x * x.sigmoid()


class Steady(nn.Module):
    def __init__(self, image_size, classes):
        super().__init__()
        SETTINGS["calls"] = Counts.calls = 0
        self.born = time.time()
        self.layers = nn.Sequential(nn.Flatten(), nn.Linear(image_size**2, 8), nn.BatchNorm1d(8))
        self.head = nn.Linear(8, classes)
        self.register_buffer("steps", torch.zeros(()))
        self.prepare()

    def prepare(self):
        pass

    def gain(self):
        return 1.0

    def forward(self, images):
        features = F.dropout(swish(self.layers(images)), 0.1, self.training)
        return self.head(features) * (self.gain() if self.training else 1.0)


class WarmsUpInABuffer(Steady):
    def gain(self):
        self.steps += 1
        return torch.where(self.steps < LATE, 1.0, 2.0)


class CountsInAnAttribute(Steady):
    count = 0

    def gain(self):
        self.count += 1
        return 1.0 if self.count < LATE else 2.0


class CountsInAGlobal(Steady):
    def gain(self):
        SETTINGS["calls"] += 1
        return 1.0 if SETTINGS["calls"] < LATE else 2.0


class Counts:
    calls = 0

    def __init__(self):
        Counts.calls += 1


class CountsInAConstructor(Steady):
    def gain(self):
        return 1.0 if Counts().calls < LATE else 2.0


class CountsInAHook(Steady):
    def prepare(self):
        calls = []

        @torch.no_grad()
        def scale(gradient):
            calls.append(None)
            return gradient * (len(calls) < LATE)

        self.head.weight.register_hook(scale)


class CountsInAnIterator(Steady):
    def prepare(self):
        self.counter = itertools.count()

    def gain(self):
        return 1.0 if next(self.counter) < LATE else 2.0


class SwitchesAfterScoring(Steady):
    was_scored = False

    def train(self, mode=True):
        self.was_scored = self.was_scored or not mode
        return super().train(mode)

    def gain(self):
        return 2.0 if self.was_scored else 1.0


class ScoresOtherwiseLater(Steady):
    evaluations = 0

    def train(self, mode=True):
        self.evaluations += self.training and not mode
        return super().train(mode)

    def forward(self, images):
        return super().forward(images) * (1 if self.evaluations < 3 else -1)


class ReadsItsBuffer(Steady):
    def gain(self):
        self.steps += 1
        return 1.0 if self.steps < LATE else 2.0


class ReadsTheClock(Steady):
    def gain(self):
        from time import time

        return 1.0 if time() > self.born else 2.0


class SometimesSkips(Steady):
    def gain(self):
        return 1.0 if random.random() < 0.8 else 2.0


class DrawsInALibrary(Steady):
    def prepare(self):
        self.choice = RandomChoice([abs, math.exp], p=[9, 1])

    def gain(self):
        return self.choice(1.0)


class Prints(Steady):
    def gain(self):
        print("a step")
        return 1.0


class SkipsOnTheCpu(Steady):
    def gain(self):
        return 1.0 if torch.rand(()) < 0.8 else 2.0


def ramped_loss(model, images, labels, progress):
    return F.cross_entropy(model(images), labels) * (1 + progress)


def loss_with_a_late_term(model, images, labels, progress):
    loss = F.cross_entropy(model(images), labels)
    return 2 * loss if progress > 0.7 else loss


class CountingLoss:
    def __init__(self):
        self.calls = 0

    def __call__(self, model, images, labels):
        self.calls += 1
        return F.cross_entropy(model(images), labels) * (1 if self.calls < LATE else 2)


counting_loss = CountingLoss()


def mirror():
    return lambda image: image.flip(-1)
