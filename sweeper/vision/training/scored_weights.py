"""Weights that are scored in place of those being trained: an average, or an optimiser's own."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


class MovingAverage:
    """Of the weights and the norms' statistics. A mask or a counter has no meaningful average."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self.restart()

    def restart(self) -> None:
        self.tensors = {name: t.detach().clone() for name, t in _averaged(self._model).items()}

    @torch.no_grad()
    def update(self, share: float | Tensor) -> None:
        latest = _averaged(self._model)
        for name, tensor in latest.items():
            if name not in self.tensors or self.tensors[name].shape != tensor.shape:
                self.tensors[name] = tensor.clone()  # Training gave it its shape.
        averages, weights = [self.tensors[name] for name in latest], list(latest.values())
        if isinstance(share, Tensor):
            for average, weight in zip(averages, weights, strict=True):
                average.lerp_(weight, share)
        else:
            torch._foreach_lerp_(averages, weights, share)

    @torch.no_grad()
    def put_in(self) -> None:
        for name, tensor in _averaged(self._model).items():
            tensor.copy_(self.tensors[name])


@contextmanager
def weights_put_back(model: nn.Module) -> Iterator[None]:
    """To the bit, so that training doesn't depend on how often it is evaluated."""
    counts = [b for name, b in model.named_buffers() if name.endswith("num_batches_tracked")]
    trained = [(t, t.detach().clone()) for t in (*_averaged(model).values(), *counts)]
    try:
        yield
    finally:
        for tensor, values in trained:
            tensor.detach().copy_(values)


def learning_norms(model: nn.Module) -> list[_BatchNorm]:
    norms = (layer for layer in model.modules() if isinstance(layer, _BatchNorm))
    return [norm for norm in norms if norm.training and norm.track_running_stats]


@torch.no_grad()
def measure_statistics(model: nn.Module, norms: list[_BatchNorm], images: Iterable[Tensor]) -> None:
    """Sets the norms' statistics to their means over these batches, at the present weights."""
    with ExitStack() as undo:
        for norm in norms:
            undo.callback(vars(norm).update, momentum=norm.momentum, training=False)
        for count, batch in enumerate(images, 1):
            model.eval()
            for norm in norms:
                norm.momentum, norm.training = 1 / count, True
            model(batch)


def _averaged(model: nn.Module) -> dict[str, Tensor]:
    statistics = {n: b for n, b in model.named_buffers() if "running_" in n.rpartition(".")[2]}
    return {
        name: tensor
        for name, tensor in (dict(model.named_parameters()) | statistics).items()
        if tensor.layout is torch.strided and (tensor.is_floating_point() or tensor.is_complex())
    }
