"""EM routing as it is usually written: the paper's equations on a vote tensor, left to autograd.

It is the baseline of the benchmark and the reference of the tests.
"""

import copy
import math

import torch
from torch import Tensor, nn

from sweeper.vision.layers.em_rounds import WEIGHT_FLOOR
from sweeper.vision.layers.em_routing import BETA_A_SCALE, Capsules, EMRouting
from sweeper.vision.models.model import Model


class PlainEMRouting(nn.Module):
    """Computes what `layer` does, from its parameters."""

    def __init__(self, layer: EMRouting) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, children: Capsules) -> Capsules:
        layer, settings = self.layer, self.layer.settings
        poses = children.poses[:, layer.windows].unflatten(-1, (4, 4))
        activations = children.activations[:, layer.windows, None]
        weight = layer.weight.repeat(poses.shape[2] // len(layer.weight), 1, 1, 1)
        votes = torch.einsum("bpiak,ijkc->bpijac", poses, weight).flatten(-2)
        if layer.offsets is not None:
            votes = votes + layer.offsets[:, None]

        assignments = self._normalise(votes.new_zeros(1, *votes.shape[1:-1]))
        for iteration in range(settings.iterations):
            weights = (assignments * activations + WEIGHT_FLOOR).unsqueeze(-1)
            count = weights.sum(2, keepdim=True)
            mean = (weights * votes).sum(2, keepdim=True) / count
            deviation = (votes - mean).square()
            variance = (weights * deviation).sum(2, keepdim=True) / count + settings.variance_floor
            cost = (layer.beta_u[:, None] + 0.5 * variance.log()) * count * layer.count_scale
            logit = settings.sharpness(iteration) * (BETA_A_SCALE * layer.beta_a - cost.sum(-1))
            if iteration < settings.iterations - 1:
                log_density = -deviation / (2 * variance) - 0.5 * (2 * math.pi * variance).log()
                assignments = self._normalise(nn.functional.logsigmoid(logit) + log_density.sum(-1))
        return Capsules(mean.flatten(1, 3), layer.norm(logit.flatten(1)).sigmoid())

    def _normalise(self, logits: Tensor) -> Tensor:
        """Softmax of [B, P, I, J] in a table of every child against every parent."""
        images, positions, _, types = logits.shape
        windows = self.layer.windows
        position = torch.arange(positions, device=windows.device)[:, None]
        shape = (images, self.layer.child_count, positions, types)
        table = logits.new_full(shape, torch.finfo(logits.dtype).min)
        table[:, windows, position] = logits
        return table.flatten(2).softmax(-1).view(shape)[:, windows, position]


def with_plain_routing(model: Model) -> Model:
    """A copy of `model` that routes in the plain form."""
    plain = copy.deepcopy(model)
    for parent in list(plain.modules()):
        for name, child in parent.named_children():
            if isinstance(child, EMRouting):
                setattr(parent, name, PlainEMRouting(child))
    return plain
