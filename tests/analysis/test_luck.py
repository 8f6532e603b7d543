"""Intervals cover the luck of the search. `python -m benchmarks.verdicts` is the long form."""

import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks.verdicts import scoring
from benchmarks.verdicts.playing import play, sweep_on
from benchmarks.verdicts.tables import own_table
from sweeper.results import Results
from sweeper.spec.document import Written, read_spec
from sweeper.spec.inheritance import resolve_again
from sweeper.spec.rerun import check_continues
from sweeper.spec.resolve import resolve
from sweeper.stats.luck import luck_of_one_search
from sweeper.stats.measurement import Contrast, Measurement, reaches_together
from sweeper.stats.spread import Spread
from sweeper.verdict.verdict import compare
from tests.analysis.builders import METRICS, Study, arm, sweep, warnings_of
from tests.support import tiny_spec, toy_arm

RATE = {"min": 1e-3, "max": 1.0}
SEEDS = {"a": [0.900, 0.901, 0.902], "b": [0.880, 0.881, 0.882]}


@pytest.mark.parametrize(
    "search",
    [
        {"trials": 8, "pruner": "none"},
        {"trials": 12, "pruner": "asha"},
        {"trials": 8, "sampler": "tpe", "pruner": "none"},
        {"trials": 8, "sampler": "gp", "pruner": "none"},
        {"trials": 4, "searches": 3, "pruner": "none"},
    ],
    ids=["qmc", "pruned", "tpe", "gp", "three searches"],
)
def test_replayed_searches_of_real_trials_are_covered(search):
    table = own_table("wide")
    if search["pruner"] == "none":
        table = replace(table, curves=table.curves[..., -1:])
    spec = sweep_on(table, {"a": table.arm(0), "b": table.arm(1)}, **search)
    sweeps = [play(table, spec, seed) for seed in range(24)]
    found = scoring.coverage(table, sweeps)
    assert min(found["arm"], found["pair"]) >= 0.9
    assert scoring.share_with_a_difference(sweeps) <= 0.05
    assert scoring.share_with_a_difference(sweeps, rivals=12) == 0


def test_the_default_search_still_finds_a_gap():
    table = own_table("wide")
    spec = sweep_on(table, {"a": table.arm(), "b": table.arm()}, pruner="none")
    sweeps = [play(table, spec, seed) for seed in range(12)]
    assert scoring.share_with_a_difference(sweeps, lift=-0.2) >= 0.75


def searched(rate, runners_up=(0.95, 0.93, 0.9), metrics=METRICS, state="complete", **search):
    arms = {name: arm(lr=rate) for name in SEEDS}
    study = Study(sweep(arms, metrics=metrics, **{"sampler": "qmc", "trials": 4, **search}))
    for name, scores in SEEDS.items():
        study.confirm(name, scores, {"lr": 0.1})
        for at, score in enumerate(runners_up, 2):
            study.add(name, score, {"lr": at / 10}, state=state if at == 4 else "complete")
    return study


def test_a_gap_that_the_search_could_explain_is_no_verdict():
    comparison = compare(searched(RATE).snapshot())
    (pair,) = comparison.pairs.itertuples()
    assert pair.low < 0 < pair.configs_low < pair.configs_high < pair.high
    assert "as tuned with 4 configs each" in pair.sentence
    assert (comparison.arms["low"] < comparison.arms["configs_low"]).all()
    assert "--set search.searches=" in comparison.command


@pytest.mark.parametrize("trials", [4, 20])
def test_an_exhausted_space_has_no_luck_to_add(trials):
    (pair,) = compare(searched([0.1, 0.2, 0.3, 0.4], trials=trials).snapshot()).pairs.itertuples()
    assert pair.significant and (pair.low, pair.high) == (pair.configs_low, pair.configs_high)


