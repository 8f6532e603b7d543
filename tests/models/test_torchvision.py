"""Strangers' code: the quickest classifier of each architecture in torchvision."""

import json

import numpy as np
import pytest
import torch
from torchvision import models

from sweeper.cli import main
from sweeper.vision.models import costs
from tests.support import opened, run_in_process

pytestmark = pytest.mark.cluster


def quickest_of_each():
    found = {}
    for name in models.list_models(models):
        work = next(iter(models.get_model_weights(name))).meta["_ops"]
        found.setdefault(models.get_model_builder(name).__module__, []).append((work, name))
    return [min(named)[1] for named in found.values()]


@pytest.fixture(autouse=True)
def repeating_weights(monkeypatch):
    """A model is built dozens of times, and drawing its weights would be half of the work."""

    def repeating(draw, period=4099):
        def fill(tensor, *args, **kwargs):
            if tensor.numel() < 2 * period or not tensor.is_contiguous():
                return draw(tensor, *args, **kwargs)
            flat = tensor.view(-1)
            whole = len(flat) // period * period
            flat[period:whole].view(-1, period).copy_(draw(flat[:period], *args, **kwargs))
            draw(flat[whole:], *args, **kwargs)
            return tensor

        return fill

    for name in ("normal_", "uniform_"):
        monkeypatch.setattr(torch.Tensor, name, repeating(getattr(torch.Tensor, name)))


@pytest.fixture(autouse=True)
def measuring_once(monkeypatch):
    """`check` and the sweep each ask several times for the costs of their one config."""
    measure, known = costs._without_priors, {}

    def remembered(*arguments):
        if (key := repr(arguments)) not in known:
            known[key] = measure(*arguments)
        return known[key]

    monkeypatch.setattr(costs, "_without_priors", remembered)


@pytest.mark.parametrize("name", quickest_of_each())
def test_it_passes_check_and_completes_a_trial(name, tmp_path, capsys):
    side = {"inception_v3": 299, "maxvit_t": 224, "vit_b_32": 224}.get(name, 64)
    images = np.random.default_rng(0).integers(256, size=(20, side, side, 3), dtype=np.uint8)
    np.savez(tmp_path / "images.npz", images=images, labels=np.arange(20) % 2)
    train = {"set": "own", "path": str(tmp_path / "images.npz"), "size": side}
    spec = {
        "name": "stranger",
        "data": {"train": train, "train_size": 2, "score_size": 2, "canvas": side, "score": []},
        "search": {"trials": 1, "confirm": 0},
        "probes": False,
        "training": {"epochs": 1, "batch_size": 2},
        "arms": {"theirs": {"model": f"torchvision.models:{name}"}},
    }
    (tmp_path / "spec.yaml").write_text(json.dumps(spec))
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["check", str(tmp_path / "spec.yaml")])
    assert "warning: theirs:" not in capsys.readouterr().out
    with opened(tmp_path, spec) as workspace:
        run_in_process(workspace)
    [trial] = workspace.trials.values()
    assert (trial.state, trial.reason) == ("complete", "")
    assert trial.metrics["train/loss"] > 0 and trial.metrics["cost/flops"] > 0
    workspace.path(trial, "weights.safetensors").unlink()  # Together, they would fill gigabytes.
