"""How many operations a training step takes. Run as `python -m benchmarks.operations`.

An operation is a call that reaches torch's dispatcher below autograd and may start a kernel, so
views and bare allocations don't count. Each step is a GPU's, run on the CPU. Sweeper's has the
plain forms and fused Adam, and the baseline has the multi-tensor Adam that torch uses there.
"""

from collections import Counter
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks import baselines
from benchmarks.plain_em_routing import with_plain_routing
from sweeper.vision.layers.kernels.switch import fast_kernels
from sweeper.vision.models import registry
from sweeper.vision.task import Batch, Task
from sweeper.vision.training.process import place

TASKS = {"cnn": Task(40), "capsnet": Task(40), "em_capsnet_small": Task(32, channels=2, classes=5)}
_FREE = {"_unsafe_view", "promote_types", "empty", "empty_like", "empty_strided", "new_empty"}
_FREE |= {"_local_scalar_dense"}  # Adam reads its count of steps, which lives on the host.


class Operations(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()

    def __torch_dispatch__(self, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = call.overloadpacket.__name__
        if call.namespace == "aten" and not call.is_view and name not in _FREE:
            self.counts[name] += 1
        return call(*args, **kwargs or {})


def operations_in_a_step(name: str, is_baseline: bool = False) -> Counter[str]:
    task = TASKS[name]
    model = place(registry.build(name, {}, task), "cpu")
    # Few enough that the CPU, like a GPU, routes them all at once.
    images = torch.rand(2, task.channels, task.image_size, task.image_size)
    labels = torch.tensor([0, 1])
    arguments: Any = Batch(images, labels[:, None], images[:, None]), torch.zeros(())
    if is_baseline and hasattr(baselines, name):
        model, arguments = getattr(baselines, name)(task.image_size), (images, labels)
    elif is_baseline:
        model = with_plain_routing(model)
    optimizer = torch.optim.Adam(model.parameters(), foreach=is_baseline, fused=not is_baseline)
    for _ in range(2):  # The first step also makes the optimiser's state.
        optimizer.zero_grad()
        with fast_kernels(False), Operations() as operations:
            model.loss(*arguments).backward()
            optimizer.step()
    return operations.counts


if __name__ == "__main__":
    for name in TASKS:
        ours, usual = (operations_in_a_step(name, is_baseline) for is_baseline in (False, True))
        print(f"{name}: {ours.total():,} operations, against the baseline's {usual.total():,}")
