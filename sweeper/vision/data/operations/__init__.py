"""Changes to images, each a name and a magnitude, for scored sets, augmentation and probes."""

from sweeper.vision.data.operations.operation import Corruption, Operation
from sweeper.vision.data.operations.table import CORRUPTIONS, OPERATIONS, SUITE

__all__ = ["CORRUPTIONS", "OPERATIONS", "SUITE", "Corruption", "Operation"]
