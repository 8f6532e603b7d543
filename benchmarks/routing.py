"""The routing layer alone, forward and backward. Run as `python -m benchmarks.routing`.

Three iterations from 4,608 capsules of 8 dimensions to 10 of 16, at batch 128, squashes included.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from benchmarks import baselines
from benchmarks.harness import Settings, Work, main
from sweeper.vision.layers.routing import RoutedCapsules
from sweeper.vision.layers.squash import squash
from sweeper.vision.training.process import configure

BATCH, POSITIONS, TYPES, CHILD_DIM = 128, 144, 32, 8


def usual_routing(shared: bool, settings: Settings) -> Work:
    layer = baselines.Routing(POSITIONS, TYPES, shared).to(settings.device)
    return _there_and_back(layer, layer.weight)


def sweeper_routing(shared: bool, settings: Settings) -> Work:
    configure(settings.threads)
    layer = RoutedCapsules(POSITIONS, TYPES, CHILD_DIM, 10, 16, shared=shared).to(settings.device)
    return _there_and_back(lambda children: squash(layer(children)), layer.weight)


def _there_and_back(route: Callable[[Tensor], Tensor], weight: Tensor) -> Work:
    shape = (BATCH, POSITIONS, TYPES, CHILD_DIM)
    children = torch.randn(shape, device=weight.device, requires_grad=True)
    return lambda: torch.autograd.grad(route(children).norm(dim=-1).sum(), (children, weight))


if __name__ == "__main__":
    rows = {
        name: (partial(usual_routing, shared), partial(sweeper_routing, shared))
        for name, shared in {"unshared": False, "shared": True}.items()
    }
    main(__doc__, rows)
