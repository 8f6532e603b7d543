"""Balanced accuracy, F1, AUROC and the user's own metrics, from a model's answers on one set.

Each is a mean over the classes that the set has, so that all models are judged on the same ones.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import scipy

from sweeper.errors import InputError
from sweeper.user_code import describe_error, import_reference

_RESAMPLES, _GUESSES = 1000, 200

Measure = Callable[[np.ndarray], float]
"""From how many times each image counts [N]. It is NaN where the metric has no value."""


class Answers(NamedTuple):
    labels: np.ndarray
    """[N]."""
    predicted: np.ndarray
    """[N]."""
    log_odds: np.ndarray
    """[N, classes], of the calibrated probabilities. These don't tie where those round to 1."""

    @classmethod
    def from_logits(cls, labels: np.ndarray, logits: np.ndarray) -> Self:
        return cls(labels, logits.argmax(1), log_odds_of(logits))


def log_odds_of(logits: np.ndarray) -> np.ndarray:
    """float32 [N, classes]: each class against all the others, under a softmax."""
    top = np.arange(len(logits)), logits.argmax(1)
    others = logits - logits[top][:, None]
    others[top] = -np.inf
    rest = scipy.special.logsumexp(others, axis=1)
    log_shares = others - np.logaddexp(0, rest)[:, None]
    log_odds = log_shares - np.log1p(-np.exp(log_shares))
    log_odds[top] = -rest
    # Rounded, so that a class that shares the top place ties with it.
    return log_odds.round(12).astype(np.float32)


def probabilities_of(log_odds: np.ndarray) -> np.ndarray:
    shares = scipy.special.expit(log_odds.astype(float))
    return shares / shares.sum(1, keepdims=True)


def _balanced_accuracy(answers: Answers) -> Measure:
    def measure(times: np.ndarray) -> float:
        right, sizes, _ = _counts(answers, times)
        return float(np.mean(right / sizes))

    return measure


def _f1(answers: Answers) -> Measure:
    def measure(times: np.ndarray) -> float:
        right, sizes, named = _counts(answers, times)
        return float(np.mean(2 * right / (sizes + named)))

    return measure


def _counts(answers: Answers, times: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each class that is present: its right answers, its images, and how often it is named."""
    labels, predicted, log_odds = answers
    count = partial(np.bincount, minlength=log_odds.shape[1])
    sizes, right = count(labels, times), count(labels, times * (labels == predicted))
    return right[sizes > 0], sizes[sizes > 0], count(predicted, times)[sizes > 0]


def _auroc(answers: Answers) -> Measure:
    """Each class against the rest. A tie counts as half. The images are sorted only once."""
    present, labels = np.unique(answers.labels, return_inverse=True)
    scores = answers.log_odds.T[present]
    order = scores.argsort(axis=1)
    is_other = labels[order] != np.arange(len(present))[:, None]
    ties = np.empty((2, len(labels)), int)  # where each image's score begins and ends in `order`
    for label, own in enumerate(scores):
        ranked, rows = own[order[label]], labels == label
        ties[:, rows] = ranked.searchsorted(own[rows]), ranked.searchsorted(own[rows], "right")

    def measure(times: np.ndarray) -> float:
        others_below = np.zeros((len(present), len(labels) + 1))
        np.cumsum(times[order] * is_other, axis=1, out=others_below[:, 1:])
        wins = np.bincount(labels, times * others_below[labels, ties].mean(axis=0))
        sizes = np.bincount(labels, times)
        pairs = sizes * (sizes.sum() - sizes)
        return float(np.mean(wins[pairs > 0] / pairs[pairs > 0])) if pairs.any() else math.nan

    return measure


_BUILT_IN = {"balanced_accuracy": _balanced_accuracy, "f1": _f1, "auroc": _auroc}


def _own(reference: str, answers: Answers) -> Measure:
    function, probabilities = import_reference(reference), probabilities_of(answers.log_odds)

    def measure(times: np.ndarray) -> float:
        rows = np.repeat(np.arange(len(times)), times)
        labels = answers.labels[rows]
        try:
            return float(function(labels, probabilities[rows]))
        except Exception as error:
            if len(np.unique(labels)) < probabilities.shape[1]:
                return math.nan  # Many a metric needs every class.
            raise InputError(
                f"data.metrics: {reference} should take NumPy arrays of labels [N] and "
                f"probabilities [N, classes], and return one number. {describe_error(error)}"
            ) from error

    return measure


def _measure(entry: str, answers: Answers) -> Measure:
    return _BUILT_IN[entry](answers) if entry in _BUILT_IN else _own(entry, answers)


def value_of(entry: str, answers: Answers) -> float:
    """Of an entry of `data.metrics`."""
    return _measure(entry, answers)(np.ones(len(answers.labels), int))


def resampled(entry: str, answers: Answers, source: np.ndarray) -> np.ndarray:
    """Its values in a bootstrap of whole sources. Every model gets the same draws, so they pair."""
    objects = np.unique(source, return_inverse=True)[1]
    count, measure = objects.max() + 1, _measure(entry, answers)
    # NumPy promises that this generator's stream never changes.
    random, values = np.random.RandomState(0), np.full(_RESAMPLES, np.nan, np.float32)
    for draw in range(_RESAMPLES):
        times = np.bincount(random.randint(count, size=count), minlength=count)[objects]
        # With one class left, balanced accuracy would be another metric.
        if np.ptp(answers.labels[times > 0]) or not np.ptp(answers.labels):
            values[draw] = measure(times)
    return values


def blind_answers(labels: np.ndarray, source: np.ndarray, classes: int, seed: int) -> Answers:
    """Each source gets a class at random, in proportion. With seed 0, all get the commonest."""
    objects = np.unique(source, return_inverse=True)[1]
    noise = np.random.RandomState(seed).gumbel(size=(objects.max() + 1, classes))[objects]
    sizes = np.bincount(labels, minlength=classes)
    return Answers.from_logits(labels, np.log(sizes + 1e-9) + noise * (seed > 0))


def guessed(entry: str, answers: Answers, source: np.ndarray) -> np.ndarray:
    """Its value for always naming the commonest class, and then for many random guesses."""
    blind = partial(blind_answers, answers.labels, source, answers.log_odds.shape[1])
    return np.array([value_of(entry, blind(seed)) for seed in range(1 + _GUESSES)], np.float32)


def chance(name: str, labels: np.ndarray, source: np.ndarray) -> tuple[float, float]:
    """The most that guessing can expect of a built-in metric, and about its standard error."""
    sizes = np.unique(np.unique(np.stack([labels, source]), axis=1)[0], return_counts=True)[1]
    classes, total = len(sizes), sizes.sum()
    if classes == 1:
        return 1, 0
    variances = {
        "balanced_accuracy": (1 - 1 / classes) ** 2 / classes / sizes,
        "f1": (1 - sizes / total) ** 2 / total,
        "auroc": (total + 1) / (12 * sizes * (total - sizes)),
    }
    error = math.sqrt(variances[name].sum() / (classes * (classes - 1)))
    return 0.5 if name == "auroc" else 1 / classes, error
