"""A model of any family, with priors in front of it."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from sweeper.vision.layers.squash import full_precision
from sweeper.vision.models.model import Model
from sweeper.vision.models.priors.frames import frames_of
from sweeper.vision.models.priors.prior_options import Priors
from sweeper.vision.models.priors.resampling import resample
from sweeper.vision.task import Batch, Task

_INNER = "model."


@dataclass(frozen=True)
class _PosedBatch(Batch):
    """Has a row for each pose of each image."""

    pool: Callable[[Tensor], Tensor] = field(kw_only=True)

    def pooled(self, scores: Tensor) -> Tensor:
        pooled = self.pool(scores)
        return _repeated(pooled, len(scores) // len(pooled))


class WithPriors(Model):
    """Its scores are of the same kind as those of `model`, such as logits or lengths."""

    def __init__(self, model: Model, priors: Priors, task: Task, has_softmax: bool) -> None:
        """`has_softmax` says that the model's logits are trained through a softmax."""
        super().__init__()
        self.model, self.priors, self.task = model, priors.canonical(), task
        self.needs_other_view = model.needs_other_view
        self.takes_channels_last = model.takes_channels_last
        self._has_softmax = has_softmax
        self._draws = any(True for _ in model.training_only_parameters())

    def forward(self, images: Tensor) -> Tensor:
        poses = self._poses_in_training if self.training else self.priors.poses
        scores = self.model(self.normalised(images, poses))
        return scores if poses == 1 else self._pool(scores)

    def normalised(self, images: Tensor, poses: int = 1) -> Tensor:
        """What `model` is shown: [B * poses, C, size, size]. A single pose is not rotated."""
        return self._moved_with(images, images, poses)

    def loss(self, batch: Batch, progress: Tensor) -> Tensor:
        return self.model.loss(self._inner_batch(batch, self._poses_in_training), progress)

    def score_loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        return self.model.score_loss(scores, labels)

    def logits(self, scores: Tensor) -> Tensor:
        return self.model.logits(scores)

    def training_only_parameters(self) -> Iterable[nn.Parameter]:
        return self.model.training_only_parameters()

    def flops_for_an_image(self) -> int | None:
        flops = self.model.flops_for_an_image()
        return None if flops is None else self.priors.flops(flops, self.task)

    def diagnostics(self, batch: Batch) -> dict[str, float]:
        return self.model.diagnostics(self._inner_batch(batch, 1))

    def class_vectors(self, images: Tensor) -> Tensor | None:
        return self.model.class_vectors(self.normalised(images))

    def reconstruct(self, vectors: Tensor, labels: Tensor) -> Tensor | None:
        """The normalised object, at the normalised size."""
        return self.model.reconstruct(vectors, labels)

    def couplings(self, images: Tensor) -> list[Tensor]:
        return self.model.couplings(self.normalised(images))

    def load_state_dict(self, state_dict: Mapping[str, Any], *rest: Any, **keywords: Any) -> Any:
        """By the model's own method, which torch would pass over. Takes its bare keys too."""
        inner = OrderedDict((key.removeprefix(_INNER), value) for key, value in state_dict.items())
        return self.model.load_state_dict(inner, *rest, **keywords)

    @property
    def _poses_in_training(self) -> int:
        return self.priors.poses if self.priors.pool_in_training else 1

    def _pool(self, scores: Tensor) -> Tensor:
        if self._has_softmax and self.model.logits(scores) is scores:
            # A softmax leaves each pose's logits free to rise or fall together.
            scores = full_precision(scores).log_softmax(1)
        poses = scores.unflatten(0, (-1, self.priors.poses))
        return poses.amax(1) if self.priors.pooling == "max" else poses.mean(1)

    def _moved_with(self, images: Tensor, layers: Tensor, poses: int) -> Tensor:
        """`layers`, which may have any number of channels, in the frames of `images`."""
        if poses == 1 and self.priors.normalise == "none":
            return layers
        size = self.priors.size or images.shape[-1]
        return resample(layers, frames_of(images, self.priors, poses), size)

    def _inner_batch(self, batch: Batch, poses: int) -> Batch:
        images, objects = self.normalised(batch.images, poses), batch.parts.shape[1]
        if self._draws:
            parts = self._moved_with(batch.images, batch.parts.flatten(1, 2), poses)
            parts = parts.unflatten(1, (objects, -1))
        else:
            parts = images[:, None].expand(-1, objects, -1, -1, -1)
        view, change, soft = batch.other_view, batch.view_change, batch.soft_labels
        fields = (
            *(images, _repeated(batch.labels, poses), parts),
            None if view is None else self.normalised(view, poses),
            None if change is None else _repeated(change, poses),
            None if soft is None else _repeated(soft, poses),
        )
        return Batch(*fields) if poses == 1 else _PosedBatch(*fields, pool=self._pool)


def without_priors(model: Model) -> Model:
    return model.model if isinstance(model, WithPriors) else model


def _repeated(rows: Tensor, times: int) -> Tensor:
    """As `repeat_interleave`, whose gradient a GPU may sum in any order."""
    return rows[:, None].expand(-1, times, -1).flatten(0, 1)
