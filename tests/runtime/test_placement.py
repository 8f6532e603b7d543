"""How real Ray places trials, on a machine that claims more cores than it has, and a GPU."""

import json
import os

import pandas as pd
import pytest
import torch

import sweeper
from tests.support import tiny_spec, toy_arm


@pytest.fixture
def machine(monkeypatch):
    def claim(**resources):
        monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", json.dumps(resources))

    return claim


def test_trials_share_a_gpu_and_keep_to_their_cores_and_workers(tmp_path, machine, capsys):
    machine(CPU=8, GPU=1)
    notes = tmp_path / "steps"
    spec = tiny_spec(
        search={"trials": 8, "confirm": 0, "sampler": "random", "pruner": "none"},
        resources={"cpu": 2, "gpu": 0.5},
        arms={"a": toy_arm("Witness", pause=0.15, note=str(notes))},
    )
    settings = dict(os.environ)
    table = sweeper.run(spec, home=tmp_path).table()
    steps = pd.read_csv(notes, sep=" ", names=["process", "threads", "gpus", "time"])
    assert list(table.state) == ["complete"] * 8
    assert len(steps) == 8 * 8
    warnings = capsys.readouterr().err.count("torch finds no CUDA")
    assert warnings == (0 if torch.cuda.is_available() else 1)
    assert set(steps.threads) == {2}
    assert set(steps.gpus) == {0}
    spans = steps.groupby("process").time.agg(["min", "max"])
    assert len(spans) == 2
    assert spans["min"].max() < spans["max"].min()
    assert {key for key in settings if os.environ.get(key) != settings[key]} == set()


def test_resources_that_no_node_has_are_refused(tmp_path, machine):
    machine(CPU=2, GPU=0)
    with pytest.raises(sweeper.InputError, match=r"1 CPU, 1 GPU.*1 × \(2 CPU, 0 GPU\).*wait: true"):
        sweeper.run(tiny_spec(resources={"gpu": 1}), home=tmp_path)
