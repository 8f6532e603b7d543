"""What a trial and the probes may ask of any model."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from sweeper.spec.options import Options
from sweeper.vision.layers.losses import batch_loss
from sweeper.vision.task import Batch, Task


class Model(nn.Module):
    """Maps float images [B, C, H, W] in 0..1 to scores [B, classes]; higher is likelier.

    All randomness comes from the global generators, which the trial seeds and restores.
    """

    needs_other_view = False
    takes_channels_last = True
    standardises_itself = False
    """Any other model is given images that have been through the training set's `Normalize`."""
    task: Task
    """What it was built for. The registry sets this."""
    built_from: tuple[str, dict[str, Any]]
    """Its name and options, likewise."""

    def loss(self, batch: Batch, progress: Tensor) -> Tensor:
        """The scalar training loss. `progress` runs from 0 to 1 over the whole training.

        Scores meet their labels through `batch_loss`, which pools poses and weights classes.
        """
        return batch_loss(batch, self.score_loss, self(batch.images))

    def score_loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        """The classification loss alone, for labels [B, K] or soft labels [B, classes]."""
        raise NotImplementedError

    def logits(self, scores: Tensor) -> Tensor:
        """The scores on the scale that a softmax expects, which a capsule's length is not."""
        return scores

    def training_only_parameters(self) -> Iterable[nn.Parameter]:
        """Parameters that `forward` doesn't use, such as a decoder's."""
        return ()

    def flops_for_an_image(self) -> int | None:
        """What `count_flops` would find, if the model can say it without a slow forward pass."""
        return None

    def diagnostics(self, batch: Batch) -> dict[str, float]:
        """Figures to log as `probe/NAME` at each evaluation. Called in eval mode.

        Queries take lower to be better where NAME ends in `_error`.
        """
        return {}

    def class_vectors(self, images: Tensor) -> Tensor | None:
        """[B, classes, D], where the model has a vector for each class."""
        return None

    def reconstruct(self, vectors: Tensor, labels: Tensor) -> Tensor | None:
        """Images [B, C, H, W] of the classes `labels` [B] from class vectors, given a decoder."""
        return None

    def couplings(self, images: Tensor) -> list[Tensor]:
        """The last routed layer's couplings [B, children, parents], one for each iteration."""
        return []

    def part_positions(self, images: Tensor) -> tuple[Tensor, Tensor] | None:
        """Each part's (x, y) in pixels [B, parts, 2], and its presence [B, parts, 1], if known."""
        return None


class Standardise(nn.Module):
    """The training set's `Normalize`, if it has one. It adds nothing to a state dict."""

    mean: Tensor | None
    std: Tensor | None

    def __init__(self, task: Task) -> None:
        super().__init__()
        for name, values in (("mean", task.mean), ("std", task.std)):
            tensor = torch.tensor(values, dtype=torch.float32).view(-1, 1, 1) if values else None
            self.register_buffer(name, tensor, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return images if self.mean is None or self.std is None else (images - self.mean) / self.std

    def undone(self, images: Tensor) -> Tensor:
        return images if self.mean is None or self.std is None else images * self.std + self.mean


@dataclass(frozen=True)
class Family:
    """A kind of model. `build` raises UnbuildableError where options and task make no model."""

    name: str
    options: type[Options]
    build: Callable[[Any, Task], Model]
    presets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
