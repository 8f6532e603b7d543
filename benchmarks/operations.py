"""How many operations a training step takes. Run as `python -m benchmarks.operations`.

An operation is a call that reaches torch's dispatcher below autograd and may start a kernel, so
views and bare allocations don't count. The step is a GPU's, run on the CPU: forward in bfloat16,
backward and fused Adam, in channels-last and without the CPU's fast kernels.
"""

from collections import Counter
from typing import Any
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from sweeper.vision.layers.kernels import switch
from sweeper.vision.models import registry
from sweeper.vision.task import Batch, Task
from sweeper.vision.training.process import place

TASKS = {"cnn": Task(40), "capsnet": Task(40), "em_capsnet_small": Task(32, channels=2, classes=5)}
_FREE = {"_unsafe_view", "promote_types", "empty", "empty_like", "empty_strided", "new_empty"}


class Operations(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()

    def __torch_dispatch__(self, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = call.overloadpacket.__name__
        if call.namespace == "aten" and not call.is_view and name not in _FREE:
            self.counts[name] += 1
        return call(*args, **kwargs or {})


def operations_in_a_step(name: str) -> Counter[str]:
    task = TASKS[name]
    model = place(registry.build(name, {}, task), "cpu")
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    # Few enough that the CPU, like a GPU, routes them all at once.
    images = torch.rand(2, task.channels, task.image_size, task.image_size)
    batch, progress = Batch(images, torch.tensor([[0], [1]]), images[:, None]), torch.zeros(())
    for _ in range(2):  # The first step also makes the optimiser's state.
        optimizer.zero_grad()
        with patch.object(switch, "_ARE_ON", False), Operations() as operations:
            with torch.autocast("cpu", torch.bfloat16):
                loss = model.loss(batch, progress)
            loss.backward()
            optimizer.step()
    return operations.counts


if __name__ == "__main__":
    for name in TASKS:
        counts = operations_in_a_step(name)
        commonest = ", ".join(f"{count} {operation}" for operation, count in counts.most_common(5))
        print(f"{name}: {counts.total():,} operations, among them {commonest}")
