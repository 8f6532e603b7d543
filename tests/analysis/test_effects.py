import re

import numpy as np
import pytest
from scipy import stats

from sweeper.results import Results
from sweeper.verdict.verdict import compare
from tests.analysis.builders import Study, arm, sweep, vary, varying, warnings_of

NOISE = [-0.002, 0.0, 0.002]
TWO_BY_TWO = {"a": arm(x=vary(0, 1), y=vary(0, 1))}


def measured(arms, truth, noise=NOISE, **search):
    """Each contestant's seeds lie around `truth` of its options."""
    study = Study(varying(arms, **search))
    for name, contestant in study.sweep.contestants.items():
        study.confirm(name, [truth(**contestant.fixed) + each for each in noise])
    return study.snapshot()


def test_one_effect_is_welchs_interval():
    study = Study(varying({"a": arm(x=vary(1, 3))}))
    base, changed = [0.90, 0.91, 0.93], [0.80, 0.85, 0.86, 0.81]
    study.confirm("a[x=1]", base).confirm("a[x=3]", changed)
    (row,) = Results(study.snapshot()).effects().to_dict("records")
    wanted = stats.ttest_ind(changed, base, equal_var=False).confidence_interval()
    assert (row["arm"], row["option"], row["value"], row["base"]) == ("a", "x", 3, 1)
    assert (row["low"], row["high"]) == pytest.approx(wanted)
    assert row["significant"]
    assert row["sentence"].startswith("In a, changing x from 1 to 3 lowers test/affnist by 8.33")


def test_a_full_design_averages_over_the_other_options_and_corrects_for_its_effects():
    comparison = compare(measured(TWO_BY_TWO, lambda x, y: 0.7 + 0.18 * x + 0.02 * y))
    effects = comparison.effects
    assert list(effects.difference) == pytest.approx([0.18, 0.02])
    reach = stats.t.ppf(1 - 0.05 / 2 / 2, 8) * 0.002 / np.sqrt(3)
    assert list(effects.configs_high - effects.difference) == pytest.approx([reach, reach])
    first, second = effects.high - effects.difference
    assert [first, second] == pytest.approx([reach, stats.t.ppf(1 - 0.05 / 2, 8) * 0.002 / 3**0.5])
    assert list(effects.depends_on) == [[], []]
    assert comparison.pairs.empty
    assert "on average over y" in comparison.sentences[0]
    assert comparison.headline == "x and y make a difference on test/affnist"


def test_effects_that_cancel_on_average_are_not_called_absent_or_equal():
    comparison = compare(measured(TWO_BY_TWO, lambda x, y: 0.8 + 0.1 * (x != y), margin=0.01))
    row = comparison.effects.iloc[0]
    assert (row.significant, row.equal, row.depends_on) == (False, False, ["y"])
    assert "misleads: it is +10.00 points at 0 and −10.00 points at 1" in row.sentence
    assert "equal within" not in row.sentence


def test_one_at_a_time_measures_from_the_base_and_says_so():
    comparison = compare(measured(TWO_BY_TWO, lambda x, y: 0.8 + 0.1 * x, design="one_at_a_time"))
    assert list(comparison.effects.significant) == [True, False]
    assert any("was not tested" in note for note in comparison.notes)


def test_a_contestant_without_a_score_leaves_its_effects_unmeasured():
    study = Study(varying({"a": arm(x=vary(0, 1, 2))}))
    study.confirm("a[x=0]", [0.8, 0.81, 0.82]).confirm("a[x=1]", [0.9, 0.91, 0.92])
    comparison = compare(study.snapshot("running"))
    assert list(comparison.effects.significant) == [True, False]
    assert comparison.sentences[1:] == [
        "In a, changing x from 0 to 2 has not been measured on test/affnist.",
        "a[x=2] has no complete config.",
    ]


def test_arms_and_effects_are_corrected_together_and_queries_narrow_them():
    arms = {"a": arm(x=vary(0, 1, 2)), "b": arm(), "c": arm()}
    snapshot = measured(arms, lambda x=0: 0.8 + 0.05 * x)
    whole = compare(snapshot)
    assert "corrected for 5 comparisons" in " ".join(whole.notes)
    assert whole.effects.equals(Results(snapshot).effects())
    assert list(whole.arms.arm) == ["a", "a", "a", "b", "c"]
    at_two = compare(snapshot, where={"x": 2}, arms=["a", "c"])
    assert at_two.pairs[["a", "b"]].values.tolist() == [["a[x=2]", "c"]]
    assert at_two.effects.empty
    assert "widened" not in " ".join(at_two.notes)
    (row,) = compare(snapshot, arms=["a[x=1]", "a[x=2]"]).effects.itertuples()
    assert (row.value, row.base, row.difference) == (2, 1, pytest.approx(0.05))


