"""Data sets and their shifts, as tensors on the training device."""

from sweeper.data.augment import Augment
from sweeper.data.catalog import fetch, inventory
from sweeper.data.loading import Data, describe, load
from sweeper.data.options import DataOptions
from sweeper.data.scored import ScoredSet
from sweeper.data.training import TrainingSet

__all__ = [
    "Augment",
    "Data",
    "DataOptions",
    "ScoredSet",
    "TrainingSet",
    "describe",
    "fetch",
    "inventory",
    "load",
]
