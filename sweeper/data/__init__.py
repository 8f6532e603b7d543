"""Data sets and their shifts, as tensors on the training device."""

from sweeper.data.augment import Augment
from sweeper.data.batches import TrainingSet
from sweeper.data.catalog import fetch, inventory
from sweeper.data.data_options import DataOptions
from sweeper.data.loading import Data, describe, load
from sweeper.data.scored_set import ScoredSet
from sweeper.data.sources.custom.own_images import reading_once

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
    "reading_once",
]
