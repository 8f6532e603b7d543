import pytest

from sweeper.spec.document import read_written
from sweeper.spec.notes import idle_settings
from sweeper.spec.resolve import resolve

CAPSULES = {"model": "capsnet", "depth": 2}
OWN_EPOCHS = {"model": "cnn", "depth": 2, "training": {"epochs": 7}}


def read(arms, *overrides, **spec):
    written = read_written({"name": "s", "arms": arms, **spec}, overrides)
    sweep = resolve(written.spec)
    return sweep, idle_settings(written, sweep)


@pytest.mark.parametrize(
    ("overrides", "idle"),
    [
        ("training.momentum=0.5", "arms.a.training.momentum has no effect"),
        ("training.lr_decay=[0.5, 0.9]", "arms.a.training.lr_decay has no effect"),
        ("arms.a.routing=uniform;arms.a.routing_iterations={vary: [2, 3]}", "routing_iterations"),
        ("arms.a.label_smoothing={min: 0, max: 0.2}", "arms.a.label_smoothing has no effect"),
        ("search={sampler: grid, trials: 4}", "search.trials has no effect"),
        ("search.design=one_at_a_time", "search.design has no effect"),
        ("search.max_confirm=9", "search.max_confirm has no effect"),
        ("search.margin=0.01", "search.margin has no effect"),
    ],
)
def test_a_setting_without_effect_is_named(overrides, idle):
    (found,) = read({"a": CAPSULES}, *overrides.split(";"))[1]
    assert idle in found


@pytest.mark.parametrize(
    "overrides",
    [
        "training={optimizer: [adam, sgd], momentum: 0.5}",
        "arms.a.routing={vary: [uniform, dynamic]};arms.a.routing_iterations=[2, 3]",
        "training={eval_every: 5, compile: true}",
    ],
)
def test_a_setting_with_an_effect_somewhere_is_not(overrides):
    assert read({"a": CAPSULES}, *overrides.split(";"))[1] == []


def test_set_reaches_the_arms_where_each_has_its_own_value():
    sweep, idle = read({"a": OWN_EPOCHS, "b": OWN_EPOCHS}, "training.epochs=3")
    assert [arm.fixed["training.epochs"] for arm in sweep.contestants.values()] == [3, 3]
    assert idle == []


def test_set_widens_a_range_that_only_the_arms_have():
    arm = {"model": "cnn", "depth": 2, "training": {"lr": {"min": 0.01, "max": 0.1}}}
    assert (
        read({"a": arm}, "training.lr.max=1")[0].contestants["a"].searched["training.lr"].max == 1
    )


def test_set_names_the_arms_that_it_does_not_reach():
    sweep, (idle,) = read({"a": OWN_EPOCHS, "b": CAPSULES}, "training.epochs=3")
    assert [arm.fixed["training.epochs"] for arm in sweep.contestants.values()] == [7, 3]
    assert "--set arms.a.training.epochs=" in idle


def test_a_value_in_the_file_that_every_arm_overrides_is_named():
    (idle,) = read({"a": OWN_EPOCHS}, training={"epochs": 3})[1]
    assert idle.startswith("training.epochs has no effect")
    assert read({"a": OWN_EPOCHS, "b": CAPSULES}, training={"epochs": 3})[1] == []
