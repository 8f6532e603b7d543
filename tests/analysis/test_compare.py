import json
import subprocess
import sys

import numpy as np
import pytest

from sweeper.errors import InputError
from sweeper.results import Results
from sweeper.verdict.verdict import compare
from tests.analysis.builders import METRICS, Study, arm, confirmed, predictions, sweep

HIGH, LOW = [0.90, 0.91, 0.92], [0.70, 0.72, 0.71]


@pytest.mark.parametrize("metric", [None, "val/affnist"])
def test_figures_come_from_the_confirmations_alone(metric):
    comparison = compare(confirmed(a=LOW, b=HIGH), metric)
    assert comparison.metric == (metric or "test/affnist")
    assert list(comparison.arms["mean"]) == pytest.approx([0.71, 0.91])
    (pair,) = comparison.pairs.itertuples()
    assert (pair.a, pair.b, pair.significant) == ("a", "b", True)
    assert pair.low < pair.difference == pytest.approx(-0.2)
    assert pair.sentence.startswith("b is better than a on ")
    assert "by 20.00 points (95% interval +17.73 to +22.27)" in pair.sentence
    assert comparison.warnings == []


def test_an_undetected_difference_says_how_large_it_could_be():
    comparison = compare(confirmed(a=HIGH, b=[0.89, 0.90, 0.91]))
    assert not comparison.pairs["significant"].any()
    assert "No difference was detected" in comparison.sentences[0]
    assert "as large as 3.27 points" in comparison.sentences[0]
    assert "any size" in compare(confirmed(a=[0.1, 0.9], b=[0.2, 0.7])).sentences[0]


def test_one_seed_claims_nothing():
    comparison = compare(confirmed(a=[0.99], b=LOW))
    assert not comparison.pairs["significant"].any()
    assert "one seed" in comparison.sentences[0]
    plain = json.loads(json.dumps(comparison.to_json(), allow_nan=False))
    assert plain["pairs"][0]["low"] is None
    assert plain["arms"][0]["low"] is None


def test_more_arms_widen_each_interval():
    two, three = compare(confirmed(a=HIGH, b=LOW)), compare(confirmed(a=HIGH, b=LOW, c=LOW))
    assert three.pairs["configs_low"][0] < two.pairs["configs_low"][0]
    assert three.pairs["low"][0] < two.pairs["low"][0]
    assert "3 comparisons" in " ".join(three.notes)


def test_an_unconfirmed_winner_has_no_score():
    study = Study(sweep(["a", "b", "c"])).confirm("a", HIGH).confirm("b", [])
    comparison = compare(study.snapshot("running"), "val/affnist")
    assert list(comparison.arms["seeds"]) == [3, 0, 0]
    assert comparison.pairs.empty
    assert "91.00%" in comparison.sentences[0]
    assert "no complete confirmation" in comparison.sentences[1]
    assert comparison.sentences[2] == "c has no complete config."
    assert "not finished" in comparison.warnings[0]


def test_a_new_winner_does_not_inherit_confirmations():
    study = Study(sweep({"a": arm(k=[1, 2])})).confirm("a", HIGH, {"k": 1})
    study.add("a", 1.0, {"k": 2})
    assert list(compare(study.snapshot()).arms["seeds"]) == [0]


def test_a_diverged_seed_counts_against_its_contestant():
    study = Study(sweep()).confirm("a", HIGH).confirm("b", LOW)
    study.add("a", 0.1, stage="confirm", state="diverged")
    comparison = compare(study.snapshot())
    mean = sum(HIGH) / 4
    assert comparison.arms.loc[0, ["mean", "seeds", "diverged"]].tolist() == [mean, 3, 1]
    assert not comparison.pairs["significant"].any()
    assert "counts 1 diverged seed of a as 0.00%" in comparison.sentences[0]
    assert "1 of 4 seeds" in comparison.warnings[0]
    best = Results(study.snapshot()).best(arm="a")
    assert (best.diverged, best.metrics["test/affnist"]) == (1, mean)


def test_a_winner_whose_seeds_all_diverge_loses():
    study = Study(sweep()).confirm("a", [0.99] * 3, state="diverged").confirm("b", LOW)
    (pair,) = compare(study.snapshot()).pairs.itertuples()
    assert pair.significant and pair.difference == pytest.approx(-0.71)


@pytest.mark.parametrize(
    ("labels", "score", "words"),
    [
        (np.arange(300) % 10, 0.11, "no better than chance (10.00%)"),
        (
            np.arange(300) % 10 == 0,
            0.9,
            "no better than always naming the commonest class (90.00%)",
        ),
    ],
)
def test_winners_that_guess_are_called_that_and_are_not_equal(labels, score, words):
    study = Study(sweep(margin=0.05))
    files = predictions({"test/affnist": 0 * labels}, labels.astype(int))
    for name in "ab":
        study.confirm(name, [score - 0.002, score, score + 0.002], files=files)
    comparison = compare(study.snapshot())
    assert f"a and b are {words}" in comparison.sentences[0]
    assert comparison.arms["at_chance"].all() and not comparison.pairs["equal"].any()
    assert "equal" not in str(comparison) and comparison.command is None
    assert comparison.headline.startswith("No winner does better than guessing")


def test_a_winner_that_beats_guessing_is_not_called_that():
    labels = (np.arange(3000) % 10 == 0).astype(int)
    files = predictions({"test/affnist": labels}, labels)
    study = Study(sweep()).confirm("a", [0.92, 0.93, 0.94], files=files)
    comparison = compare(study.confirm("b", [0.89, 0.9, 0.9], files=files).snapshot())
    assert comparison.arms["at_chance"].tolist() == [False, True]
    assert comparison.pairs["significant"].all()


