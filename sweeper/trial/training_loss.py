"""The loss of one training step: the model's own, a shipped one, or the user's."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from sweeper.errors import InputError
from sweeper.layers.losses import presence
from sweeper.models.model import Model
from sweeper.models.own.adapter import CustomModel, plain
from sweeper.own_code import import_reference, is_reference
from sweeper.spec.named_parts import loss_keywords
from sweeper.spec.shipped_losses import SHIPPED_LOSSES, Numbers
from sweeper.spec.space import split_part
from sweeper.spec.training_options import TrainingOptions
from sweeper.task import Batch


class TrainingLoss:
    def __init__(self, model: Model, options: TrainingOptions, device: torch.device) -> None:
        self._model, self._smoothing = model, options.label_smoothing
        self._progress = torch.zeros((), device=device)
        self._name, given = split_part(options.loss)
        self._shipped = (
            SHIPPED_LOSSES[self._name](**given) if self._name in SHIPPED_LOSSES else None
        )
        self._loss: Callable[[Batch], Tensor] = self._own_loss
        if is_reference(self._name):
            keywords = loss_keywords(self._name)
            # Copied, so that a loss object brings nothing along from a worker's earlier trials.
            function = copy.deepcopy(import_reference(self._name))
            if isinstance(function, torch.nn.Module):
                function.to(device)
            bound = partial(function, **keywords.arguments(given))
            self._loss = partial(self._users_loss, bound, keywords.names)
        if options.compile:
            # Earlier trials of this worker would use up torch's allowance of recompilations.
            torch.compiler.reset()
            self._loss = torch.compile(self._loss)

    def numbers(self, progress: float) -> dict[str, float]:
        """What the loss needs to know at this point of the training."""
        return {"progress": progress} | (self._shipped.numbers(progress) if self._shipped else {})

    def __call__(self, batch: Batch, numbers: Numbers) -> Tensor:
        self._progress.fill_(numbers["progress"])
        if self._shipped:
            batch = self._shipped.changed(batch, self._model, numbers)
        return self._loss(batch)

    def _own_loss(self, batch: Batch) -> Tensor:
        if self._smoothing:
            soft = presence(batch.targets, self._model.task.classes)
            batch = replace(batch, soft_labels=soft.lerp(soft.mean(1, True), self._smoothing))
        return self._model.loss(batch, self._progress)

    def _users_loss(self, function: Callable[..., Any], wanted: set[str], batch: Batch) -> Tensor:
        model = self._model
        helpers = {
            "own_loss": partial(self._own_loss_of, batch),
            "to_logits": model.logits,
            "progress": self._progress,
        }
        loss = function(
            model.module if isinstance(model, CustomModel) else model,
            plain(batch.images),
            batch.labels.squeeze(1),
            **{name: helper for name, helper in helpers.items() if name in wanted},
        )
        if not isinstance(loss, Tensor) or loss.numel() != 1 or not loss.requires_grad:
            raise InputError(
                f"training.loss: {self._name} should return a tensor of one number that depends "
                f"on the model's weights, but returned {_describe(loss)}."
            )
        return loss.reshape(())

    def _own_loss_of(self, batch: Batch, images: Tensor, labels: Tensor) -> Tensor:
        """`own_loss`, for labels [B] or [B, K], or soft labels [B, classes]."""
        labels = labels.reshape(len(images), -1)
        soft = labels if labels.is_floating_point() else None
        if batch.labels.shape[1] > 1:
            # Only the batch knows the two objects that a decoder should draw.
            soft = presence(labels, self._model.task.classes)
            return self._own_loss(replace(batch, images=images, soft_labels=soft))
        drawn = labels if soft is None else soft.argmax(1, keepdim=True)
        parts = images.detach()[:, None]
        return self._own_loss(
            replace(batch, images=images, labels=drawn, parts=parts, soft_labels=soft)
        )


def _describe(loss: Any) -> str:
    if not isinstance(loss, Tensor):
        return f"a {type(loss).__name__}"
    return "one without a gradient" if loss.numel() == 1 else f"one of shape {list(loss.shape)}"
