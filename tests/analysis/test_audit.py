from contextlib import suppress
from itertools import product

import pytest

from sweeper.errors import InputError
from sweeper.spec.resolve import resolve
from sweeper.vision.models.registry import FAMILIES
from sweeper.vision.spec.training_options import TrainingOptions
from tests.analysis.builders import Study, arm, sweep, warnings_of

LR = {"min": 1e-4, "max": 1e-2, "log": True}


def audit_written(**arms):
    return warnings_of(resolve({"name": "audit", "data": {"train": "mnist-sample"}, "arms": arms}))


def test_the_original_comparison_trips_on_kernel_size():
    warnings = audit_written(capsules={"model": "sabour_capsnet"}, cnn={"model": "sabour_cnn"})
    assert any(w.startswith("kernel_size differs: 9 in capsules; 5 in cnn.") for w in warnings)


def test_arms_that_differ_in_the_head_alone_pass():
    shared = {"kernel_size": [3, 5], "training": {"lr": LR}}
    capsules = {"model": "capsnet", "class_dim": [8, 16], **shared}
    assert not audit_written(a=capsules, b={"model": "cnn", "head": ["flatten"], **shared})


def test_a_transforming_autoencoder_saw_transformed_images():
    warnings = audit_written(a={"model": "affine_autoencoder"}, b={"model": "cnn"})
    assert any(w.startswith("a is") and "transformed images" in w for w in warnings)


@pytest.mark.parametrize(
    ("a", "b", "wanted"),
    [
        ({"training__lr": LR}, {"training__lr": LR | {"max": 0.1}}, "0.0001 to 0.1 (log) in b"),
        ({"k": [3, 5]}, {"k": [3, 9]}, "k differs: 3 or 5 in a; 3 or 9 in b"),
        ({"loss": "margin"}, {"loss": "cross_entropy"}, "loss differs"),
        ({"training__epochs": 5}, {"training__epochs": 50}, "Unequal budgets: training.epochs"),
        ({"training__augment__flip": True}, {}, "Unequal augmentation: flip in a; none in b"),
        ({"lr": LR}, {}, "20 configs in a; 1 config in b"),
    ],
)
def test_each_inequality_gives_one_warning(a, b, wanted):
    (warning,) = warnings_of(sweep({"a": arm(**a), "b": arm(**b)}))
    assert wanted in warning


def test_the_same_values_written_differently_pass():
    assert not warnings_of(sweep({"a": arm(k=[3, 2, 1]), "b": arm(k={"min": 1, "max": 3})}))


@pytest.mark.parametrize(("sampler", "configs"), [("grid", 9), ("ablation", 5)])
def test_full_runs_are_counted_in_full(sampler, configs):
    arms = {"a": arm(x=[1, 2, 3], y=[1, 2, 3]), "b": arm()}
    assert f"{configs} configs in a" in warnings_of(sweep(arms, sampler=sampler, trials=1))[0]


@pytest.mark.parametrize(
    ("axis", "value", "edge"),
    [
        ([3, 9, 5, 7], 9, "upper"),
        ([3, 5, 9], 9, "upper"),
        ([3, 5], 5, None),
        ({"min": 1, "max": 2}, 2, None),
        ([3, 5, 7, 9], 5, None),
        (["a", "b", "c", "d"], "d", None),
        ({"min": 1, "max": 5}, 1, "lower"),
        ({"min": 0, "max": 10, "step": 3}, 9, "upper"),
        (LR, 9e-3, "upper"),
        (LR, 3e-4, None),
    ],
)
def test_a_winner_on_an_edge(axis, value, edge):
    study = Study(sweep({"a": arm("mine:Net", k=axis)})).confirm("a", [0.9], {"k": value})
    warnings = warnings_of(study.snapshot())
    assert [f"{edge} edge" in warning for warning in warnings] == ([True] if edge else [])


@pytest.mark.parametrize(
    ("option", "values", "warns"),
    [
        ("routing_iterations", [1, 3, 5], False),
        ("training__weight_decay", [0.0, 0.01, 0.1], False),
        ("routing_iterations", [2, 3, 5], True),
        ("growth", [1.0, 2.0, 3.0], True),
    ],
)
def test_the_least_value_that_an_option_can_have_is_no_edge(option, values, warns):
    study = Study(sweep({"a": arm("capsnet", **{option: values})}))
    study.confirm("a", [0.9], {option.replace("__", "."): values[0]})
    assert any("lower edge" in warning for warning in warnings_of(study.snapshot())) == warns


@pytest.mark.parametrize("family", [*FAMILIES, None])
def test_what_counts_as_an_options_least_value_is_so(family):
    options, group = (family.options, "") if family else (TrainingOptions, "training.")

    def read(key, value):
        with suppress(InputError):
            return getattr(options.parse({key: value}), key)

    for key, value in product(options.model_fields, (0, 1)):
        if type(value := read(key, value)) in (int, float):
            below = value - (1 if type(value) is int else 1e-9)
            if arm().trainer.is_least(arm(), group + key, value):
                assert read(key, below) is None, key


