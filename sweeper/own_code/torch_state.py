"""What a file may do to torch as it is imported, which would then hold for every other arm too."""

import itertools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from sweeper.own_code.generators import forked_generators

_MOST_STEPS = 3
"""Of an optimiser: enough for a file that tries its model once."""


def guard_torch(undo: ExitStack, on_training: Callable[[], None]) -> None:
    steps = itertools.count(1)

    def count_step(*arguments: Any) -> None:
        if next(steps) > _MOST_STEPS:
            on_training()

    undo.enter_context(register_optimizer_step_pre_hook(count_step))
    # What a file draws at its top level is then the same on every worker.
    undo.enter_context(forked_generators(seed=0))
    undo.callback(torch.set_grad_enabled, torch.is_grad_enabled())
    undo.callback(torch.set_default_dtype, torch.get_default_dtype())
    undo.callback(torch.set_num_threads, torch.get_num_threads())
