"""Parts of the user's module that stay in eval mode while the rest of it trains."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn


class KeptModes:
    """Stands in for the module's `train`, whoever calls that: scoring, an attack or a loss.

    A part that was put in eval mode stays so while it is frozen, and a single layer that the
    constructor put there stays so for good. A trainable part that merely came in eval mode, as
    pretrained ones often do, is switched like the rest.
    """

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._resting = [part for part in module.modules() if not part.training]
        self._decided_by_class: list[nn.Module] = []
        # Layers that were taken from a model in eval mode come with its convolutions in that mode.
        is_borrowed = any(
            weight.requires_grad and weight.dim() > 1
            for part in self._resting
            for weight in part.parameters(recurse=False)
        )
        self._singled_out = [
            layer
            for parent in module.modules()
            for layer in (parent.children() if parent.training and not is_borrowed else ())
            if not (layer.training or _is_frozen(layer) or any(True for _ in layer.children()))
        ]

    @classmethod
    def install(cls, module: nn.Module) -> None:
        if not isinstance(vars(module).get("train"), cls):
            vars(module)["train"] = cls(module)

    def __call__(self, mode: bool = True) -> Any:
        module = self._module
        if module.training:
            resting = (part for part in module.modules() if not part.training)
            self._resting = [part for part in resting if part not in self._decided_by_class]
        result = type(module).train(module, mode)
        if mode:
            # What the module's own `train` leaves in eval mode is for that method to release.
            self._decided_by_class = [part for part in module.modules() if not part.training]
            frozen = (part for part in self._resting if part is not module and _is_frozen(part))
            kept = {*self._singled_out, *(layer for part in frozen for layer in part.modules())}
            for part in kept.intersection(self._resting):
                part.training = False
        return result


def _is_frozen(part: nn.Module) -> bool:
    return {weight.requires_grad for weight in part.parameters()} == {False}


def recurrent_layers(module: nn.Module) -> list[nn.Module]:
    return [layer for layer in module.modules() if isinstance(layer, nn.RNNBase)]


@contextmanager
def differentiable(recurrent: list[nn.Module]) -> Iterator[None]:
    """cuDNN has no backward pass for a recurrent layer in eval mode, and torch's own form has."""
    if not torch.is_grad_enabled() or all(layer.training for layer in recurrent):
        yield
        return
    was_enabled, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = was_enabled
