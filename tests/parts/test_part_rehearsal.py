"""What `check` finds by taking a few steps with the user's parts."""

import pytest

from sweeper.errors import InputError
from sweeper.vision.training.rehearsal import model_warnings, rehearse_trials
from tests.parts.support import OWN, sweep_of
from tests.parts.test_part_specs import WAYS_TO_WRITE

FLIP = "torchvision.transforms.v2:RandomHorizontalFlip"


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
    sweep = sweep_of(training)
    assert rehearse_trials(sweep) == ([], [])
    assert model_warnings(sweep) == []


def test_a_part_that_cannot_take_a_step_is_caught():
    with pytest.raises(InputError, match=r"every trial would fail.*shape \[2\]"):
        rehearse_trials(sweep_of({"loss": f"{OWN}:for_each_image"}))
    [warning] = rehearse_trials(sweep_of({"loss": {"vary": ["mixup", f"{OWN}:a_number"]}}))[1]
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
    [warning] = model_warnings(sweep_of(training))
    assert said in warning
