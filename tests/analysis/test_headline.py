"""The verdict in one sentence."""

import re
from dataclasses import replace

import numpy as np
import pytest

from sweeper.verdict.verdict import compare
from tests.analysis.builders import Study, arm, confirmed, program, programs, sweep, vary, varying

HIGH, LOW = [0.90, 0.91, 0.92], [0.70, 0.72, 0.71]
ON = "on test/affnist"


@pytest.mark.parametrize(
    ("scores", "wanted"),
    [
        ({"a": LOW, "b": HIGH, "c": LOW}, f"b beats a and c {ON}"),
        ({"a": HIGH, "b": HIGH, "c": LOW}, f"No clear winner {ON}: a and b each beat c"),
        ({"a": HIGH, "b": HIGH}, f"No difference detected between a and b {ON}"),
        (dict.fromkeys("abcde", HIGH), f"No difference detected between 5 arms {ON}"),
        ({"a": [0.9], "b": [0.1]}, "No verdict: these trials can't tell a gap from luck"),
        (
            {"a": HIGH, "b": LOW, "c": [0.1]},
            f"No clear winner {ON}: a beats b, but is not shown to beat c",
        ),
        ({"a": [0.2, 0.9], "b": [0.1, 0.2]}, "No verdict: there are too few trials to tell"),
        ({"a": HIGH, "b": []}, f"a scores 91.00% {ON}, while b has no score"),
        ({"a": HIGH, "b": LOW, "c": []}, f"a beats b {ON}, while c has no score"),
    ],
)
def test_of_arms(scores, wanted):
    assert compare(confirmed(**scores)).headline == wanted


def contest(arms, scores, **search):
    study = Study(varying(arms, **search))
    for name, own in zip(study.sweep.contestants, scores, strict=True):
        study.confirm(name, own)
    return compare(study.snapshot())


K = arm(k=vary(3, 9))


@pytest.mark.parametrize(
    ("arms", "scores", "wanted"),
    [
        ({"a": K}, [LOW, HIGH], f"k=9 beats k=3 {ON}"),
        ({"a": K}, [LOW, LOW], f"No effect of k was detected {ON}"),
        ({"a": arm(k=vary(1, 2, 3))}, [HIGH, LOW, LOW], f"k=1 beats k=2 and k=3 {ON}"),
        # The arm that loses has a value with which it may not.
        (
            {"a": K, "b": arm()},
            [LOW, HIGH, HIGH],
            f"b beats a {ON} with k=3 in a; k=9 beats k=3 in a",
        ),
        (
            {"a": K, "b": K},
            [HIGH, HIGH, LOW, LOW],
            f"a beats b {ON} at each shared k; no effect of k was detected",
        ),
        (
            {"a": K, "b": K},
            [HIGH, LOW, LOW, HIGH],
            f"No clear winner {ON}: a beats b with k=3, but loses with k=9; k makes a "
            "difference in a and b",
        ),
        (
            {"a": K, "b": K},
            [HIGH, HIGH, LOW, HIGH],
            f"No clear winner {ON}: a beats b with k=3, but not clearly with k=9; k=9 beats "
            "k=3 in b",
        ),
        (
            {"a": K, "b": K, "c": arm()},
            [HIGH, HIGH, LOW, LOW, LOW],
            f"a beats b and c {ON} at the values that were compared; no effect of k was detected",
        ),
    ],
)
def test_with_a_varied_option(arms, scores, wanted):
    assert contest(arms, scores).headline == wanted


def test_equality_is_claimed_only_where_the_arms_met():
    headline = contest({"a": K, "b": arm()}, [LOW, HIGH, LOW], margin=0.1).headline
    assert headline == f"a and b are equal within the margin {ON} with k=3 in a; k=9 beats k=3 in a"


def test_every_win_that_it_names_is_a_significant_pair():
    rng, claims = np.random.default_rng(0), 0
    for _ in range(12):
        scores = {n: rng.normal(rng.uniform(0.4, 0.6), 0.02, 3).tolist() for n in "ABCD"}
        comparison = compare(confirmed(**scores))
        found = comparison.pairs.query("significant").itertuples()
        wins = {(p.a, p.b) if p.difference > 0 else (p.b, p.a) for p in found}
        before, _, after = comparison.headline.partition(", but")[0].partition(" beat")
        named = {(a, b) for a in re.findall("[A-D]", before) for b in re.findall("[A-D]", after)}
        assert named <= wins and bool(named) == bool(wins)
        claims += len(named)
    assert claims > 12


def test_text_leads_with_it_where_there_are_several_comparisons():
    assert str(compare(confirmed(a=HIGH, b=LOW, c=LOW))).startswith(f"a beats b and c {ON}.\n")
    assert str(compare(confirmed(a=HIGH, b=LOW))).startswith("a is better than b")


def test_among_many_pairs_the_leaders_come_first():
    scores = {name: [at / 10, at / 10 + 0.001] for at, name in enumerate("abcde", 1)}
    assert compare(confirmed(**scores)).sentences[0].startswith("e is better than d ")


def test_an_arm_without_an_interval_is_not_said_to_show_no_difference():
    headline = compare(confirmed(a=HIGH, b=HIGH, c=[0.1])).headline
    assert headline == f"No difference detected between a and b {ON}, and no verdict on c"


def test_a_gap_inside_the_margin_is_no_win():
    found = contest({"a": arm(), "b": arm()}, [HIGH, LOW], margin=0.5)
    assert found.pairs[["significant", "equal"]].all(axis=None)
    assert found.headline == f"a and b are equal within the margin {ON}"


def test_a_value_that_only_one_arm_has_is_not_put_on_the_other():
    headline = contest({"a": K, "b": arm(k=5)}, [LOW, LOW, HIGH]).headline
    assert headline.startswith(f"b beats a {ON} with k=3 in a;")


def test_options_are_not_said_to_matter_in_arms_where_they_do_not():
    arms = {"a": K, "b": arm(j=vary(1, 2))}
    assert "; k and j make a difference" in (text := contest(arms, [LOW, HIGH] * 2).headline)
    assert "in a and b" not in text


def test_an_unfair_or_unfinished_contest_is_not_summed_up_as_a_plain_win():
    study = Study(programs({"a": program(x=list(range(9))), "b": program()}))
    for x in range(1, 9):
        study.add("a", 0.5, {"x": x})
    study.confirm("a", LOW, {"x": 0}).confirm("b", HIGH)
    fair = Study(programs()).confirm("a", LOW).confirm("b", HIGH)
    for snapshot in (study.snapshot(), fair.snapshot("interrupted")):
        assert compare(snapshot).headline == "a beats b on val/loss (but see the warnings)"


def test_it_names_the_configs_or_the_setting_that_it_is_about():
    study = Study(varying({"a": K, "b": K}))
    for name, own in zip(study.sweep.contestants, [HIGH, LOW, LOW, HIGH], strict=True):
        study.confirm(name, own)
    narrowed = compare(study.snapshot(), where={"k": 9}).headline
    assert narrowed.startswith(f"Among the configs with k=9, b beats a {ON}")
    study = Study(sweep().model_copy(update={"setting": "fold=2"}))
    study.confirm("a", HIGH).confirm("b", LOW)
    study.trials = [replace(trial, setting="fold=2") for trial in study.trials]
    assert compare(study.snapshot()).headline == f"With fold=2, a beats b {ON}"
