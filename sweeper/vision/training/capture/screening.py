"""Watches a run of the work for operations that a graph can't hold."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from sweeper.vision.training.capture.python_state import Uncapturable

_KNOWN_LIBRARIES = ("aten", "prim", "prims", "profiler", "torchvision")


class Screening(TorchDispatchMode):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.borrowed: list[Tensor] = []
        """The tensors that the work found ready. A graph knows only their addresses, so they must
        outlive it, even if they fall out of a cache."""
        self._device = device
        self._addresses: set[int] = set()
        self._complaint = ""

    def raise_complaint(self) -> None:
        if self._complaint:
            raise Uncapturable(self._complaint)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        inputs = _tensors((args, kwargs))
        self.borrowed += [tensor for tensor in inputs if self._is_new(tensor)]
        outputs: list[Tensor] = []
        try:
            result = func(*args, **kwargs or {})
            outputs = _tensors(result)
        finally:
            if not self._complaint and (fault := self._fault(func, inputs, outputs)):
                self._complaint = f"{func.overloadpacket} {fault}"
        for tensor in outputs:
            self._is_new(tensor)
        return result

    def _is_new(self, tensor: Tensor) -> bool:
        known = len(self._addresses)
        if tensor.layout is torch.strided:
            self._addresses.add(tensor.untyped_storage().data_ptr())
        return len(self._addresses) > known

    def _fault(self, func: Any, inputs: list[Tensor], outputs: list[Tensor]) -> str | None:
        here = [t for t in inputs + outputs if t.device.type == self._device.type]
        elsewhere = [t for t in inputs + outputs if t.device.type != self._device.type]
        if func.namespace not in _KNOWN_LIBRARIES:
            return "is not one of torch's own operations"
        if not here:
            is_random = elsewhere and torch.Tag.nondeterministic_seeded in func.tags
            return "draws random numbers on the CPU" if is_random else None
        if any(tensor.numel() > 1 for tensor in elsewhere):
            return "uses a tensor on the CPU"
        if func is torch.ops.aten.index.Tensor:
            has_open_shape = any(index.dtype == torch.bool for index in inputs[1:])
        else:
            has_open_shape = torch.Tag.dynamic_output_shape in func.tags
        if has_open_shape or torch.Tag.data_dependent_output in func.tags:
            return "reads a value back from the device"
        return None


def _tensors(nested: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, Tensor)]
