"""The optimisers that `training.optimizer` can name."""

from collections.abc import Callable
from typing import NamedTuple

import torch


class Optimizer(NamedTuple):
    kind: Callable[..., torch.optim.Optimizer]
    keywords: tuple[str, ...]
    """The training options that it takes besides `lr`. It ignores the others."""
    without_decay: str | None = None
    """The optimiser that it equals when `weight_decay` is 0."""


def is_optimizer(value: object) -> bool:
    """Some wrappers, such as the schedule-free one, don't derive from torch's class."""
    needed = ("param_groups", "state_dict", "load_state_dict")
    return hasattr(type(value), "step") and all(hasattr(value, name) for name in needed)


OPTIMIZERS = {
    "adam": Optimizer(torch.optim.Adam, ("weight_decay",)),
    "adamw": Optimizer(torch.optim.AdamW, ("weight_decay",), without_decay="adam"),
    "sgd": Optimizer(torch.optim.SGD, ("weight_decay", "momentum")),
}
