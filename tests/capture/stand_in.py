"""What a CUDA graph does, on the CPU: the same operations on the same memory, and no Python.

It can't show the rules of streams, CUDA's random numbers or any speed.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


class RecordedGraph(TorchDispatchMode):
    def __init__(self, device):
        super().__init__()
        self._operations = []

    def warm_up(self, work):
        work()

    def capture(self, work):
        with self:
            return work()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        # Aliases keep the present shapes and addresses, whatever becomes of the tensors.
        arguments = tree_map_only(torch.Tensor, _alias, (args, kwargs or {}))
        result = func(*args, **kwargs or {})
        is_view = func.is_view or torch.Tag.inplace_view in func.tags
        if not is_view and func.namespace != "profiler":
            self._operations.append((func, arguments, [_alias(t) for t in _tensors(result)]))
        return result

    @torch.no_grad()
    def replay(self):
        for func, (args, kwargs), outputs in self._operations:
            for output, fresh in zip(outputs, _tensors(func(*args, **kwargs)), strict=False):
                if output.data_ptr() != fresh.data_ptr():
                    output.copy_(fresh)


def _alias(tensor):
    return tensor.detach()


def _tensors(nested):
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, torch.Tensor)]
