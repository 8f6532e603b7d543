"""The user's code that the stored sweeps name. They import it as `stored_code`."""

import torch
from torch import nn


def frozen(image_size, classes, width: int = 6, dropout: float = 0.1):
    """Its first layer is not trained."""
    first = nn.Linear((image_size // 4) ** 2, width).requires_grad_(False)
    rest = nn.Tanh(), nn.Dropout(dropout), nn.Linear(width, classes)
    return nn.Sequential(nn.AvgPool2d(4), nn.Flatten(), first, *rest)


def focal(model, images, labels, to_logits, gamma: float = 2.0):
    losses = nn.functional.cross_entropy(to_logits(model(images)), labels, reduction="none")
    return ((1 - (-losses).exp()) ** gamma * losses).mean()


class Remembering(torch.optim.Optimizer):
    """It steps along the sum of its gradients so far, which it keeps in a list."""

    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for weight in (each for each in group["params"] if each.grad is not None):
                earlier = self.state[weight].setdefault("gradients", [])
                earlier.append(weight.grad.clone())
                weight.sub_(group["lr"] * sum(earlier))


def dim(most: float = 0.5):
    return lambda image: image * (1 - most * torch.rand(()))


def smudge(images, radius: int = 2):
    return (images + images.roll(radius, dims=3)) / 2