def test_a_space_is_not_exhausted_by_pruning_or_by_a_query():
    pruned = searched([0.1, 0.2, 0.3, 0.4], state="pruned").snapshot()
    assert not compare(pruned).pairs["significant"].any()
    sampled = searched([0.1, 0.2, 0.3, 0.4, 0.5]).snapshot()
    assert not compare(sampled, where={"lr": [0.1, 0.2]}).pairs["significant"].any()


def test_one_config_of_many_gives_no_interval_but_a_command():
    comparison = compare(searched(RATE, runners_up=(), trials=1).snapshot(), flags=" --home here")
    assert comparison.pairs["low"].isna().all() and comparison.pairs["configs_low"][0] > 0
    assert "luck of the search" in comparison.sentences[0]
    assert comparison.command == "sweeper run study --set search.searches=3 --home here"


def test_luck_is_that_of_the_metric_compared():
    study = searched(RATE, runners_up=())
    for name in SEEDS:
        for at, clean in enumerate([0.7, 0.9, 0.8], 2):
            study.add(name, 0.999 - at / 1e4, {"lr": at / 10}, metrics={"val/clean": clean})
    assert compare(study.snapshot(), "test/affnist").pairs["significant"].all()
    assert not compare(study.snapshot(), "test/clean").pairs["significant"].any()


def test_a_set_without_validation_images_gets_luck_too():
    snapshot = searched(RATE, metrics=[*METRICS, "test/mine"]).snapshot()
    seen, unseen = compare(snapshot), compare(snapshot, "test/mine")
    assert unseen.pairs["low"][0] < seen.pairs["low"][0] < 0
    assert any("never saw mine" in note for note in unseen.notes)


def test_a_sampler_that_learns_gets_no_credit_for_its_huddle():
    def width(sampler):
        huddle = [0.998 - at / 1e4 for at in range(13)] + [0.97, 0.96, 0.9, 0.9, 0.8, 0.7]
        (pair,) = compare(
            searched(RATE, huddle, trials=20, sampler=sampler).snapshot()
        ).pairs.itertuples()
        return pair.high - pair.low

    assert width("tpe") > 2 * width("qmc")


@given(st.lists(st.floats(0, 1), min_size=2, max_size=30), st.floats(0.1, 10), st.floats(-5, 5))
def test_luck_follows_the_scale_of_the_scores_and_not_their_level_or_sign(scores, scale, level):
    def sd(values):
        return luck_of_one_search(values, len(scores), len(scores)).sd

    assert sd([level - scale * x for x in scores]) == pytest.approx(scale * sd(scores), abs=1e-9)


@given(st.lists(st.tuples(st.floats(-9, 9), st.floats(0.1, 3)), min_size=1, max_size=8))
def test_stepping_down_is_holms_test(sides):
    measured = {str(at): Measurement(m, 1, 1, Spread(v, 5)) for at, (m, v) in enumerate(sides)}
    contrasts = [Contrast({name: 1}, measured) for name in measured]
    reaches = reaches_together(contrasts, len(contrasts))
    p = np.sort([each.p_value for each in contrasts])
    rejected = np.cumprod(p * np.arange(len(p), 0, -1) < 0.05).sum()
    assert sum(abs(c.estimate) > r for c, r in zip(contrasts, reaches, strict=True)) == rejected
    assert all(c.reach() <= r <= c.reach(len(p)) for c, r in zip(contrasts, reaches, strict=True))


def test_only_a_sweep_with_rivals_defaults_to_qmc():
    def sampler(*names):
        return resolve(tiny_spec(search={}, arms=dict.fromkeys(names, toy_arm()))).search.sampler

    assert (sampler("a"), sampler("a", "b")) == ("gp", "qmc")


def test_configs_that_all_tie_are_no_proof_that_there_is_no_luck():
    (pair,) = compare(searched(RATE, [0.999] * 3).snapshot()).pairs.itertuples()
    assert pair.low < pair.configs_low


