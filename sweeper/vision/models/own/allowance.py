"""Learn the size of the user's model before the memory for it is spent.

A constructor may read values, so it can't simply run on the meta device. Here only the large
tensors that it asks for beyond an allowance are put there, and a small model is built as it is.
"""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.utils._python_dispatch import TorchDispatchMode

from sweeper.errors import UnbuildableError
from sweeper.vision.models.own.blueprint import Blueprint

_ALLOWANCE = 25_000_000
"""Numbers. Past this, calling the constructor twice costs little beside filling the weights."""
_ALWAYS_GRANTED = 4096
"""The numbers in a tensor that may well be read, such as a schedule of rates."""


def construct_within(
    max_params: int | None, check_size: Callable[[int], None], blueprint: Blueprint
) -> nn.Module:
    """A large model's count of parameters goes to `check_size` first, which may raise."""
    with _Rationed(min(_ALLOWANCE, max_params or _ALLOWANCE)) as ration, warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*meta")
        try:
            module = blueprint.construct()
            if any(map(is_lazy, module.parameters())):
                blueprint.first_pass(module)
            elif not ration.is_spent:
                return module
            size = sum(each.numel() for each in module.parameters() if not is_lazy(each))
        except UnbuildableError:
            if not ration.is_spent:
                raise
            # It tripped over a tensor without values, so only an estimate is to be had.
            size = ration.asked if ration.asked > _ALLOWANCE else 0
    check_size(size)
    return blueprint.construct()


class _Rationed(TorchDispatchMode):
    def __init__(self, allowance: int) -> None:
        super().__init__()
        self.allowance, self.asked = allowance, 0

    @property
    def is_spent(self) -> bool:
        return self.asked > self.allowance

    def __torch_dispatch__(
        self, operation: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        keywords = keywords or {}
        if "device" in keywords and not any(isinstance(each, Tensor) for each in arguments):
            shapes = (torch.Size(each) for each in arguments if isinstance(each, list))
            if (size := next(shapes, torch.Size()).numel()) > _ALWAYS_GRANTED:
                self.asked += size
                keywords |= {"device": torch.device("meta")} if self.is_spent else {}
        return operation(*arguments, **keywords)
