import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweeper.errors import InputError
from sweeper.spec.contrasts import asked, effects_asked, rival_pairs
from sweeper.spec.document import read_spec
from sweeper.spec.resolve import resolve
from sweeper.spec.sweep import Sweep
from tests.analysis.builders import arm, vary, varying

SPEC = {
    "name": "s",
    "training": {"lr": {"min": 1e-3, "max": 1e-1, "log": True}},
    "arms": {"a": {"model": "cnn", "depth": 1, "norm": {"vary": ["batch", "none"]}}},
}


def sweep(*overrides):
    return resolve(read_spec(SPEC, overrides))


def test_each_combination_is_a_contestant_with_the_tuned_options_left_to_search():
    found = sweep("arms.a.width={vary: [4, 8]}")
    assert list(found.contestants) == [
        *("a[norm=batch,width=4]", "a[norm=batch,width=8]"),
        *("a[norm=none,width=4]", "a[norm=none,width=8]"),
    ]
    last = found.contestants["a[norm=none,width=8]"]
    assert (last.fixed["norm"], last.fixed["width"], [*last.searched]) == (
        "none",
        8,
        ["training.lr"],
    )
    assert (found.search.sampler, found.search.pruner, found.search.confirm) == ("qmc", "none", 3)


def test_one_at_a_time_starts_from_the_base():
    found = sweep("training.augment.flip={vary: [off, on]}", "search.design=one_at_a_time")
    assert list(found.contestants) == [
        "a[norm=batch,augment.flip=off]",
        "a[norm=none,augment.flip=off]",
        "a[norm=batch,augment.flip=on]",
    ]


def test_a_grid_that_varies_is_still_confirmed():
    assert sweep("search.sampler=grid", "training.lr=[0.1, 0.01]").search.confirm == 3


def test_a_sweep_that_varies_survives_storage_and_its_own_spec():
    found = sweep("arms.a.dense={vary: [[8, 4], {value: []}]}", "arms.b={model: cnn, depth: 1}")
    assert Sweep.model_validate_json(found.model_dump_json()) == found
    assert resolve(found.as_spec()) == found


@pytest.mark.parametrize(
    ("override", "complaint"),
    [
        ("arms.a.width={vary: [4]}", r"^arms\.a\.width: .*two different"),
        ("arms.a.dropout={vary: [off, 0]}", r"^arms\.a\.dropout: .*two different"),
        ("arms.a.width={vary: 4}", r"^arms\.a\.width\.vary: give a list"),
        ("arms.a.width={vary: [4, 8], log: true}", "nothing else"),
        ("arms.a.width=[{vary: [4, 8]}, 2]", "can't stand in a list"),
        ("arms.a.width={varry: [4, 8]}", "Did you mean 'vary'"),
        ("arms.a.width={vary: [4, -1]}", r"^arms\.a\.width: should be greater"),
        (f"arms.a.width={{vary: {list(range(1, 200))}}}", "398 contestants"),
        ("search.margin=0.5", "write 0.005 for 0.5 points"),
        ("search={margin: 0.01, confirm: 1}", r"^search\.confirm: a margin needs 3"),
        ("search={margin: 0.01, confirm: 5, max_confirm: 4}", r"^search\.max_confirm: 4 is below"),
        ("search.start_from=[{arm: b}]", r"^search\.start_from\.0\.arm: "),
        ("search.start_from={arm: a, training: {lr: 0.5}}", r"0\.training\.lr: 0.5 is outside"),
        ("search.start_from={arm: a, width: 3}", r"0\.width: 3 is outside .* has 16"),
        ("search.start_from={arm: a, widht: 3}", r"0\.widht: .*Did you mean 'width'"),
        ("search.start_from={arm: a, training: {lr: [0.1, 0.01]}}", "give one value"),
    ],
)
def test_a_mistake_is_named(override, complaint):
    with pytest.raises(InputError, match=complaint):
        sweep(override)


def test_a_first_config_goes_to_the_contestants_that_it_fits():
    everyone, one = "{arm: a, training: {lr: 0.01}}", "{arm: a, norm: off, training: {lr: 0.02}}"
    found = sweep(f"search.start_from=[{everyone}, {one}]")
    assert [each.first_points for each in found.contestants.values()] == [
        [{"training.lr": 0.01}],
        [{"training.lr": 0.01}, {"training.lr": 0.02}],
    ]


def test_a_winners_config_can_be_started_from():
    found = sweep()
    config = found.contestants["a[norm=none]"].body({"training.lr": 0.05})
    again = resolve(SPEC | {"search": {"start_from": [{"arm": "a", **config}]}})
    assert again.contestants["a[norm=none]"].first_points == [{"training.lr": 0.05}]


def test_a_first_config_that_cannot_be_built_is_refused():
    with pytest.raises(InputError, match=r"start_from.*max_params"):
        sweep("arms.a.width=[2, 64]", "search={max_params: 500, start_from: {arm: a, width: 64}}")


@given(
    st.lists(st.integers(2, 4), min_size=1, max_size=3), st.sampled_from(["full", "one_at_a_time"])
)
def test_a_design_asks_one_comparison_for_each_value_beside_a_base(counts, design):
    options = {f"o{at}": vary(*range(count)) for at, count in enumerate(counts)}
    found = varying({"a": arm(**options)}, design=design)
    assert len(asked(found)) == sum(counts) - len(counts)
    for effect in effects_asked(found):
        others = math.prod(counts) // counts[int(effect.option[1:])]
        assert len(effect.matches) == (others if design == "full" else 1)
        for pair in effect.matches:
            changed, base = (found.contestants[name].fixed for name in pair)
            assert changed == base | {effect.option: effect.value} != base


@pytest.mark.parametrize(
    ("a", "b", "pairs"),
    [
        ({"r": vary(1, 3)}, {}, [("a[r=1]", "b")]),
        ({"k": vary(3, 9)}, {"k": 9}, [("a[k=9]", "b")]),
        ({"k": vary(3, 9)}, {"k": 5}, [("a[k=3]", "b")]),
        (
            {"k": vary(3, 9), "r": vary(1, 3)},
            {"k": vary(9, 3)},
            [("a[k=3,r=1]", "b[k=3]"), ("a[k=9,r=1]", "b[k=9]")],
        ),
    ],
)
def test_arms_meet_at_equal_values_and_otherwise_at_the_base(a, b, pairs):
    assert rival_pairs(varying({"a": arm(**a), "b": arm(**b)})) == pairs
