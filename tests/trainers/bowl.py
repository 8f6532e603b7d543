"""The example of a `function`, in a file of its own so that its process starts quickly."""

import random


def noisy_bowl(lr: float):
    return {"val/loss": (lr - 0.03) ** 2 + random.random() / 1000}
