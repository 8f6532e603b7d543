"""What a spec says of image classifiers. Queries import this file, so it needs no torch."""

from collections.abc import Mapping
from typing import Any

from sweeper.spec.space import nest

COMPONENTS = {
    "training.loss": "sweeper.vision.spec.components:LOSS",
    "training.optimizer": "sweeper.vision.spec.components:OPTIMIZER",
    "training.schedule": "sweeper.vision.spec.components:SCHEDULE",
    "training.transform": "sweeper.vision.spec.components:TRANSFORM",
}
PART_LR = "training.part_lr."


def split_training(values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Flat values as the model's options and the training options."""
    nested = nest(values)
    training = nested.pop("training", {})
    return nested, training
