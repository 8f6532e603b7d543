"""A finished sweep of the user's models in format 2, which kept none of their code."""

import shutil
from pathlib import Path

import pytest

import sweeper
from tests.own_code.test_reach import edit
from tests.releases.stored import HERE, unpacked
from tests.support import assert_mirrored_exactly, run_without_ray

DATA = {"train": "mnist-sample", "canvas": 28, "shift": 0, "train_size": 600, "score_size": 200}
SPEC = {
    "name": "stored",
    "data": DATA | {"score": []},
    "search": {"sampler": "random", "trials": 2, "confirm": 2},
    "probes": False,
    "training": {"epochs": 2, "batch_size": 20, "lr": {"min": 1e-2, "max": 5e-2, "log": True}},
    "arms": {
        "narrow": {"model": "stored_models:small"},
        "wide": {"model": "stored_models:small", "width": 16},
    },
}
LONGER = SPEC | {"search": SPEC["search"] | {"trials": 3}}


@pytest.fixture
def home(own_folder):
    shutil.copy(HERE / "format_2" / "stored_models.py", own_folder)
    return unpacked(2, "finished", own_folder / "runs")


def accuracy(results):
    images, labels = results.images("val/clean")
    model = results.best(arm="wide").load_model(trust_code=True)
    return (model(images).argmax(1) == labels).float().mean().item()


def test_it_opens_compares_loads_and_extends(home):
    before = sweeper.load("stored", home=home)
    assert before.compare().arms["mean"].tolist() == pytest.approx([0.4275, 0.6875])
    assert accuracy(before) == pytest.approx(0.69, abs=0.006)

    trials = run_without_ray(LONGER, home, mirrored=True).trials
    assert_mirrored_exactly(f"sqlite:///{home}/mlflow.db", "stored", len(trials))
    after = sweeper.load("stored", home=home)
    table = after.table()
    assert (table["stage"] == "search").sum() == 6 and set(table["state"]) == {"complete"}
    assert set(before.table()["run_id"]) < set(table["run_id"])

    # From that run on, its code is known.
    edit("stored_models.py", "ReLU", "Sigmoid")
    assert accuracy(after) == pytest.approx(after.best(arm="wide").metrics["val/clean"], abs=0.006)
    with pytest.raises(sweeper.InputError, match=r"stored_models.py \(small\) changed"):
        run_without_ray(LONGER, home)


def test_an_edit_from_before_that_shows_in_its_scores(home):
    edit("stored_models.py", "nn.ReLU()", "nn.Softmin(1)")
    with pytest.raises(sweeper.InputError, match=r"stored_models:small is not the.*now score"):
        run_without_ray(LONGER, home)


def test_weights_that_no_longer_fit_get_a_short_refusal(home):
    edit("stored_models.py", "width, classes)", "width, classes, bias=False)")
    with pytest.raises(sweeper.InputError, match=r"stored_models:small is not the network"):
        sweeper.load("stored", home=home).export("out", trust_code=True)
    assert not Path("out").exists()
