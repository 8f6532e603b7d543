"""Losses, optimisers and transforms as users write them."""

import itertools
import random
from collections import deque

import numpy as np
import torch
import torch.nn.functional as F
from torchvision import transforms
from torchvision.transforms import v2


def cross_entropy(model, images, labels, scale: float = 1.0):
    return scale * F.cross_entropy(model(images), labels)


def of_logits(model, images, labels, to_logits):
    return F.cross_entropy(to_logits(model(images)), labels)


def unchanged(model, images, labels, own_loss):
    return own_loss(images, labels)


def mixup(model, images, labels, own_loss, alpha=1.0):
    share, order = np.random.beta(alpha, alpha), torch.randperm(len(labels))
    mixed = share * images + (1 - share) * images[order]
    return share * own_loss(mixed, labels) + (1 - share) * own_loss(mixed, labels[order])


def after_an_attack(model, images, labels):
    """Leaves gradients behind, as hand-written attacks do."""
    F.cross_entropy(model(images.requires_grad_()), labels).backward()
    return F.cross_entropy(model(images.detach()), labels)


def after_a_look(model, images, labels):
    with torch.no_grad():
        model(images)
    return F.cross_entropy(model(images), labels)


def for_each_image(model, images, labels):
    return F.cross_entropy(model(images), labels, reduction="none")


def a_number(model, images, labels):
    return F.cross_entropy(model(images), labels).item()


class Quirky(torch.optim.Optimizer):
    """Keeps every kind of state, and each kind changes its steps."""

    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr, "calls": 0})

    @torch.no_grad()
    def step(self):
        self.state["all"]["norms"] = self.state["all"].get("norms", deque(maxlen=3))
        for group in self.param_groups:
            group["calls"] += 1
            for parameter in group["params"]:
                state = self.state[parameter]
                if not state:
                    state |= {"phase": "cold", "count": 0, "history": [], "nothing": None}
                    state |= {"signs": torch.zeros_like(parameter, dtype=torch.bool)}
                    state |= {"scale": np.ones(2, np.float32), "tally": torch.tensor(2**40)}
                self.state["all"]["norms"].append(np.float32(parameter.grad.norm()))
                state["history"] = [*state["history"][-1:], (parameter.grad.clone(), 0.5)]
                rate = group["lr"] / (1 + group["calls"] + state["count"] + state["tally"] % 7)
                rate *= float(state["scale"][1] / (1 + sum(self.state["all"]["norms"])))
                rate *= {"cold": 1, "warm": 2}[state["phase"]]
                for gradient, weight in state["history"]:
                    parameter -= rate * weight * gradient * ~state["signs"]
                state["signs"] = parameter.grad > 0
                state["phase"], state["count"] = "warm", state["count"] + 1
                state["scale"], state["tally"] = state["scale"] * 0.9, state["tally"] + 1


def slow_body(parameters, lr):
    return torch.optim.SGD(
        [{"params": parameters[:1], "lr": lr / 10}, {"params": parameters[1:]}], lr
    )


def jitter(strength=0.1):
    def transform(image):
        draws = torch.rand(()).item() + np.random.rand() + random.random()
        return image.mul_(1 - strength * draws)

    return transform


def flip(image):
    return image.flip(-1)


def mirror():
    return flip


COMPOSED = v2.Compose([v2.RandomRotation(20), v2.RandomErasing()])
FOR_PICTURES = transforms.Compose([transforms.RandomHorizontalFlip(), transforms.ToTensor()])


def casts():
    return lambda image: image.byte()


def broken():
    return lambda image: {}["mask"]


def deaf(model, images, labels, gamma=1.0):
    return F.cross_entropy(model(images), labels)


def fixed_rate(parameters, lr):
    return torch.optim.SGD(parameters, 0.1)


class Forgetful(torch.optim.SGD):
    """Its count is where no checkpoint can reach."""

    def __init__(self, parameters, lr):
        super().__init__(parameters, lr)
        self.calls = itertools.count(1)

    def step(self):
        self.param_groups[0]["lr"] = 0.1 / next(self.calls)
        super().step()


def unseeded():
    return lambda image: image * np.random.default_rng().random()
