"""The global random generators that a model may draw from: torch's, NumPy's and Python's."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def seed_generators(seed: int, *, cuda: bool = True) -> None:
    (torch.manual_seed if cuda else torch.default_generator.manual_seed)(seed)
    np.random.seed(seed)
    random.seed(seed)


@contextmanager
def forked_generators(
    seed: int | None = None, device: torch.device | None = None
) -> Iterator[None]:
    """Draws inside, from `seed` if one is given, leave the caller's numbers as they were."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    on_gpu = device is not None and device.type == "cuda"
    try:
        with torch.random.fork_rng([device] if on_gpu else []):
            if seed is not None:
                seed_generators(seed, cuda=on_gpu)
            yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)