@pytest.mark.parametrize(("params", "count"), [(100_000, 0), (100_001, 1)])
def test_winners_over_twice_apart_in_size(params, count):
    study = Study(sweep()).confirm("a", [0.9]).confirm("b", [0.9], metrics={"cost/params": params})
    assert sum("in size" in warning for warning in warnings_of(study.snapshot())) == count


def searched(**winners):
    """Each search of an arm has a winner with one of these values of `k`, which is its size too."""
    study = Study(sweep({name: arm(k=[10, 20, 100]) for name in winners}))
    for name, values in winners.items():
        for index, k in enumerate(values):
            own = {"search": index, "metrics": {"cost/params": k}}
            study.add(name, 0.9 - index / 100, {"k": k}, **own)
            study.add(name, 0.9, {"k": k}, stage="confirm", **own)
    return warnings_of(study.snapshot())


def test_it_takes_half_of_several_searches_to_show_an_edge():
    assert not searched(a=[100, 20, 20, 10])
    (warning,) = searched(a=[20, 100, 100, 10])
    assert "k=100 in 2 of 4 searches, at the upper edge" in warning


def test_each_search_has_an_edge_of_its_own_in_a_range():
    study = Study(sweep({"a": arm(k={"min": 0.0, "max": 1.0})}))
    for index, k in product(range(3), (0.2, 0.4, 0.6)):
        study.add("a", k, {"k": k + index / 10}, search=index)
    (warning,) = warnings_of(study.snapshot())
    assert "in 3 of 3 searches, at the upper edge of the values that each tried" in warning


def test_the_size_that_counts_is_the_mean_of_all_the_searches_winners():
    def of_size(**winners):
        return [warning for warning in searched(**winners) if "in size" in warning]

    assert not of_size(a=[100, 20, 20], b=[20, 20, 100])
    (warning,) = of_size(a=[20, 100, 100], b=[20, 20, 20])
    assert "3.7× in size, on average over the searches" in warning


def test_many_diverged_trials_and_the_budget_as_spent():
    study = Study(sweep({name: arm(k=[1, 2]) for name in "ab"}))
    study.confirm("a", [0.9], {"k": 1}).confirm("b", [0.9], {"k": 1})
    study.add("a", 0.1, {"k": 2}, state="diverged")
    budgets, diverged = warnings_of(study.snapshot())
    assert "tried 2 configs in a; 1 config in b" in budgets
    assert "1 of 2 search trials of a diverged" in diverged


def test_diverged_and_failed_trials_add_up():
    study = Study(sweep({"a": arm(k=["b", "c", "d", "e", "f"])})).confirm("a", [0.9], {"k": "b"})
    for k, state in zip("cdef", ("diverged", "failed", "complete", "complete"), strict=True):
        study.add("a", 0.1, {"k": k}, state=state)
    (warning,) = warnings_of(study.snapshot())
    assert "2 of 5 search trials of a diverged or failed" in warning


def test_seeds_that_never_reached_the_stop():
    study = Study(sweep(["a"])).confirm("a", [0.9, 0.8], metrics={"train/reached_stop_at": 0.0})
    assert "2 of 2 seeds of the winner of a never reached" in warnings_of(study.snapshot())[0]


@pytest.mark.parametrize(("sampler", "warnings"), [("grid", 1), ("ablation", 1), ("random", 0)])
def test_a_loser_that_never_reached_the_stop_matters_where_it_is_shown(sampler, warnings):
    study = Study(sweep({"a": arm(kernel_size=[3, 5, 9])}, sampler=sampler, confirm=0))
    for size, reached in ((3, 1.0), (5, 0.0), (9, 1.0)):
        study.add("a", size / 10, {"kernel_size": size}, metrics={"train/reached_stop_at": reached})
    found = [each for each in warnings_of(study.snapshot()) if "edge" not in each]
    assert len(found) == warnings
    assert all("1 losing config of a" in each and "kernel_size=5" in each for each in found)


@pytest.mark.parametrize(
    ("other", "wanted"),
    [
        ({"device": "cuda (A)", "auto_precision": "bfloat16"}, []),
        ({"device": "cuda (A)", "auto_precision": "float32"}, ["precisions"]),
        ({"device": "cuda (B)", "auto_precision": "bfloat16"}, ["devices"]),
        ({"device": "cpu"}, ["devices", "precisions"]),
    ],
)
def test_contestants_on_unlike_hardware_are_warned_of(other, wanted):
    study = Study(sweep())
    study.confirm("a", [0.5, 0.6], environment={"device": "cuda (A)", "auto_precision": "bfloat16"})
    study.confirm("b", [0.5, 0.6], environment=other)
    warnings = " ".join(warnings_of(study.snapshot()))
    assert [kind for kind in ("devices", "precisions") if f"different {kind}" in warnings] == wanted