def test_ties_for_first_place_are_mentioned():
    study = Study(sweep({"a": arm(k=[1, 2]), "b": arm(), "c": arm()}))
    study.confirm("a", HIGH, {"k": 1}).confirm("b", HIGH).confirm("c", LOW)
    study.add("a", 0.999, {"k": 2})
    comparison = compare(study.snapshot())
    assert any("2 configs of a tied for first place" in each for each in comparison.sentences)
    assert "they tie" in comparison.pairs["sentence"][0]
    assert comparison.headline.startswith("No clear winner on test/affnist: a and b each beat c")


def test_without_confirmations_the_repeats_are_used_and_flagged():
    study = Study(sweep({"a": arm(k=[1, 2])}, sampler="grid", confirm=0, repeats=3))
    for k, scores in ((1, LOW), (2, HIGH)):
        for score in scores:
            study.add("a", score, {"k": k})
    comparison = compare(study.snapshot())
    assert comparison.arms.loc[0, ["mean", "config"]].tolist() == [0.91, {"k": 2}]
    assert any("lean high" in note for note in comparison.notes)


def test_a_winner_picked_and_measured_on_the_same_seeds_needs_a_wider_margin():
    def pair(configs):
        study = Study(sweep({"a": arm(k=list(range(configs))), "b": arm()}, confirm=0, repeats=3))
        for score in LOW:
            study.add("b", score)
            for k in range(configs):
                study.add("a", score + (0.04 if k == 0 else 0), {"k": k})
        return compare(study.snapshot()).pairs.iloc[0]

    assert pair(1).difference == pair(20).difference
    assert pair(1).significant
    assert not pair(20).significant


def test_significant_pairs_are_told_first():
    sentences = compare(confirmed(a=HIGH, b=HIGH, c=LOW)).sentences
    assert ["is better" in sentence for sentence in sentences[:3]] == [True, True, False]


@pytest.mark.parametrize(
    ("objective", "metric", "rule"),
    [
        ("val/clean", "test/clean", "on clean validation"),
        ("val/affnist", "test/affnist", "on shifted validation"),
        ("cost/params", "test/clean", "without regard to accuracy"),
    ],
)
def test_the_selection_rule_is_named(objective, metric, rule):
    comparison = compare(Study(sweep(objective=objective)).snapshot())
    assert comparison.metric == metric
    assert rule in comparison.notes[0]


def test_every_format_names_zero_shot_and_the_training_set():
    pairs = sweep(metrics=[*METRICS, "test/multimnist"], zero_shot=["multimnist"])
    snapshot = Study(pairs).confirm("a", HIGH).confirm("b", LOW).snapshot()
    comparison = compare(snapshot, "test/multimnist")
    for text in (str(comparison), comparison.to_markdown(), comparison.to_latex()):
        assert "test/multimnist (zero-shot)" in text
        assert "mnist-sample" in text


def test_a_lower_cost_is_better():
    study = Study(sweep()).confirm("a", []).confirm("b", [])
    for name, seconds in (("a", 50), ("a", 51), ("b", 10), ("b", 11)):
        study.add(name, 0.9, stage="confirm", metrics={"cost/seconds": seconds})
    assert compare(study.snapshot(), "cost/seconds").sentences[0].startswith("b is better")


def test_a_gap_within_the_sampling_error_is_qualified():
    study, labels = Study(sweep()), np.zeros(100, int)
    for name, scores, wrong in (("a", HIGH, slice(0, 9)), ("b", [0.87, 0.88, 0.88], slice(9, 21))):
        predicted = labels.copy()
        predicted[wrong] = 1
        study.confirm(name, scores, files=predictions({"test/affnist": predicted}, labels))
    (pair,) = compare(study.snapshot()).pairs.itertuples()
    assert pair.significant
    assert (pair.sampling_low, pair.sampling_high) == pytest.approx((-0.06, 0.12), abs=0.011)
    assert "could reverse it" in pair.sentence


def test_an_unknown_metric_is_refused():
    with pytest.raises(InputError, match="Did you mean 'test/affnist'"):
        compare(confirmed(a=HIGH), "affnist")


def test_comparing_imports_nothing_heavy():
    code = "import sys, sweeper.verdict.verdict; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "ray", "optuna", "matplotlib"} & set(modules)


@pytest.mark.parametrize(
    ("metric", "better"),
    [
        ("probe/reconstruction_error", "low"),
        ("probe/pose_error", "low"),
        ("train/loss", "low"),
        ("probe/pose_correlation", "high"),
    ],
)
def test_queries_know_which_way_a_metric_is_better(metric, better):
    study = Study(sweep(["low", "high"], sampler="grid", repeats=3, confirm=0))
    for name, values in (("low", LOW), ("high", HIGH)):
        for value in values:
            study.add(name, 0.9, metrics={metric: value})
    results = Results(study.snapshot())
    assert results.best(metric).arm == better
    assert list(results.pareto(metric)["arm"]) == [better]
    assert results.compare(metric).sentences[0].startswith(f"{better} is better")


def test_intervals_end_at_what_is_possible():
    comparison = compare(confirmed(a=[0.2, 0.9], b=[0.1, 0.2], c=[0.97, 0.99, 1.0]))
    assert comparison.arms[["low", "high"]].iloc[0].tolist() == [0, 1]
    assert comparison.arms["high"].iloc[2] == 1
    assert comparison.pairs[["low", "high"]].iloc[0].tolist() == [-1, 1]
    assert "too few trials to tell" in comparison.pairs["sentence"][0]
