import itertools
import json
import math
from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from sweeper.verdict.effects import grid_effects
from sweeper.verdict.intervals import over_seeds
from sweeper.verdict.searches import (
    NoImportanceError,
    best_so_far,
    configs_tried,
    expected_best,
    importance,
    is_association,
)
from sweeper.verdict.verdict import compare
from tests.analysis.builders import Study, arm, sweep

BASE, WIDER, POOLED = [0.70, 0.71, 0.73], [0.90, 0.91, 0.92], [0.70, 0.72, 0.75]


def searched(outcome, configs=60, objective="val/affnist"):
    """Random configs, each ending as `outcome(point)` says."""
    space = arm(
        shape=[[1], [2], [3]],
        lr={"min": 1e-4, "max": 1e-1, "log": True},
        depth={"min": 2, "max": 9, "step": 2},
    )
    study, rng = Study(sweep({"a": space}, objective)), np.random.default_rng(0)
    for _ in range(configs):
        point = {
            "shape": [int(rng.integers(1, 4))],
            "lr": float(10 ** rng.uniform(-4, -1)),
            "depth": 2 * int(rng.integers(1, 5)),
        }
        study.add("a", **{"score": 0.5 + rng.normal(0, 0.001), "point": point} | outcome(point))
    return study.snapshot()


def shares_in(snapshot):
    return importance(snapshot.sweep, "a", configs_tried(snapshot))


def ablated(confirm=0):
    space = arm(k=[3, 9], pooling=["max", "avg"])
    study = Study(sweep({"a": space}, sampler="ablation", confirm=confirm, repeats=3))
    for k, pooling, scores in ((3, "max", BASE), (9, "max", WIDER), (3, "avg", POOLED)):
        for score in scores:
            study.add("a", score, {"k": k, "pooling": pooling})
    return study


@pytest.mark.parametrize(
    ("option", "outcome"),
    [
        ("shape", lambda point: {"score": 0.9} if point["shape"] == [2] else {}),
        ("lr", lambda point: {"score": 0.9 + math.log10(point["lr"]) / 10}),
        ("depth", lambda point: {"score": 0.9} if point["depth"] == 8 else {}),
        ("lr", lambda point: {"state": "diverged", "score": 1.0} if point["lr"] > 6e-4 else {}),
        ("depth", lambda point: {"state": "pruned", "score": 0.9} if point["depth"] > 2 else {}),
    ],
)
def test_the_option_that_decides_comes_first(option, outcome, capfd):
    shares = shares_in(searched(outcome))
    assert next(iter(shares)) == option
    assert shares[option] > 0.6
    assert sum(shares.values()) == pytest.approx(1)
    assert capfd.readouterr().err == ""


def test_no_importance_is_made_up():
    with pytest.raises(NoImportanceError, match="at least 32 finished configs"):
        shares_in(searched(lambda point: {}, configs=31))
    for outcome in ({}, {"score": 0.5}):
        with pytest.raises(NoImportanceError, match="no option stands out"):
            shares_in(searched(lambda point, outcome=outcome: outcome))


def test_an_option_that_never_varied_gets_no_share():
    def outcome(point):
        return {"point": point | {"shape": [1]}, "score": point["depth"] / 10}

    assert shares_in(searched(outcome)) == {"depth": 1, "lr": 0}


def test_a_grid_gives_effects_in_points_and_no_importance():
    study = Study(sweep({"a": arm(x=[0, 1], y=[0, 1], z=[0, 1])}, sampler="grid", repeats=2))
    for x, y, z, repeat in itertools.product((0, 1), repeat=4):
        score = 0.5 + 0.18 * x + 0.02 * y + 0.001 * repeat
        study.add("a", score, {"x": x, "y": y, "z": z}, repeat=repeat)
    found = grid_effects(study.snapshot(), "a", study.sweep.objective)
    assert [each.interval.estimate for each in found] == pytest.approx([0.18, 0.02, 0])
    assert [each.interval.excludes_zero for each in found] == [True, True, False]
    with pytest.raises(NoImportanceError, match="grid"):
        shares_in(study.snapshot())