def test_results_keep_the_arm_as_written():
    results = Results(measured({"a": arm(x=vary(0, 1))}, lambda x: 0.8))
    table = results.table()
    assert (set(table.arm), set(table.x), table.number.is_unique) == ({"a"}, {0, 1}, True)
    best = results.best(arm="a", where={"x": 1})
    assert (best.arm, best.contestant, best.config["x"]) == ("a", "a[x=1]", 1)
    assert list(results.compare().tables()) == ["arms", "effects", "compute"]
    assert results.compare().to_json()["effects"][0]["value"] == 1


@pytest.mark.parametrize(
    ("gap", "significant", "equal", "words"),
    [
        (0.0, False, True, "are equal within the margin of 1.00 points"),
        (0.004, True, True, "That still counts as equal within the margin"),
        (0.02, True, False, "is better than"),
    ],
)
def test_a_margin_lets_a_verdict_be_equal(gap, significant, equal, words):
    study = Study(sweep(margin=0.01))
    study.confirm("a", [0.8 + gap + each for each in NOISE * 5])
    study.confirm("b", [0.8 + each for each in NOISE * 5])
    (pair,) = compare(study.snapshot()).pairs.itertuples()
    assert (pair.significant, pair.equal) == (significant, equal)
    assert words in pair.sentence


def test_a_late_seed_that_collapses_widens_the_interval():
    study = Study(sweep(margin=0.01, max_confirm=6))
    study.confirm("a", [0.8 + each for each in NOISE * 2])
    study.confirm("b", [0.798, 0.8, 0.802, 0.8, 0.8, 0.1])
    assert not compare(study.snapshot()).pairs.significant.any()


def test_a_cap_that_was_too_low_is_named():
    study = Study(sweep(margin=0.001, max_confirm=3))
    for name in "ab":
        study.confirm(name, [0.8 + each for each in NOISE])
    seeds, cap = re.findall(r"confirm=(\d+)", compare(study.snapshot()).command)
    # 123 seeds would decide it for certain, by reaching half the margin each way.
    assert seeds == cap and 60 < int(seeds) <= 123


def test_the_audit_is_silent_on_what_is_studied_but_not_on_what_rivals_differ_in():
    studied = {
        "k": vary(3, 9),
        "training__epochs": vary(1, 5),
        "training__augment__flip": vary(0, 1),
    }
    assert warnings_of(varying({"a": arm(**studied), "b": arm(**studied)})) == []
    (warning,) = warnings_of(varying({"a": arm(k=vary(3, 9)), "b": arm(k=5)}))
    assert warning.startswith("k differs: 3 in a[k=3]; 5 in b.")
    study = Study(varying({"a": arm(width=vary(1, 9))})).confirm("a[width=1]", [0.9])
    study.confirm("a[width=9]", [0.9], metrics={"cost/params": 1e9})
    assert warnings_of(study.snapshot()) == []


@pytest.mark.parametrize(
    ("arms", "search", "warns"),
    [
        ({"a": arm(training__lr=0.1), "b": arm(training__lr=0.1)}, {}, True),
        ({"a": arm(training__lr=0.1, x=vary(0, 1))}, {}, True),
        ({"a": arm(training__lr=0.1, x=[0, 1])}, {"sampler": "grid"}, True),
        ({"a": arm(training__lr=[0.1, 1], x=[0, 1])}, {"sampler": "ablation"}, True),
        ({"a": arm(training__lr=0.1, x=[0, 1])}, {}, False),
        ({"a": arm(training__lr=vary(0.1, 1))}, {}, False),
        ({"a": arm(training__lr=[0.1, 1], x=vary(0, 1))}, {}, False),
    ],
)
def test_a_comparison_at_one_learning_rate_is_warned_of(arms, search, warns):
    assert ["learning rate" in each for each in warnings_of(varying(arms, **search))] == [
        True
    ] * warns


def test_the_best_of_a_few_draws_is_an_edge_if_it_is_the_outermost():
    study = Study(sweep({"a": arm(k={"min": 0.0, "max": 1.0})})).confirm("a", [0.9], {"k": 0.8})
    for k in (0.2, 0.5):
        study.add("a", 0.5, {"k": k})
    (warning,) = warnings_of(study.snapshot())
    assert "upper edge of the values tried (0.2 to 0.8)" in warning


def test_other_devices_and_precisions_are_warned_of():
    study = Study(sweep()).confirm("a", [0.9], environment={"device": "cpu"})
    study.confirm("b", [0.9], environment={"device": "cuda (H100)"})
    devices, precisions = warnings_of(study.snapshot())
    assert "cpu in a; cuda (H100) in b" in devices
    assert "float32 in a; bfloat16 in b" in precisions
