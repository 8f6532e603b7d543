"""Classification losses, each summed over classes and averaged over images.

Labels are whole numbers [B, K], or soft: floats [B, classes] that say how far each class is
present. The loss of a mixture of labels is the same mixture of their losses.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from sweeper.vision.layers.squash import full_precision
from sweeper.vision.task import Batch


def margin_loss(lengths: Tensor, labels: Tensor) -> Tensor:
    """Sabour et al.'s loss: present classes above 0.9, absent ones below 0.1 at half weight."""
    if labels.is_floating_point():
        too_short, too_long = F.relu(0.9 - lengths).square(), F.relu(lengths - 0.1).square()
        return (labels * too_short + 0.5 * (1 - labels) * too_long).sum(1).mean()
    # Each class has only one of the two terms. Its slope holds the root of its weight in the mean.
    lengths, root = full_precision(lengths), lengths.shape[0] ** -0.5
    margins = torch.full_like(lengths, 0.1).scatter(1, labels, 0.9)
    absent, present = root * 0.5**0.5, -root
    fall = (absent - present) / (0.9 - 0.1)
    slopes = torch.rsub(margins, absent + 0.1 * fall, alpha=fall)  # one operation, not two
    misses = F.relu((lengths - margins) * slopes)
    return F.mse_loss(misses, torch.zeros_like(misses), reduction="sum")


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    likelihoods = logits.log_softmax(1)
    if not labels.is_floating_point():
        return -likelihoods.gather(1, labels).mean()
    # An absent class may have a likelihood of minus infinity.
    return -(labels * likelihoods.where(labels > 0, 0)).sum() / labels.sum()


def binary_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    present = presence(labels, logits.shape[1]).to(logits.dtype)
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


def batch_loss(batch: Batch, loss: Callable[[Tensor, Tensor], Tensor], scores: Tensor) -> Tensor:
    """Any such loss of the batch's scores, with its poses pooled and its images weighted."""
    scores = batch.pooled(scores)
    if batch.weights is None:
        return loss(scores, batch.targets)
    # Each image as a batch of its own, so that no loss needs to know of weights.
    targets = presence(batch.targets, scores.shape[1])
    return (batch.weights * torch.vmap(loss)(scores[:, None], targets[:, None])).mean()


def loss_of_logits(name: LossName, logits: Tensor, labels: Tensor) -> Tensor:
    """The named loss of unbounded scores. A loss of lengths reads them through a sigmoid."""
    loss, logits = LOSSES[name], full_precision(logits)
    return loss.compute(logits if loss.takes_logits else logits.sigmoid(), labels)


def loss_of_lengths(name: LossName, lengths: Tensor, labels: Tensor, squashed: bool) -> Tensor:
    """The named loss of capsule lengths."""
    if not LOSSES[name].takes_logits:
        return LOSSES[name].compute(lengths, labels)
    return loss_of_logits(name, logits_of_lengths(lengths, squashed), labels)


def logits_of_lengths(lengths: Tensor, squashed: bool) -> Tensor:
    """A squashed length is sigmoid(log n²) of the raw length n, so log n² is a capsule's logit."""
    return torch.logit(lengths, eps=1e-7) if squashed else 2 * lengths.log()


def presence(labels: Tensor, classes: int) -> Tensor:
    """Labels of either kind as soft labels."""
    if labels.is_floating_point():
        return labels
    return torch.zeros(len(labels), classes, device=labels.device).scatter_(1, labels, 1.0)
