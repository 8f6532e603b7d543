"""Every family goes through a real sweep: search, training, scoring, probes and kept weights."""

import pytest
import torch

from sweeper.record.trials import PROBES, WEIGHTS
from sweeper.vision.models import registry
from sweeper.vision.training.weights import load_model
from tests.data.test_smallnorb import turntable  # noqa: F401
from tests.models.support import narrowed
from tests.support import opened, run_in_process, tiny_spec

DIGITS = {"train": "mnist-sample", "canvas": 28, "score": "fgsm", "train_size": 8, "score_size": 2}
RECIPE = {
    "epochs": 2,
    "lr": {"min": 1e-3, "max": 1e-2, "log": True},
    "weight_averaging": 0.9,
    "augment": dict.fromkeys(("rotation", "shift", "width", "erasure"), True),
}
AUTOENCODER_FIGURES = {"reconstruction_error", "pose_error", "pose_correlation"}
FIGURES = {
    "capsnet": {"largest_coupling"},
    "hvc": {"branch_weight_1", "branch_weight_2", "branch_weight_3"},
    "transforming_autoencoder": AUTOENCODER_FIGURES,
}


def only_trial(home, name, data, training, probes):
    arm = {"model": name} | {key: {"value": value} for key, value in narrowed(name).items()}
    search = {"trials": 1, "confirm": 0}
    spec = tiny_spec(data=data, search=search, training=training, probes=probes, arms={"a": arm})
    with opened(home, spec) as workspace:
        run_in_process(workspace)
    [trial] = workspace.trials.values()
    assert trial.state == "complete", trial.reason
    return workspace, trial


def figures(metrics):
    return {name.removeprefix("probe/") for name in metrics if name.startswith("probe/")}


@pytest.mark.parametrize("name", [family.name for family in registry.FAMILIES])
def test_a_family_is_trained_scored_probed_and_kept(name, tmp_path):
    probes = name != "resnet18"  # It can't be made thin, and they show a model many images.
    workspace, trial = only_trial(tmp_path, name, DIGITS, RECIPE, probes)
    assert {"val/clean", "test/fgsm", "cost/params", "cost/flops"} <= trial.metrics.keys()
    assert [figures(point.metrics) for point in trial.curve] == [FIGURES.get(name, set())] * 2
    assert (PROBES in trial.files) == probes
    model = load_model(workspace.header.sweep, trial, workspace.read(trial, WEIGHTS))
    assert model(torch.rand(2, 1, 28, 28)).isfinite().all()


def test_the_autoencoder_trains_on_stereo_pairs(turntable, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setenv("SWEEPER_DATA", str(turntable))
    monkeypatch.setenv("SWEEPER_MIRROR", "off")
    data, training = {"train": "smallnorb", "score_size": 8}, {"epochs": 3, "batch_size": 32}
    _, trial = only_trial(tmp_path, "viewpoint_autoencoder", data, training, probes=False)
    assert figures(trial.metrics) == AUTOENCODER_FIGURES
    errors = [point.metrics["probe/reconstruction_error"] for point in trial.curve]
    assert errors[-1] < errors[0]
