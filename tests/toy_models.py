"""Users' own models, some of which misbehave on purpose."""

import ctypes
import os
import signal
import time
from pathlib import Path

import torch
from torch import nn


class Linear(nn.Module):
    def __init__(self, image_size, classes, fault="none", pause=0.0, dropout=0.0, note=""):
        super().__init__()
        self.fault, self.pause, self.note = fault, pause, note
        self.net = nn.Sequential(
            nn.Flatten(), nn.Dropout(dropout), nn.Linear(image_size**2, classes)
        )
        self.register_buffer("steps", torch.zeros((), dtype=torch.long))

    def forward(self, images):
        if self.training:
            self.steps += 1
            time.sleep(self.pause)
            if self.steps == 6:
                return self._misbehave(self.net(images))
        return self.net(images)

    def _misbehave(self, scores):
        if self.fault == "nan":
            return scores * float("nan")
        if self.fault == "raise":
            raise ValueError("the model tripped")
        if self.fault == "memory":
            torch.empty(2**60, dtype=torch.uint8)
        if self.fault == "hang":
            time.sleep(3600)
        if self.fault == "hang-in-c":
            ctypes.PyDLL(None).sleep(3600)  # which keeps the interpreter's lock
        if self.fault == "crash":
            ctypes.string_at(0)
        if self.fault == "die" or (self.fault == "die-once" and not Path(self.note).exists()):
            if self.note:
                Path(self.note).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return scores


class Witness(Linear):
    """Leaves a line in the file `note` for every training step: who ran it, and when."""

    def forward(self, images):
        if self.training:
            with Path(self.note).open("a") as file:
                gpus = os.environ.get("CUDA_VISIBLE_DEVICES") or "-"
                print(os.getpid(), torch.get_num_threads(), gpus, time.time(), file=file)
        return super().forward(images)


class Planted(nn.Module):
    """Under SGD, `gain` multiplies the learning rate by its square. It sees only `rows` rows."""

    def __init__(self, image_size, classes, gain=1.0, rows=28):
        super().__init__()
        self.gain, self.rows = gain, rows
        self.weight = nn.Parameter(torch.randn(rows * image_size, classes) * 0.01 / gain)

    def forward(self, images):
        return self.gain * images[:, 0, : self.rows].flatten(1) @ self.weight


def count_images(trial):
    return {"val/total": len(trial.dataset("train"))}
