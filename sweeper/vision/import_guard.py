"""What a file may do to torch as it is imported, which would then hold for every other arm too."""

import itertools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from torch.optim.optimizer import register_optimizer_step_pre_hook

from sweeper.vision.generators import forked_generators
from sweeper.vision.switches import kept_apart, noting_switches

_MOST_STEPS = 3
"""Of an optimiser: enough for a file that tries its model once."""


def guard_torch(undo: ExitStack, reference: str, on_training: Callable[[], None]) -> None:
    steps = itertools.count(1)

    def count_step(*arguments: Any) -> None:
        if next(steps) > _MOST_STEPS:
            on_training()

    undo.enter_context(register_optimizer_step_pre_hook(count_step))
    # What a file draws at its top level is then the same on every worker.
    undo.enter_context(forked_generators(seed=0))
    undo.enter_context(kept_apart())
    undo.enter_context(noting_switches(reference))
