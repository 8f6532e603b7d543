import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweeper.errors import InputError
from sweeper.spec.configs import Configs
from sweeper.spec.document import read_spec
from sweeper.spec.resolve import resolve
from sweeper.spec.space import Choice, Range, Space
from sweeper.spec.sweep import Sweep
from sweeper.vision.problem import problem_of


def sweep(*overrides):
    return resolve(read_spec({"name": "s", "arms": {"a": {"model": "capsnet"}}}, overrides))


def test_defaults():
    found = sweep()
    search = found.search
    assert (search.sampler, search.trials, search.pruner) == ("gp", 20, "asha")
    assert (search.repeats, search.confirm, search.keep, search.seed) == (1, 3, 5, 0)
    assert (found.training_set, found.data["canvas"], found.data["shift"]) == ("mnist", 40, 6)
    assert (found.objectives, problem_of(found).zero_shot) == (["val/affnist"], ["multimnist"])
    fixed = found.contestants["a"].fixed
    assert [fixed[f"training.{key}"] for key in ("epochs", "batch_size", "lr")] == [10, 128, 1e-3]


@pytest.mark.parametrize(
    ("overrides", "complaint"),
    [
        ("serch.trials=3", "^serch: unknown key. Did you mean 'search'"),
        ("search.trails=3", r"^search\.trails: unknown key. Did you mean 'trials'"),
        ("search.trials=0", r"^search\.trials: should be greater than 0"),
        ("search.trials=true", r"^search\.trials: True is not a number"),
        ("search.sampler=tpee", r"^search\.sampler: .*Did you mean 'tpe'"),
        ("search.time_limit=soon", r"^search\.time_limit: .*1h30m"),
        ("resources.gpu=-1", r"^resources\.gpu: "),
        ("objective=test/affnist", "^objective: .*spoil.*Did you mean 'val/affnist'"),
        ("objective=[val/clean, test/clean]", "^objective: .*spoil"),
        ("objective=val/afnist", "Did you mean 'val/affnist'"),
        ("name=../up", "^name: .*can't be a name"),
        ("name=\"a' OR '1\"", "^name: .*can't be a name"),
        ("arms={--x: {model: cnn}}", "^arms: .*can't be a name"),
        ("arms={}", "^arms: name at least one"),
        ("arms.A.model=cnn", "differ only in case"),
        ("arms.a.model=capsnett", r"^arms\.a\.model: .*Did you mean 'capsnet'"),
        ("arms.a.model=[cnn, capsnet]", r"^arms\.a\.model: name one model"),
        ("arms.a.model=__main__:Net", r"^arms\.a\.model: .*__main__"),
        ("arms.a.kernel=3", r"^arms\.a\.kernel: unknown key. Did you mean 'kernel_size'"),
        ("arms.a.lr=0.1", r"^arms\.a\.lr: .*Did you mean 'training\.lr'"),
        ("arms.a.pooling=[max, mx]", r"^arms\.a\.pooling: .*Did you mean 'max'"),
        ("arms.a.pooling={min: 1, max: 2}", r"^arms\.a\.pooling: "),
        ("arms.a.depth=[]", r"^arms\.a\.depth: a choice needs a value"),
        ("arms.a.depth={min: 3, max: 1}", r"^arms\.a\.depth: min \(3\) is above max \(1\)"),
        ("arms.a.depth={min: 0, max: 2}", r"^arms\.a\.depth: should be greater"),
        ("arms.a.depth={min: 1, maximum: 2}", r"^arms\.a\.depth\.maximum: .*Did you mean 'max'"),
        ("arms.a.depth={min: 1}", r"^arms\.a\.depth\.max: this key is required"),
        ("arms.a.depth={min: 1, max: 3, step: 0.5}", r"^arms\.a\.depth\.step: .*whole"),
        ("training.lr={min: 0, max: 1, log: true}", r"^training\.lr: a log range can't reach 0"),
        ("training.lr=.nan", r"^training\.lr: "),
        ("training.stop_at=99.2", r"^training\.stop_at: .*less than or equal to 1"),
        ("training.stop_at={test/clean: 0.9}", r"^training\.stop_at: test scores"),
        ("arms.a.training.epoch=1", r"^arms\.a\.training\.epoch: .*Did you mean 'epochs'"),
        ("training.augment.rotate=on", r"^training\.augment\.rotate: .*'rotation'"),
        ("search={sampler: grid, pruner: asha}", r"^search\.pruner: .*grid sampler"),
        ("search={repeats: 2, pruner: median}", r"^search\.pruner: .*repeats"),
        ("search.sampler=grid;training.lr={min: 1, max: 2}", r"^arms\.a\.training\.lr: .*step"),
        ("search.max_params=10", r"^arms\.a: no config can be built: .*max_params"),
        ("arms.a.padding=none;arms.a.kernel_size=31", r"^arms\.a: no config.*kernel is larger"),
    ],
)
def test_a_mistake_is_named_by_its_path(overrides, complaint):
    with pytest.raises(InputError, match=complaint):
        sweep(*overrides.split(";"))


