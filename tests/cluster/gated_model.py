"""A user's model whose training waits, in its second epoch, until a test lets it go on."""

import platform
import time
from pathlib import Path

import torch
from torch import nn

HELD_AT = 6


class Gated(nn.Module):
    def __init__(self, image_size, classes, gate, tag):
        super().__init__()
        self.gate, self.tag = Path(gate), tag
        self.linear = nn.Linear(image_size**2, classes)
        self.register_buffer("mark", torch.tensor(list(tag.encode())))  # or `tag` would seem idle
        self.register_buffer("steps", torch.zeros((), dtype=torch.long))

    def forward(self, images):
        if self.training:
            self.steps += 1
            with (self.gate / "steps").open("a") as file:
                file.write(f"{self.tag} {platform.node()} {int(self.steps)}\n")
            while self.steps == HELD_AT and not (self.gate / "open").exists():
                time.sleep(0.1)
        return self.linear(images.flatten(1))
