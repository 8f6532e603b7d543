"""The audit's warnings about data."""

import pytest

from sweeper.spec.resolve import resolve
from sweeper.vision.audit.images import ALIKE, shifts_seen_in_training
from sweeper.vision.data.catalog import SCORED_SETS
from sweeper.vision.data.operations import OPERATIONS


def warnings(augment, score, shift=6):
    data = {"train": "mnist-sample", "score": score, "shift": shift}
    arms = {"plain": {"model": "cnn"}, "mine": {"model": "cnn", "training": {"augment": augment}}}
    sweep = resolve({"name": "a", "data": data, "arms": arms})
    return [message for _, message in shifts_seen_in_training(sweep)]


@pytest.mark.parametrize(
    ("augment", "score", "wanted"),
    [
        (
            {"rotation": [False, True]},
            ["affnist", "fgsm"],
            "rotation in mine, and the sweep scores affnist.",
        ),
        (
            {"erasure": {"min": 0, "max": 2}},
            ["corruptions"],
            "erasure in mine, and the sweep scores occlusion.",
        ),
        (
            {"corruption": ["none", {"value": ["shot-noise", "edges"]}]},
            [{"name": "grain", "set": "gaussian-noise", "severity": [1, 2]}],
            "shot-noise in mine, and the sweep scores grain.",
        ),
        ({}, ["translate"], "data.shift in plain and mine, and the sweep scores translate."),
    ],
)
def test_a_shift_that_training_has_seen_is_named(augment, score, wanted):
    [warning] = warnings(augment, score)
    assert wanted in warning


def test_unrelated_or_idle_augmentation_passes():
    assert not warnings({"flip": True, "shift": True, "rotation": 0}, ["corruptions", "affnist"])
    assert not warnings({"corruption": "fog", "severity": 0}, ["fog", "translate"], shift=0)


def test_every_operation_but_mirroring_resembles_a_scored_set():
    named = set().union(*ALIKE)
    assert set(OPERATIONS) - named == {"flip"}
    assert named - {*OPERATIONS, *SCORED_SETS} == {"data.shift", "priors.pool_in_training"}