def test_defaults_that_follow_other_settings():
    assert sweep("search.sampler=grid").search.confirm == 0
    for change in (
        "search.sampler=ablation",
        "search.repeats=2",
        "objective=[val/clean, cost/flops]",
    ):
        assert sweep(change).search.pruner == "none"
    assert sweep("search.time_limit=1h30m").search.time_limit == 5400


def test_the_options_type_decides_a_ranges():
    arm = sweep("training.lr={min: 1, max: 2}", "arms.a.width={min: 4.0, max: 8.0}").contestants[
        "a"
    ]
    assert arm.searched["training.lr"].count == math.inf
    assert arm.searched["width"].count == 5


def test_an_arm_overrides_presets_and_training():
    arm = sweep(
        "arms.a={model: sabour_capsnet, kernel_size: [5, 9], training: {augment: {shift: off}}}",
        "training.augment={shift: on, rotation: [on, off]}",
    ).contestants["a"]
    assert (arm.family, arm.fixed["width"]) == ("capsnet", 256)
    assert arm.fixed["training.augment.shift"] is False
    assert list(arm.searched) == ["kernel_size", "training.augment.rotation"]


def test_a_point_is_a_valid_arm_body_and_survives_storage():
    found = sweep("arms.a={model: cnn, dense: [[8, 4], {value: []}], dropout: {min: 0, max: 0.5}}")
    assert Sweep.model_validate_json(found.model_dump_json()) == found
    body = found.contestants["a"].body({"dense": [8, 4], "dropout": 0.25})
    again = resolve({"name": "s", "arms": {"a": body}}).contestants["a"]
    assert (again.searched, again.fixed["dense"], again.fixed["dropout"]) == ({}, [8, 4], 0.25)


def test_options_without_effect_make_no_new_config():
    found = sweep(
        "arms.a.routing=[dynamic, uniform]",
        "arms.a.routing_iterations=[2, 3]",
        "training.momentum=[0.5, 0.9]",
    )
    ids = {Configs(found, "a").identify(point) for point in found.contestants["a"].grid()}
    assert len(ids) == 3


@given(st.lists(st.integers(1, 4), max_size=4))
def test_grid_and_ablation_cover_what_they_should(counts):
    axes = {f"o{i}": Choice(values=list(range(count))) for i, count in enumerate(counts)}
    arm = Space(target="m", family="m", fixed={}, searched=axes)
    assert len({tuple(point.values()) for point in arm.grid()}) == math.prod(counts)
    base, *changed = arm.ablations()
    assert not any(base.values())
    assert len({tuple(point.values()) for point in changed}) == sum(counts) - len(counts)
    assert all(sum(map(bool, point.values())) == 1 for point in changed)


def test_a_stepped_range_is_exact_and_inclusive():
    axis = Range(min=0.1, max=0.3, step=0.1)
    assert [axis.at(position) for position in range(axis.count)] == [0.1, 0.2, 0.3]


def test_none_is_zero_where_an_amount_may_be_zero():
    spec = {"name": "a", "search": {"confirm": "none", "keep": "off"}}
    spec["arms"] = {"a": {"model": "cnn", "dropout": ["off", 0.5]}}
    sweep = resolve(spec)
    assert (sweep.search.confirm, sweep.search.keep) == (0, 0)
    assert sweep.contestants["a"].searched["dropout"].values == [0, 0.5]
    with pytest.raises(InputError, match=r"search\.seed"):
        resolve(spec | {"search": {"seed": "none"}})


def test_a_model_too_large_for_torch_is_unbuildable():
    with pytest.raises(InputError, match="no config can be built"):
        resolve({"name": "a", "arms": {"a": {"model": "cnn", "width": 1e6, "growth": 1000}}})


def test_a_family_may_be_typed_in_any_case():
    assert (
        resolve({"name": "a", "arms": {"a": {"model": "CapsNet"}}}).contestants["a"].target
        == "capsnet"
    )


def test_a_copy_with_a_field_that_does_not_exist_is_an_error():
    found = sweep()
    for record in (found, found.search, found.contestants["a"]):
        with pytest.raises(AttributeError, match="no field 'model'"):
            record.model_copy(update={"model": "cnn"})
