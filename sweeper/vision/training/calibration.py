"""Probabilities from any model's scores, and how far they can be trusted.

Capsule lengths are not probabilities, and logits are on whatever scale training left them. So one
temperature is fitted to each model on clean validation data, and then held fixed under every shift.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import scipy
from torch import Tensor

from sweeper.vision.data.adversary import log_odds
from sweeper.vision.metrics import CALIBRATION

BINS = 15
_LEAST_PROBABILITY = 1e-12
"""A model that rules the right class out altogether still gets a finite loss."""
_LOWEST_LOGIT = math.log(1e-37)


def _as_they_are(scores: Tensor) -> Tensor:
    return scores.nan_to_num(neginf=_LOWEST_LOGIT)


def _logarithm(scores: Tensor) -> Tensor:
    return scores.clamp(min=0).log().clamp(min=_LOWEST_LOGIT)


@dataclass(frozen=True)
class Calibration:
    to_logits: Callable[[Tensor], Tensor]
    temperature: float

    @classmethod
    def fitted(cls, scores: Tensor, labels: Tensor) -> Self:
        """With the least log loss on these scores [N, classes] and labels [N, K].

        Probabilities are read through their logarithm. Other scores that can't be negative might
        be lengths, sigmoids or logits, so they get the reading that fits best.
        """
        scores, labels = scores.cpu().double(), labels.cpu()
        readings: list[Callable[[Tensor], Tensor]] = [_as_they_are]
        if scores.min() >= 0:
            readings.append(log_odds if scores.max() <= 1 else _logarithm)
            if (scores.sum(1) - 1).abs().max() < 1e-3:
                readings = [_logarithm]
        fits = {reading: _fit(reading(scores), labels) for reading in readings}
        best = min(fits, key=fits.__getitem__)
        return cls(best, fits[best][1])

    def probabilities(self, scores: Tensor) -> Tensor:
        return (self.to_logits(scores.double()) / self.temperature).softmax(1)


def _fit(logits: Tensor, labels: Tensor) -> tuple[float, float]:
    """The least loss, and the temperature that gives it."""
    logits = logits - logits.amax(1, keepdim=True)
    scale = -float(logits.mean()) or 1.0
    right = float(logits.gather(1, labels).mean())
    if right == 0:
        # With no mistake the best temperature is zero. As in Platt scaling, one is allowed for.
        right = float(logits.mean()) / (len(logits) + 2)

    def loss(log_temperature: float) -> float:
        temperature = scale * math.exp(log_temperature)
        return float((logits / temperature).logsumexp(1).mean()) - right / temperature

    best = scipy.optimize.minimize_scalar(loss, bounds=(-12, 6), options={"xatol": 1e-4})
    return float(best.fun), scale * math.exp(best.x)


def measure(probabilities: Tensor, predicted: Tensor, labels: Tensor) -> dict[str, float]:
    """Log loss in nats, and the expected calibration error. Classes are [N, 1]."""
    probabilities, predicted, labels = probabilities.cpu(), predicted.cpu(), labels.cpu()
    log_loss = -probabilities.gather(1, labels).clamp(min=_LEAST_PROBABILITY).log().mean()
    confidence, is_right = probabilities.amax(1), (predicted == labels)[:, 0]
    bins = (confidence * BINS).long().clamp(max=BINS - 1)
    error = bins.bincount(confidence - is_right.double()).abs().sum() / len(bins)
    return dict(zip(CALIBRATION, (float(log_loss), float(error)), strict=True))
