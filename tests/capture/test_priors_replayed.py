"""A step through priors can be captured, and ends with the weights of an eager one."""

import pytest

from sweeper.vision.training import scoring
from tests.capture.support import CNN, DATA, DEVICE, checked_path, job

POSED = {"normalise": "moments", "size": 20, "poses": 3}
POOLED = POSED | {"pool_in_training": True}
CAPSULES = {"model": "capsnet", "depth": 2, "width": 4, "reconstruction": "conditional"}


@pytest.mark.parametrize(
    ("arm", "options"),
    [
        (CNN | {"priors": POSED}, {"weight_averaging": 0.9}),
        (CNN | {"priors": {"poses": 2, "pool_in_training": True}}, {"label_smoothing": 0.1}),
        (CNN | {"priors": POOLED}, {"precision": "bfloat16", "loss": "mixup"}),
        (CNN | {"priors": POOLED}, {"loss": {"use": "adversarial", "steps": 1}}),
        (
            CAPSULES | {"decoder": 8, "priors": POOLED},
            {"data": DATA | {"train": "multimnist-sample", "canvas": 36}},
        ),
    ],
    ids=["moments", "poses", "bfloat16", "attack", "pairs"],
)
def test_training(arm, options):
    assert checked_path(job(arm, epochs=1, **options)) == "graph"


def test_scoring(monkeypatch):
    monkeypatch.setitem(scoring._BATCH, DEVICE.type, 4)
    training = job(CNN | {"priors": POSED}, DATA | {"score_size": 34, "score": ["rotated"]})
    assert checked_path(training, "scoring") == "graph"
