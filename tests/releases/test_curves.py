"""Short trainings give the losses that they gave in each release.

A curve that moves means that stored sweeps would go on with other arithmetic than they began with.
"""

import pytest

from tests.releases.stored import cases, recorded
from tests.support import opened, run_in_process

# Another CPU rounds differently, and each step of training enlarges the difference.
TOLERANCE = 2e-3


def train(home, spec):
    with opened(home, spec) as workspace:
        run_in_process(workspace)
    return [
        {
            "contestant": trial.contestant,
            "config_id": trial.config_id,
            "seed": trial.seed,
            "costs": [trial.metrics["cost/params"], trial.metrics["cost/flops"]],
            "losses": [point.metrics["train/loss"] for point in trial.curve],
        }
        for trial in workspace.trials.values()
    ]


@pytest.mark.parametrize(("version", "name"), list(cases("curves.json")))
def test_the_names_ids_seeds_and_losses_are_those_of_the_release(version, name, users_folder):
    case = recorded(version, "curves.json")[name]
    trials = case.get("trials") or [{"contestant": "a", **case["result"]}]
    expected = [each | {"losses": pytest.approx(each["losses"], rel=TOLERANCE)} for each in trials]
    assert train(users_folder, case["spec"]) == expected
