"""A sweep of the user's model that release 1 cut off in its second trial goes on as it began."""

import shutil
from pathlib import Path

import pytest

from sweeper.record.workspace import open_stored
from sweeper.runtime.beginning import begin
from sweeper.runtime.resuming import check_resumable, resolve_in
from sweeper.spec.configs import Configs
from sweeper.spec.document import Written
from sweeper.spec.resolve import resolve
from sweeper.vision.training.weights import load_model
from tests.releases.stored import HERE, unpacked
from tests.support import run_in_process

ARM = {"gain": [1, 2, 3], "limit": "none", "units": 4.0}
SPEC = {
    "name": "own",
    "data": {"train": "mnist-sample", "train_size": 64, "score_size": 32, "score": []},
    "search": {"sampler": "grid"},
    "probes": False,
    "training": {"epochs": 2, "batch_size": 32, "lr": 0.1},
    "arms": {"rows": {"model": "tests.release_1.own_models:Rows", **ARM}},
}
LOSSES = [2.300209, 2.304914, 2.314427]
"""The last of each trial, when release 1 ran the sweep to its end."""


def test_it_resumes_and_loads_with_the_counts_keywords_and_loss_that_it_had(tmp_path, own_folder):
    unpacked(1, "own-model", tmp_path)
    Path("tests/release_1").mkdir(parents=True)  # where the stored sweep names it
    shutil.copy(HERE / "format_1" / "own_models.py", "tests/release_1")
    sweep = resolve_in(tmp_path, Written(SPEC), print)
    with open_stored(tmp_path, "own", print) as workspace:
        assert [trial.is_over for trial in workspace.trials.values()] == [True, False]
        check_resumable(workspace.snapshot({}), sweep)
        begin(workspace, sweep, "fingerprint")
        run_in_process(workspace)
    trials = list(workspace.trials.values())
    assert workspace.header.extensions == []
    assert [trial.metrics["train/loss"] for trial in trials] == pytest.approx(LOSSES, rel=1e-4)
    assert {trial.metrics["cost/flops"] for trial in trials} == {2 * 4 * 10}
    assert Configs(resolve(SPEC), "rows").costs({"gain": 1.0})["cost/flops"] > 50_000
    weights = workspace.read(trials[0], "weights.safetensors")
    assert load_model(sweep, trials[0], weights).module.limit == 0
