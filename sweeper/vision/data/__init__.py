"""Data sets and their shifts, as tensors on the training device."""

from sweeper.vision.data.augment import Augment
from sweeper.vision.data.batches import TrainingSet
from sweeper.vision.data.catalog import fetch, inventory
from sweeper.vision.data.data_options import DataOptions
from sweeper.vision.data.loading import Data, describe, load
from sweeper.vision.data.scored_set import ScoredSet
from sweeper.vision.data.sources.custom.own_images import reading_once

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
