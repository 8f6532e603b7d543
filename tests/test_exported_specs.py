"""The specs that `export` writes are fair contests by Sweeper's own audit."""

from dataclasses import replace

import pytest

from sweeper.export.specs import ablation_spec, retrain_spec
from sweeper.record.trials import WEIGHTS
from sweeper.spec.document import Written
from sweeper.spec.notes import idle_settings
from sweeper.spec.resolve import resolve
from tests.analysis.builders import Study, warnings_of
from tests.support import tiny_spec, toy_arm

RATE = "training.lr"
RATES = {"lr": {"min": 1e-3, "max": 1e-2, "log": True}}
CNN = {"model": "cnn", "depth": 2, "width": 4}
CAPSULES = {"model": "capsnet", "depth": 2, "width": 4, "primary_types": 2}
MIXUP = {"use": "mixup", "alpha": 0.2}


@pytest.mark.parametrize(
    ("arm", "training", "winner", "varied"),
    [
        (
            CNN | {"width": {"min": 2, "max": 64}, "depth": {"min": 1, "max": 3}},
            RATES,
            {"width": 64, "depth": 2, RATE: 0.005},
            {"width": [64, 2], "depth": [2, 1, 3]},
        ),
        (CNN | {"width": [4, 8]}, {"lr": 0.005}, {"width": 8}, {"width": [8, 4]}),
        (CNN, RATES, {RATE: 0.005}, {RATE: [0.005, 0.001, 0.01]}),
        (CNN, {"lr": 0.005}, {}, {}),
        (
            CNN | {"padding": "none", "kernel_size": [3, 5, 31]},
            {"lr": 0.005},
            {"kernel_size": 5},
            {"kernel_size": [5, 3]},
        ),
        (
            CAPSULES | {"routing": ["uniform", "dynamic"], "routing_iterations": [2, 3]},
            {"lr": 0.005},
            {"routing": "uniform", "routing_iterations": 3},
            {"routing": ["uniform", "dynamic"]},
        ),
        (
            CNN,
            {"lr": 0.005, "loss": [None, MIXUP]},
            {"training.loss": MIXUP},
            {"training.loss": [MIXUP, None]},
        ),
        (
            CNN,
            {"lr": 0.005, "loss": MIXUP | {"alpha": [0.2, 0.4]}},
            {"training.loss.alpha": 0.4},
            {"training.loss.alpha": [0.4, 0.2]},
        ),
    ],
    ids=["ranges", "one rate", "rate only", "fixed", "unbuildable", "idle", "part", "keyword"],
)
def test_each_change_gets_its_own_learning_rate(arm, training, winner, varied):
    sweep = resolve(tiny_spec("n" * 64, arms={"a": arm}, training=training))
    trial = Study(sweep).add("a", 0.9, winner)
    retrain, ablation = (resolve(make(sweep, trial)) for make in (retrain_spec, ablation_spec))
    assert warnings_of(retrain) == warnings_of(ablation) == []
    assert {key: axis.values for key, axis in ablation.varied.get("a", {}).items()} == varied
    assert len(ablation.contestants) == 1 + sum(len(values) - 1 for values in varied.values())
    for contestant in ablation.contestants.values() if varied.keys() - {RATE} else ():
        assert contestant.listed(RATE) == [0.001, 0.025]
    if "routing" not in varied:  # The winner's own iterations have no effect.
        assert idle_settings(Written(ablation_spec(sweep, trial)), ablation) == []


def test_a_model_whose_file_is_gone_still_gets_its_ablation():
    sweep = resolve(tiny_spec(arms={"a": toy_arm(pause=[0.0, 0.1])}))
    trial = replace(Study(sweep).add("a", 0.9, {"pause": 0.1, RATE: 0.005}), files={WEIGHTS: 0})
    gone = {"a": sweep.contestants["a"].model_copy(update={"target": "no_such_file:Net"})}
    spec = ablation_spec(sweep.model_copy(update={"contestants": gone}), trial)
    assert spec["arms"]["a"]["pause"] == {"vary": [0.1, 0.0]}
