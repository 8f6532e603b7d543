"""Classification losses for labels [B, K], each summed over classes and averaged over images."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from sweeper.layers.squash import full_precision


def margin_loss(lengths: Tensor, labels: Tensor) -> Tensor:
    """Sabour et al.'s loss: present classes above 0.9, absent ones below 0.1 at half weight."""
    present = _presence(lengths, labels)
    too_short = F.relu(0.9 - lengths).square()
    too_long = F.relu(lengths - 0.1).square()
    return (present * too_short + 0.5 * (1 - present) * too_long).sum(1).mean()


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return -logits.log_softmax(1).gather(1, labels).mean()


def binary_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    present = _presence(logits, labels)
    return F.binary_cross_entropy_with_logits(logits, present, reduction="none").sum(1).mean()


class Loss(NamedTuple):
    compute: Callable[[Tensor, Tensor], Tensor]
    takes_logits: bool
    """Or else lengths from 0 to 1."""


LOSSES = {
    "margin": Loss(margin_loss, takes_logits=False),
    "cross_entropy": Loss(cross_entropy, takes_logits=True),
    "binary_cross_entropy": Loss(binary_cross_entropy, takes_logits=True),
}
if TYPE_CHECKING:
    LossName = str
else:
    LossName = Literal[*LOSSES]


def loss_of_logits(name: LossName, logits: Tensor, labels: Tensor) -> Tensor:
    """The named loss of unbounded scores. A loss of lengths reads them through a sigmoid."""
    loss, logits = LOSSES[name], full_precision(logits)
    return loss.compute(logits if loss.takes_logits else logits.sigmoid(), labels)


def loss_of_lengths(name: LossName, lengths: Tensor, labels: Tensor, squashed: bool) -> Tensor:
    """The named loss of capsule lengths.

    A squashed length is sigmoid(log n²) of the raw length n, so log n² is a capsule's logit.
    """
    if not LOSSES[name].takes_logits:
        return LOSSES[name].compute(lengths, labels)
    logits = torch.logit(lengths, eps=1e-7) if squashed else 2 * lengths.log()
    return loss_of_logits(name, logits, labels)


def _presence(scores: Tensor, labels: Tensor) -> Tensor:
    return torch.zeros_like(scores).scatter_(1, labels, 1.0)