@pytest.mark.parametrize(
    ("sampler", "pruner", "wanted"),
    [("tpe", "none", True), ("random", "asha", True), ("random", "none", False)],
)
def test_adapting_or_pruning_makes_it_an_association(sampler, pruner, wanted):
    assert is_association(sweep(sampler=sampler, pruner=pruner)) == wanted


def test_an_ablation_gives_each_change_a_corrected_interval():
    comparison = compare(ablated().snapshot())
    base, wider, pooled = comparison.changes["a"].to_dict("records")
    assert [row["config"] for row in (base, wider, pooled)] == [
        *("base: k=3 pooling=max", "k=9", "pooling=avg")
    ]
    assert (base["test/affnist mean"], base["test/affnist sd"]) == pytest.approx(
        (np.mean(BASE), np.std(BASE, ddof=1))
    )
    # Each of the three configs borrows half of the others' four degrees of freedom.
    noise = [each.noise for each in over_seeds({"b": BASE, "w": WIDER, "p": POOLED}).values()]
    assert [each.freedom for each in noise] == [4, 4, 4]
    parts = np.array([each.variance / 3 for each in noise[:2]])
    freedom = min(6, 4 * parts.sum() ** 2 / (parts @ parts))
    reach = stats.t.ppf(1 - 0.05 / 2 / 2, freedom) * parts.sum() ** 0.5
    assert (wider["low"], wider["high"]) == pytest.approx(
        wider["change"] + np.array([-reach, reach])
    )
    assert [row["significant"] for row in (base, wider, pooled)] == [False, True, False]
    assert "91.00 ± 1.00" in str(comparison)
    assert r"91.00 $\pm$ 1.00" in comparison.to_latex()
    plain = json.loads(json.dumps(comparison.to_json(), allow_nan=False))
    assert [row["change"] is None for row in plain["changes"]["a"]] == [True, False, False]


def test_a_diverged_repeat_counts_as_no_image_right():
    study = ablated()
    study.add("a", 0.1, {"k": 3, "pooling": "avg"}, state="diverged")
    pooled = compare(study.snapshot()).changes["a"].iloc[2]
    assert (pooled.seeds, pooled.diverged) == (3, 1)
    assert pooled["test/affnist mean"] == pytest.approx(np.mean([*POOLED, 0]))


def test_changes_are_on_validation_where_only_winners_are_tested():
    comparison = compare(ablated(confirm=3).snapshot())
    assert "change from the base in val/affnist" in comparison.tables()["changes-a"].caption
    assert comparison.changes["a"]["seeds"].tolist() == [3, 3, 3]


def test_a_sampled_search_has_no_base():
    assert compare(searched(lambda point: {}, configs=3)).changes == {}


def test_lost_configs_use_up_budget_without_a_score():
    study = Study(sweep({"a": arm(k=list(range(6)))}))
    states = ["diverged", "complete", "pruned", "complete", "complete", "running"]
    for k, (state, score) in enumerate(zip(states, [1, 0.6, 1, 0.8, 0.7, 1], strict=True)):
        study.add("a", score, {"k": k}, state=state)
    np.testing.assert_equal(best_so_far(study.snapshot(), "a"), [np.nan, 0.6, 0.6, 0.8, 0.8])


@pytest.mark.parametrize("pruned", [0, 3])
def test_the_expected_best_is_the_mean_over_all_sets_of_that_many_configs(pruned):
    study = Study(sweep({"a": arm(k=list(range(20)))}, sampler="qmc"))
    scores = np.random.default_rng(0).random(8).tolist()
    for k, score in enumerate(scores):
        study.add("a", score, {"k": k}, state="pruned" if k < pruned else "complete")
    wanted = []
    for count in range(1, 9):
        sets = list(combinations(range(8), count))
        bests = [max(scores[k] for k in own if k >= pruned) for own in sets if own[-1] >= pruned]
        wanted.append(np.mean(bests) if len(bests) >= 0.95 * len(sets) else np.nan)
    np.testing.assert_allclose(expected_best(study.snapshot(), "a"), wanted)
