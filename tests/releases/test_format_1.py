"""What a release stored opens in every later one. An archive, once released, is never remade."""

import pytest
import torch

import sweeper
from sweeper.record.workspace import open_stored
from sweeper.runtime.beginning import begin
from sweeper.runtime.resuming import resolve_in
from sweeper.spec.document import Written
from sweeper.spec.rerun import check_continues
from sweeper.tracking.sync import sync
from sweeper.vision import data
from tests.support import assert_mirrored_exactly, run_in_process

SMALL = {"depth": 2, "width": 4, "kernel_size": [3, 5]}
SPEC = {
    "name": "stored",
    "data": {"train": "mnist-sample", "train_size": 1000, "score_size": 200},
    "search": {"sampler": "grid", "confirm": 1},
    "probes": False,
    "training": {"epochs": 2, "batch_size": 32, "lr": 1e-2},
    "arms": {
        "capsules": {"model": "capsnet", "primary_types": 2, **SMALL},
        "cnn": {"model": "cnn", **SMALL},
    },
}


@pytest.fixture(scope="module")
def digits():
    return data.load(data.DataOptions.parse(SPEC["data"]))


def test_stored_models_score_what_was_recorded(home, digits):
    results, clean = sweeper.load("stored", home=home), digits.scored["val/clean"]
    assert sorted(results.table().state) == ["complete"] * 3 + ["interrupted"]
    for arm in SPEC["arms"]:
        best = results.best(arm=arm)
        with torch.no_grad():
            predicted = best.load_model()(clean.images / 255).argmax(1)
        accuracy = (predicted == clean.labels[:, 0]).float().mean().item()
        assert accuracy == pytest.approx(best.metrics["val/clean"], abs=0.006)


def test_a_stored_sweep_resumes_from_its_checkpoint(home, digits, capsys):
    sweep, uri = resolve_in(home, Written(SPEC), print), f"sqlite:///{home / 'mlflow.db'}"
    with open_stored(home, "stored", print) as workspace:
        finished = [trial for trial in workspace.trials.values() if trial.is_over]
        check_continues(workspace.header.sweep, sweep)
        begin(workspace, sweep, digits.fingerprint)
        run_in_process(workspace)
        sync(workspace, uri, print, thorough=False)
    assert "resumes after 1,000 images" in capsys.readouterr().err
    assert [workspace.trials[trial.key] for trial in finished] == finished
    assert_mirrored_exactly(uri, "stored", trials=6)


def test_stored_predictions_and_their_images_come_out_without_confidences(home, capsys):
    results = sweeper.load("stored", home=home)
    best, frame = results.best(), results.predictions("val/affnist")
    assert "that kept none" in capsys.readouterr().err
    assert frame["confidence"].isna().all()
    images, labels = results.images("val/affnist")
    own = frame[frame["run_id"] == best.run_id]
    assert labels.tolist() == own["label"].tolist()
    assert (best.load_model()(images).argmax(1).numpy() == own["predicted"]).mean() > 0.99
