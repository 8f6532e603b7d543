"""The loss of one training step: the model's own, a shipped one, or the user's."""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from sweeper.errors import InputError
from sweeper.spec.components import component_of
from sweeper.user_code import import_reference, is_reference
from sweeper.vision.layers.losses import presence
from sweeper.vision.models.model import Model
from sweeper.vision.models.own.adapter import CustomModel, differentiable, plain, recurrent_layers
from sweeper.vision.spec.components import TAG_OF, loss_keywords, tag_parameters
from sweeper.vision.spec.shipped_losses import Numbers, shipped_loss
from sweeper.vision.spec.training_options import TrainingOptions
from sweeper.vision.task import Batch


class TrainingLoss:
    def __init__(
        self,
        model: Model,
        options: TrainingOptions,
        device: torch.device,
        class_weights: Tensor | None = None,
    ) -> None:
        self._class_weights = None
        if options.balance == "weights" and class_weights is not None:
            absent = model.task.classes - len(class_weights)
            self._class_weights = F.pad(class_weights, (0, absent)).to(device)
        self._model, self._smoothing = model, options.label_smoothing
        self._progress = torch.zeros((), device=device)
        self._name, given = component_of(options.loss)
        self._shipped = shipped_loss(options.loss)
        self._loss: Callable[[Batch], Tensor] = self._own_loss
        self.stateful_objects: dict[str, object] = {}
        """The objects whose attributes a checkpoint holds."""
        if is_reference(self._name):
            keywords = loss_keywords(self._name, given)
            self._tag_parameters = tag_parameters(self._name, given)
            # Copied, so that a loss object brings nothing along from a worker's earlier trials.
            function = copy.deepcopy(import_reference(self._name))
            if isinstance(function, torch.nn.Module):
                self.stateful_objects |= function.to(device).named_modules(prefix="loss")
            else:
                self.stateful_objects["loss"] = function
            self._recurrent = recurrent_layers(model)
            bound = partial(function, **keywords.arguments(given))
            self._loss = partial(self._users_loss, bound, keywords.names)
        if options.compile:
            # Earlier trials of this worker would use up torch's limit on recompilations.
            torch.compiler.reset()
            self._loss = torch.compile(self._loss)

    def numbers(self, progress: float) -> dict[str, float]:
        """What the loss needs to know at this point of the training."""
        return {"progress": progress} | (self._shipped.numbers(progress) if self._shipped else {})

    def prepared(self, batch: Batch, numbers: Numbers) -> Batch:
        """The batch that this step takes its loss of."""
        self._progress.fill_(numbers["progress"])
        return self._shipped.changed(batch, self._model, numbers) if self._shipped else batch

    def __call__(self, batch: Batch) -> Tensor:
        return self._loss(batch)

    def _own_loss(self, batch: Batch) -> Tensor:
        if self._class_weights is not None:
            present = presence(batch.targets, self._model.task.classes)
            batch = replace(batch, weights=(present * self._class_weights).sum(1) / present.sum(1))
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
            **{key: batch.tags.get(TAG_OF[key]) for key in self._tag_parameters},
        }
        is_autocast = torch.is_autocast_enabled("cuda")
        with differentiable(self._recurrent), FullBinaryLoss() if is_autocast else nullcontext():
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


class FullBinaryLoss(TorchFunctionMode):
    """CUDA's autocast refuses `BCELoss`, so that runs in float32, with the sigmoid before it."""

    def __init__(self) -> None:
        super().__init__()
        self._sigmoids: list[tuple[Tensor, Tensor]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not F.binary_cross_entropy:
            result = func(*args, **kwargs or {})
            if args and getattr(func, "__name__", "") == "sigmoid":
                self._sigmoids.append((args[0], result))
            return result
        # In bfloat16 a sure sigmoid rounds to 1, and a sure mistake would have no gradient.
        exact = (logits.float().sigmoid() for logits, shares in self._sigmoids if shares is args[0])
        with torch.autocast("cuda", enabled=False):
            inputs = (next(exact, args[0]), *args[1:]), kwargs or {}
            args, kwargs = tree_map_only(Tensor, Tensor.float, inputs)
            return func(*args, **kwargs)


def _describe(loss: Any) -> str:
    if not isinstance(loss, Tensor):
        return f"a {type(loss).__name__}"
    return "one without a gradient" if loss.numel() == 1 else f"one of shape {list(loss.shape)}"
