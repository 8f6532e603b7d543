"""A model's size and textbook arithmetic, found without allocating it.

Convolutions and matrix products are counted, a multiply-add as 2. A layer that takes a short cut
states the plain form's count with a method `textbook_flops(*inputs) -> int`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from sweeper.models.registry import build
from sweeper.task import Task


@dataclass(frozen=True)
class Costs:
    params: int
    inference_params: int
    """Without the parts used only in training."""
    flops: int
    """Textbook forward operations for one image."""


def measure(name: str, options: Mapping[str, Any], task: Task) -> Costs:
    """Raises UnbuildableError where the options make no model for the task."""
    try:
        return _measure_on("meta", name, options, task)
    except RuntimeError:
        # A user's module may read its tensors' values, which the meta device doesn't hold.
        return _measure_on("cpu", name, options, task)


def _measure_on(device: str, name: str, options: Mapping[str, Any], task: Task) -> Costs:
    with torch.random.fork_rng(devices=[]), torch.device(device), torch.no_grad():
        model = build(name, options, task).eval()
        flops = _count_flops(model, torch.zeros(1, task.channels, task.image_size, task.image_size))
    params = sum(parameter.numel() for parameter in model.parameters())
    unused = sum(parameter.numel() for parameter in model.training_only_parameters())
    return Costs(params, params - unused, flops)


def _count_flops(model: nn.Module, image: Tensor) -> int:
    counter = FlopCounterMode(display=False)
    correction = 0
    totals_on_entry: list[int] = []

    def enter(layer: nn.Module, inputs: Any) -> None:
        totals_on_entry.append(counter.get_total_flops() + correction)

    def leave(layer: Any, inputs: Any, output: Any) -> None:
        nonlocal correction
        total = totals_on_entry.pop() + layer.textbook_flops(*inputs)
        correction = total - counter.get_total_flops()

    for layer in model.modules():
        if hasattr(layer, "textbook_flops"):
            layer.register_forward_pre_hook(enter)
            layer.register_forward_hook(leave)
    with counter:
        model(image)
    return counter.get_total_flops() + correction
