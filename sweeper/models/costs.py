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

from sweeper.errors import InputError, UnbuildableError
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
    # A user's module may read values, which the meta device lacks, or squeeze a batch of one away.
    device, batch = ("cpu", 2) if ":" in name else ("meta", 1)
    with torch.random.fork_rng(devices=[]), torch.device(device), torch.no_grad():
        try:
            # Frozen, as torch's counter trips over a view of a parameter, such as a class token.
            model = build(name, options, task).eval().requires_grad_(False)
            images = torch.zeros(batch, task.channels, task.image_size, task.image_size)
            flops = _count_flops(model, images) // batch
        except InputError:
            raise
        except Exception as error:
            raise UnbuildableError(f"torch can't make it: {error!s:.200}") from error
    params = sum(parameter.numel() for parameter in model.parameters())
    unused = sum(parameter.numel() for parameter in model.training_only_parameters())
    return Costs(params, params - unused, flops)


def _count_flops(model: nn.Module, images: Tensor) -> int:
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
        model(images)
    return counter.get_total_flops() + correction
