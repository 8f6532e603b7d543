"""Data sets and their shifts, as tensors on the training device."""

from sweeper.vision.data.augment import Augment
from sweeper.vision.data.batches import TrainingSet
from sweeper.vision.data.catalog import fetch, inventory
from sweeper.vision.data.loading import Data, describe, load
from sweeper.vision.data.options import DataOptions
from sweeper.vision.data.own.source import reading_once
from sweeper.vision.data.shifts.shift import ScoredSet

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
