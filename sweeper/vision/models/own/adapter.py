"""The user's module as a `Model`, called just as a plain PyTorch script would call it."""

import json
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from sweeper.vision.layers.losses import LossName, loss_of_logits
from sweeper.vision.layers.squash import full_precision
from sweeper.vision.models.model import Model
from sweeper.vision.models.own.modes import differentiable, recurrent_layers
from sweeper.vision.task import Batch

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

    def loss(self, batch: Batch, progress: Tensor) -> Tensor:
        return self.score_loss(batch.pooled(self(batch.images)), batch.targets)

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
