"""Classification losses for labels [B, K], each summed over classes and averaged over images."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from sweeper.layers.squash import full_precision

LossName = Literal["margin", "cross_entropy", "binary_cross_entropy"]


def loss_of_logits(name: LossName, logits: Tensor, labels: Tensor) -> Tensor:
    """The named loss of unbounded scores. The margin loss reads them through a sigmoid."""
    logits = full_precision(logits)
    if name == "margin":
        return margin_loss(logits.sigmoid(), labels)
    if name == "cross_entropy":
        return -logits.log_softmax(1).gather(1, labels).mean()
    present = _presence(logits, labels)
    return F.binary_cross_entropy_with_logits(logits, present, reduction="none").sum(1).mean()


def loss_of_lengths(name: LossName, lengths: Tensor, labels: Tensor, squashed: bool) -> Tensor:
    """The named loss of capsule lengths.

    A squashed length is sigmoid(log n²) of the raw length n, so log n² is a capsule's logit.
    """
    if name == "margin":
        return margin_loss(lengths, labels)
    logits = torch.logit(lengths, eps=1e-7) if squashed else 2 * lengths.log()
    return loss_of_logits(name, logits, labels)


def margin_loss(lengths: Tensor, labels: Tensor) -> Tensor:
    """Sabour et al.'s loss: present classes above 0.9, absent ones below 0.1 at half weight."""
    present = _presence(lengths, labels)
    too_short = F.relu(0.9 - lengths).square()
    too_long = F.relu(lengths - 0.1).square()
    return (present * too_short + 0.5 * (1 - present) * too_long).sum(1).mean()


def _presence(scores: Tensor, labels: Tensor) -> Tensor:
    return torch.zeros_like(scores).scatter_(1, labels, 1.0)
