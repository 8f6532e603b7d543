"""Short trainings give the losses that they gave in release 1.

`curves.json` was written by release 1, and is never remade. A curve that moves means that stored
sweeps would go on with other arithmetic than they began with.
"""

import json
from pathlib import Path

import pytest

from tests.support import opened, run_in_process

CURVES = json.loads(Path(__file__).with_name("curves.json").read_text(encoding="utf-8"))
# Another CPU rounds differently, and each step of training enlarges the difference.
TOLERANCE = 2e-3


def train(home, spec):
    with opened(home, spec) as workspace:
        run_in_process(workspace)
    [trial] = workspace.trials.values()
    return {
        "config_id": trial.config_id,
        "seed": trial.seed,
        "costs": [trial.metrics["cost/params"], trial.metrics["cost/flops"]],
        "losses": [point.metrics["train/loss"] for point in trial.curve],
    }


@pytest.mark.parametrize("name", CURVES)
def test_the_losses_are_those_of_release_1(name, tmp_path):
    stored = CURVES[name]["result"]
    losses = pytest.approx(stored["losses"], rel=TOLERANCE)
    assert train(tmp_path, CURVES[name]["spec"]) == stored | {"losses": losses}
