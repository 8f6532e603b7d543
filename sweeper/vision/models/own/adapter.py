"""The user's module as a `Model`, called just as a plain PyTorch script would call it."""

import json
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from sweeper.vision.layers.losses import LossName, loss_of_logits
from sweeper.vision.layers.squash import full_precision
from sweeper.vision.models.model import Model

_AS_JSON = ".json"


class CustomModel(Model):
    # People flatten with `view`, which refuses what channels-last weights give.
    takes_channels_last = False

    def __init__(self, module: nn.Module, loss: LossName, scores_are: str) -> None:
        super().__init__()
        self.module = module
        self.loss_name, self.scores_are = loss, scores_are
        self._recurrent = recurrent_layers(module)

    def forward(self, images: Tensor) -> Tensor:
        if len(images) == 1 and not self.training:
            # The last batch of a set may hold one image, whose dimension `squeeze()` would take.
            return self.forward(images.expand(2, -1, -1, -1))[:1]
        with differentiable(self._recurrent):
            scores = scores_in(self.module(plain(images)), self.training)
        return scores.reshape(1, -1) if len(images) == 1 else scores

    def score_loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        return loss_of_logits(self.loss_name, self.logits(scores), labels)

    def logits(self, scores: Tensor) -> Tensor:
        if self.scores_are == "logits":
            return scores
        scores = full_precision(scores)
        if self.scores_are == "probabilities" and self.loss_name == "cross_entropy":
            return scores.clamp_min(torch.finfo(scores.dtype).tiny).log()
        # The losses that treat each class on its own undo this with a sigmoid.
        return torch.logit(scores, eps=1e-7)

    def state_dict(self, *arguments: Any, **keywords: Any) -> Any:
        """As dense tensors alone, which is all that safetensors stores."""
        state = super().state_dict(*arguments, **keywords)
        for key, value in list(state.items()):
            if not isinstance(value, Tensor):
                text = json.dumps(state.pop(key)).encode()
                state[key + _AS_JSON] = torch.tensor(list(text), dtype=torch.uint8)
            elif value.layout is not torch.strided:
                state[key] = value.to_dense()
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any], *rest: Any, **keywords: Any) -> Any:
        state: Any = OrderedDict(state_dict)
        # The versions of the layers, which safetensors doesn't keep and some layers insist on.
        state._metadata = vars(super().state_dict())["_metadata"]
        for key in [key for key in state if key.endswith(_AS_JSON)]:
            state[key.removesuffix(_AS_JSON)] = json.loads(bytes(state.pop(key).tolist()))
        device = next(self.parameters(), torch.empty(0)).device
        for prefix, layer in self.named_modules():
            for name, buffer in dict(layer._buffers.items()).items():
                if (stored := state.get(key := f"{prefix}.{name}")) is None:
                    continue
                if buffer is None or buffer.numel() == 0:  # Training gave it its shape.
                    setattr(layer, name, torch.empty_like(stored, device=device))
                elif buffer.layout is not torch.strided:
                    state[key] = stored.to_sparse(layout=buffer.layout)
        return super().load_state_dict(state, *rest, **keywords)


def plain(images: Tensor) -> Tensor:
    """A copy, which the module may change in place, with the strides that a `DataLoader` gives.

    `contiguous` would not do: with one channel, it leaves channels-last strides as they are.
    """
    return images.clone(memory_format=torch.contiguous_format)


def scores_in(output: Any, training: bool) -> Any:
    """What is called `logits` or, in training, comes before the auxiliary outputs."""
    if isinstance(output, Mapping):
        return output.get("logits", output)
    if training and isinstance(output, tuple | list) and not hasattr(output, "logits"):
        return output[0]
    return getattr(output, "logits", output)


class KeptModes:
    """Stands in for the module's `train`, whoever calls that: scoring, an attack or a loss.

    A part that was put in eval mode stays so while it is frozen, and a single layer that the
    constructor put there stays so for good. A trainable part that merely came in eval mode, as
    pretrained ones often do, is switched like the rest.
    """

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._resting = [child for child in module.modules() if not child.training]
        self._decided_by_class: list[nn.Module] = []
        # Layers that were taken from a model in eval mode come with its convolutions in that mode.
        is_borrowed = any(
            weight.requires_grad and weight.dim() > 1
            for child in self._resting
            for weight in child.parameters(recurse=False)
        )
        self._singled_out = [
            layer
            for parent in module.modules()
            for layer in (parent.children() if parent.training and not is_borrowed else ())
            if not (layer.training or _is_frozen(layer) or any(True for _ in layer.children()))
        ]

    @classmethod
    def install(cls, module: nn.Module) -> None:
        if not isinstance(vars(module).get("train"), cls):
            vars(module)["train"] = cls(module)

    def __call__(self, mode: bool = True) -> Any:
        module = self._module
        if module.training:
            resting = (child for child in module.modules() if not child.training)
            self._resting = [child for child in resting if child not in self._decided_by_class]
        result = type(module).train(module, mode)
        if mode:
            # What the module's own `train` leaves in eval mode is for that method to release.
            self._decided_by_class = [child for child in module.modules() if not child.training]
            frozen = (child for child in self._resting if child is not module and _is_frozen(child))
            kept = {*self._singled_out, *(layer for child in frozen for layer in child.modules())}
            for child in kept.intersection(self._resting):
                child.training = False
        return result


def _is_frozen(child: nn.Module) -> bool:
    return {weight.requires_grad for weight in child.parameters()} == {False}


def recurrent_layers(module: nn.Module) -> list[nn.Module]:
    return [layer for layer in module.modules() if isinstance(layer, nn.RNNBase)]


@contextmanager
def differentiable(recurrent: list[nn.Module]) -> Iterator[None]:
    """cuDNN has no backward pass for a recurrent layer in eval mode, and torch's own form has."""
    if not torch.is_grad_enabled() or all(layer.training for layer in recurrent):
        yield
        return
    was_enabled, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = was_enabled
