"""Metrics as a user would write them."""

import numpy as np


def brier(labels, probabilities):
    return np.mean((probabilities[:, 1] - labels) ** 2)


def by_class(labels, probabilities):
    return probabilities.mean(axis=0)


def undefined(labels, probabilities):
    return float("nan")