@pytest.mark.parametrize(("runner_up", "is_said"), [(0.9985, True), (0.9, False)])
def test_a_difference_that_a_close_runner_up_could_undo_says_so(runner_up, is_said):
    study = searched([0.1, 0.2], runners_up=())
    for name in SEEDS:
        study.add(name, runner_up, {"lr": 0.2}, metrics={"val/clean": 0.8})
    (pair,) = compare(study.snapshot(), "test/clean").pairs.itertuples()
    assert pair.significant and ("runners-up" in pair.sentence) == is_said


def test_a_search_that_was_cut_short_is_left_out_and_a_grid_is_not_exhausted():
    study = searched(RATE)
    study.add("b", 0.5, {"lr": 0.9}, search=1)
    study.add("b", 0.5, {"lr": 0.9}, stage="confirm", search=1)
    comparison = compare(study.snapshot("out of time"))
    assert comparison.arms["mean"].tolist() == pytest.approx([0.901, 0.881])
    assert comparison.command == "sweeper run study"
    grid = searched([at / 10 for at in range(1, 9)], sampler="grid").snapshot("out of time")
    assert not compare(grid).pairs["significant"].any()


def test_winners_of_one_seed_each_are_measured_by_their_spread_even_if_two_are_alike():
    study, scores = (
        Study(sweep({"a": arm(lr=RATE)}, confirm=1, searches=4)),
        [0.9, 0.93, 0.91, 0.92],
    )
    for search, (rate, score) in enumerate(zip([0.1, 0.1, 0.2, 0.3], scores, strict=True)):
        study.add("a", 0.95, {"lr": rate}, search=search)
        study.add("a", score, {"lr": rate}, search=search, stage="confirm")
    found = compare(study.snapshot()).arms.loc[0, ["low", "high"]].tolist()
    assert found == pytest.approx(list(stats.ttest_1samp(scores, 0).confidence_interval()))


def test_the_cost_of_a_command_includes_the_arms_that_a_query_left_out():
    study = searched(RATE)
    study.sweep = study.sweep.model_copy(
        update={"contestants": study.sweep.contestants | {"c": arm()}}
    )
    comparison = compare(study.confirm("c", SEEDS["a"]).snapshot(), arms=["a", "b"])
    searches = int(re.search(r"searches=(\d+)", comparison.command)[1])
    assert f"takes {(searches - 1) * (7 + 7 + 4)} more trials" in comparison.sentences[-1]


def test_best_counts_the_diverged_seeds_of_every_search_that_picked_it():
    study = Study(sweep(["a"], searches=2)).confirm("a", [0.9] * 3)
    study.add("a", 0.8, search=1)
    study.add("a", 0.9, search=1, stage="confirm", state="diverged")
    results = Results(study.snapshot())
    assert (results.best().diverged, results.best().metrics["test/affnist"]) == (1, 0.675)
    assert len(results.pareto("cost/params")) == 1


def test_a_spec_that_is_silent_on_what_a_command_added_still_continues_its_sweep():
    spec = tiny_spec(search={})
    raised = read_spec(spec, ["search.searches=3", "search.confirm=4", "search.margin=0.01"])
    stored = resolve(raised)
    assert check_continues(stored, resolve_again(Written(spec), stored, raised, print)) == []


def test_a_head_start_for_one_arm_is_warned_of():
    arms = dict.fromkeys("ab", toy_arm(dropout=[0.0, 0.5]))
    one_sided = tiny_spec(arms=arms, search={"start_from": {"arm": "a", "dropout": 0.5}})
    assert any("some in a; none in b" in each for each in warnings_of(resolve(one_sided)))


def test_a_pruned_config_that_was_doing_well_does_not_count_as_hopeless():
    def high(last_score):
        study = searched(RATE, (0.99, 0.3, last_score), state="pruned")
        return compare(study.snapshot()).pairs["high"][0]

    assert high(0.98) < high(0.3) == high(0.1)
