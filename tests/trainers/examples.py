"""For each kind of arm, a tiny spec with the one arm `a`. The contract suite runs them all.

The arm must search an option that matters, and its result must depend on the seed.
"""

import random

from tests.support import tiny_spec

_RATE = {"min": 0.01, "max": 0.1, "log": True}


def _plain(arm):
    metrics = {"val/loss": {"goal": "min"}}
    return {"name": "plain", "objective": "val/loss", "metrics": metrics, "arms": {"a": arm}}


def noisy_bowl(lr: float):
    return {"val/loss": (lr - 0.03) ** 2 + random.random() / 1000}


EXAMPLES = {
    "model": tiny_spec(arms={"a": {"model": "cnn", "depth": 2, "width": 4}}),
    "function": _plain({"function": "tests.trainers.examples:noisy_bowl", "lr": _RATE}),
}
