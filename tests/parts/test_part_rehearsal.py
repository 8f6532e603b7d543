"""What `check` finds by taking a few steps with the user's parts."""

import pytest

from sweeper.errors import InputError
from sweeper.trainer import Rehearsal
from sweeper.vision.training.rehearsal import rehearse
from tests.parts.support import OWN, sweep_of
from tests.parts.test_part_specs import WAYS_TO_WRITE

FLIP = "torchvision.transforms.v2:RandomHorizontalFlip"


def checked(training):
    return rehearse(sweep_of(training), thorough=True)


@pytest.mark.parametrize(
    "training",
    [
        *WAYS_TO_WRITE[2::3],
        {"loss": {"vary": [{"use": f"{OWN}:mixup", "alpha": {"min": 1, "max": 2}}, "mixup"]}},
        {"optimizer": [f"{OWN}:Quirky", "adam"], "lr": [0.1, 1]},
        {"transform": {"use": FLIP, "p": [0.1, 0.2]}},
    ],
)
def test_sound_parts_pass_quietly(training):
    assert checked(training) == Rehearsal([], [])


def test_a_part_that_cannot_take_a_step_is_caught():
    with pytest.raises(InputError, match=r"every trial would fail.*shape \[2\]"):
        checked({"loss": f"{OWN}:for_each_image"})
    [warning] = checked({"loss": {"vary": ["mixup", f"{OWN}:a_number"]}}).warnings
    assert "returned a float" in warning


@pytest.mark.parametrize(
    ("training", "said"),
    [
        ({"loss": {"use": f"{OWN}:deaf", "gamma": {"vary": [1, 2]}}}, "gamma changed nothing"),
        ({"loss": {"vary": ["none", {"use": f"{OWN}:deaf", "gamma": [1, 2]}]}}, "changed nothing"),
        ({"optimizer": f"{OWN}:fixed_rate", "lr": [0.1, 1]}, "training.lr changed nothing"),
        ({"optimizer": ["adam", f"{OWN}:Forgetful"]}, "Forgetful, a resumed trial would not"),
        ({"transform": f"{OWN}:unseeded"}, "a resumed trial would not"),
    ],
)
def test_a_part_that_spoils_the_contest_is_named(training, said):
    [warning] = checked(training).warnings
    assert said in warning
