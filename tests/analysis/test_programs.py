"""Verdicts on programs, whose metrics are declared and whose seeds Sweeper doesn't control."""

import json
import math
import re
from dataclasses import replace

import pytest

from sweeper.errors import InputError
from sweeper.record.precision import plan_for_margin
from sweeper.results import Results
from sweeper.spec.metrics import Metric
from sweeper.text import wording
from sweeper.verdict.across_sweeps import combine
from sweeper.verdict.audit import audit
from sweeper.verdict.verdict import compare
from tests.analysis.builders import Study, arm, program, programs, sweep, vary

GOOD, BAD, SAME = [0.2301, 0.2312, 0.2324], [0.3501, 0.3517, 0.3522], [0.1] * 3
RATE = {"min": 1e-4, "max": 1e-1, "log": True}
INTERVALS = ["low", "high", "configs_low", "configs_high"]
OF_IMAGES = re.compile("trained on|image|accuracy|points|Parameters|FLOPs|(?<!95)%", re.IGNORECASE)


def contest(spec=None, **scores):
    study = Study(spec or programs(list(scores)))
    for name, own in scores.items():
        study.confirm(name, own)
    return study


def findings(subject):
    return {finding.code: finding for finding in audit(subject)}


def test_the_lower_loss_wins_and_is_shown_as_a_loss():
    comparison = compare(contest(a=BAD, b=GOOD).snapshot())
    assert comparison.sentences == [
        "b is better than a on val/loss, by 0.12 (95% interval +0.1175 to +0.1227)."
    ]
    assert comparison.headline == "b beats a on val/loss"
    for text in (str(comparison), comparison.to_markdown(), comparison._repr_html_()):
        assert "0.2312" in text and not OF_IMAGES.search(text)
    assert {"params", "flops"} <= {*comparison.arms} and "sampling_low" in comparison.pairs
    assert comparison.findings == []


def test_a_goal_is_declared_and_not_read_from_the_name():
    spec = programs(metrics={"val/loss": {"goal": "max"}})
    assert compare(contest(spec, a=BAD, b=GOOD).snapshot()).headline == "a beats b on val/loss"


def test_a_metric_without_a_goal_is_shown_but_never_judged():
    study = Study(programs()).confirm("a", GOOD, metrics={"val/error": 0.5})
    results = Results(study.snapshot())
    assert results.best().metrics["val/error"] == 0.5
    for query in (results.compare, results.effects, results.best, results.pareto):
        with pytest.raises(InputError, match=r"Declare it, as in `metrics: \{val/error"):
            query("val/error")


def test_the_best_of_arms_that_are_not_compared_follows_the_goal():
    study = contest(programs({"a": program(k=vary(1, 2, 3))}), **{"a[k=2]": BAD, "a[k=3]": GOOD})
    assert compare(study.snapshot()).headline.startswith("a[k=3] scores 0.2312")


@pytest.mark.parametrize("scale", [1e-14, 1e-5, 1, 1e4])
def test_close_scores_get_enough_digits_at_any_scale(scale):
    low, high = ([scale * (2.3 + x / 100) for x in own] for own in (GOOD, BAD))
    comparison = compare(contest(a=low, b=high).snapshot())
    (_, mean, span, *_), (_, other, *_) = comparison.tables()["arms"].rows
    assert len({mean, other, *span.split(" to ")}) == 4
    assert comparison.sentences[0].startswith("a is better")


def test_tiny_losses_do_not_tie():
    study = Study(programs({"a": program(k=[1, 2])}))
    study.add("a", 3e-14, {"k": 1})
    study.add("a", 2e-14, {"k": 2})
    assert study.snapshot().winner("a").first.point == {"k": 2}


def test_numbers_are_written_in_their_unit():
    loss, share = Metric("loss", "min"), Metric("error", "min", "share")
    assert [wording.level(0.12345678, each) for each in (loss, share)] == ["0.1235", "12.35%"]
    assert [wording.gap(-0.001234, each) for each in (loss, share)] == ["0.00123", "0.12 points"]
    assert wording.mean_and_sd(123.4567, 0.0123, loss) == "123.457 ± 0.0123"


def test_a_margin_is_in_the_unit_of_its_metric_and_holds_for_no_other():
    spec = programs(metrics={"val/loss": {"goal": "min"}, "val/gap": {"goal": "min"}}, margin=0.5)
    snapshot = contest(spec, a=GOOD, b=BAD).snapshot()
    assert "equal within the margin of 0.5." in compare(snapshot).sentences[0]
    assert compare(snapshot, "val/gap").margin is None


def test_a_margin_that_is_proposed_suits_the_size_of_the_loss():
    comparison = compare(contest(a=[2300, 2312, 2324], b=[2301, 2312, 2324]).snapshot())
    margin = float(re.search(r"search.margin=(\S+)", comparison.command)[1])
    assert 10 <= margin <= 50 and f"gaps below {margin:g} count" in comparison.sentences[-1]


def test_a_grid_gives_its_changes_in_the_loss():
    study = Study(programs({"a": program(k=[1, 2])}, sampler="grid", repeats=3, confirm=0))
    for k, losses in ((1, BAD), (2, GOOD)):
        for repeat, loss in enumerate(losses):
            study.add("a", loss, {"k": k}, repeat=repeat)
    comparison = compare(study.snapshot())
    assert comparison.changes["a"]["change"][1] == pytest.approx(-0.1201)
    assert comparison.changes["a"]["significant"][1] and not OF_IMAGES.search(str(comparison))
    assert any("No test figure was reported" in note for note in comparison.notes)


def test_sweeps_that_declare_a_metric_differently_are_not_compared():
    def named(name, goal, losses):
        spec = programs(["a"], metrics={"val/loss": {"goal": goal}})
        return contest(spec.model_copy(update={"name": name}), a=losses).snapshot()

    old = named("old", "min", BAD)
    assert compare(*combine([old, named("new", "min", GOOD)], None)).headline.startswith("new/a")
    with pytest.raises(InputError, match="different goals"):
        combine([old, named("new", "max", GOOD)], None)


# A program that ignores its seed.


def tuned(**scores):
    """Searches with luck, which an interval could rest on even without any spread of seeds."""
    study = Study(programs({name: program(lr=RATE) for name in scores}, sampler="qmc", trials=4))
    for name, own in scores.items():
        study.confirm(name, own, {"lr": 0.003})
        for at, rate in enumerate([0.001, 0.01, 0.02], 2):
            study.add(name, at / 1000, {"lr": rate})
    return study


@pytest.mark.parametrize("study", [contest, tuned])
def test_an_ignored_seed_gives_no_verdict_and_leaves_the_others_theirs(study):
    comparison = compare(study(a=SAME, b=GOOD, c=BAD).snapshot())
    pairs = comparison.pairs
    assert pairs["significant"].tolist() == [False, False, True]
    assert pairs[INTERVALS][:2].isna().all(axis=None)
    assert comparison.arms[INTERVALS].isna().all(axis=1).tolist() == [True, False, False]
    assert [row[-1] for row in comparison.tables()["pairs"].rows] == ["no verdict"] * 2 + ["yes"]
    assert "every seed of a scores the same" in pairs["sentence"][0]
    assert comparison.command is None
    (finding,) = comparison.findings
    assert (finding.code, finding.severity, finding.contestants) == ("ignored-seed", "high", ["a"])
    assert "`{seed}`" in finding.message and comparison.warnings == [finding.message]
    plain = json.loads(json.dumps(comparison.to_json(), allow_nan=False))
    assert plain["findings"] == [vars(finding)] and plain["warnings"] == comparison.warnings


def test_an_ignored_seed_gives_no_effect_no_equality_and_no_further_trials():
    spec = programs({"a": program(k=vary(1, 2))}, margin=5)
    snapshot = contest(spec, **{"a[k=1]": SAME, "a[k=2]": GOOD}).snapshot()
    (effect,) = compare(snapshot).effects.itertuples()
    assert math.isnan(effect.low) and not effect.significant and not effect.equal
    assert plan_for_margin(snapshot) == (1, 3)


def test_neither_a_timing_nor_rounding_hides_an_ignored_seed():
    study = contest(a=[], b=GOOD)
    for at in range(3):
        timings = {"val/speed": 100.0 + at, "cost/seconds": 9.0 + at}
        study.add("a", 0.1 + at * 1e-12, stage="confirm", repeat=at, metrics=timings)
    assert "ignored-seed" in findings(study.snapshot())


def test_one_confirmation_for_each_search_still_shows_an_ignored_seed():
    study = Study(programs({"a": program(lr=RATE)}, confirm=1, searches=3, trials=1))
    for search, loss in enumerate(GOOD):
        for stage in ("search", "confirm"):
            study.add("a", loss, {"lr": loss / 10}, search=search, stage=stage)
    assert compare(study.snapshot()).arms["low"].isna().all()


def test_a_saturated_score_is_no_ignored_seed_if_another_score_moves():
    declared = {"val/accuracy": {"goal": "max", "unit": "share"}, "val/loss": {"goal": "min"}}
    study = contest(programs(objective="val/accuracy", metrics=declared), a=[], b=GOOD)
    for loss in GOOD:
        study.add("a", 1.0, stage="confirm", metrics={"val/loss": loss})
    comparison = compare(study.snapshot())
    assert comparison.pairs["significant"].all() and comparison.findings == []


def test_the_image_trainer_sets_its_own_seeds_so_equal_scores_are_only_saturated():
    comparison = compare(contest(sweep(), a=[1.0] * 3, b=[0.9, 0.91, 0.92]).snapshot())
    assert comparison.pairs["significant"].all() and comparison.findings == []


# A loss has no worst value to count a diverged seed as.


def with_a_lost_seed(spec=None, lost=("a",), how=None, **scores):
    study = contest(spec, **scores)
    for name in lost:
        study.add(name, stage="confirm", repeat=9, **how or {"score": 0.0, "state": "diverged"})
    return compare(study.snapshot())


@pytest.mark.parametrize("how", [None, {"score": math.nan}, {"score": math.inf}])
def test_a_lost_seed_never_wins_a_verdict(how):
    comparison = with_a_lost_seed(a=GOOD, b=BAD, how=how)
    assert comparison.pairs[INTERVALS].isna().all(axis=None)
    assert comparison.arms["low"].isna().tolist() == [True, False]
    assert comparison.sentences[0].startswith("No verdict between a and b")
    assert "This leaves out 1" in comparison.sentences[0] and comparison.command is None
    assert comparison.headline.startswith("No verdict")


def test_a_confirmation_that_lacks_the_test_figure_is_not_quietly_left_out():
    study = contest(
        programs(metrics={m: {"goal": "min"} for m in ("val/loss", "test/loss")}), a=GOOD, b=BAD
    )
    study.trials.append(replace(study.trials[1], number=9, seed=9, metrics={"val/loss": 0.23}))
    (pair,) = compare(study.snapshot()).pairs.itertuples()
    assert not pair.significant and "1 seed of a without a score" in pair.sentence


@pytest.mark.parametrize(("goal", "a", "b"), [("min", BAD, GOOD), ("max", GOOD, BAD)])
def test_an_arm_that_loses_even_without_its_diverged_seed_still_loses(goal, a, b):
    spec = programs(metrics={"val/loss": {"goal": goal}}, margin=5)
    comparison = with_a_lost_seed(spec, a=a, b=b)
    assert comparison.sentences[0].startswith("b is better than a")
    assert not comparison.pairs["equal"].any()
    assert "no verdict favours it" in comparison.warnings[0]
    assert not with_a_lost_seed(spec, lost="ab", a=a, b=b).pairs["significant"].any()


def test_a_diverged_seed_is_never_within_a_margin_of_its_rival():
    comparison = with_a_lost_seed(programs(margin=5), a=[x + 1e-4 for x in GOOD], b=GOOD)
    assert comparison.pairs["low"].isna().all() and not comparison.pairs["equal"].any()


def test_a_diverged_repeat_does_not_make_a_change_look_good():
    study = Study(programs({"a": program(k=[1, 2])}, sampler="grid", repeats=3, confirm=0))
    for k, losses in ((1, BAD), (2, GOOD)):
        for loss in losses:
            study.add("a", loss, {"k": k})
    study.add("a", 0.0, {"k": 2}, state="diverged")
    assert not compare(study.snapshot()).changes["a"]["significant"].any()


@pytest.mark.parametrize(("runner_up", "is_said"), [(0.0015, True), (0.1, False)])
def test_a_difference_that_noise_among_all_the_configs_could_undo_says_so(runner_up, is_said):
    declared = {name: {"goal": "min"} for name in ("val/loss", "val/error")}
    study = Study(programs({name: program(k=[1, 2]) for name in "ab"}, metrics=declared))
    for name, losses in (("a", GOOD), ("b", BAD)):
        study.confirm(name, losses, {"k": 1})
        study.add(name, runner_up, {"k": 2}, metrics={"val/error": 0.9})
    (pair,) = compare(study.snapshot(), "val/error").pairs.itertuples()
    assert pair.significant and (pair.low, pair.high) == (pair.configs_low, pair.configs_high)
    assert ("runners-up" in pair.sentence) == is_said


# The audit.


@pytest.mark.parametrize("key", ["lr", "learning_rate", "learning-rate", "optim.lr"])
def test_a_fixed_rate_is_known_by_its_usual_names(key):
    fixed = findings(programs({name: program(**{key: 0.1}) for name in "ab"}))
    assert f"`{key}: {{min" in fixed["fixed-learning-rate"].message
    assert not findings(programs({name: program(**{key: RATE}, min_lr=0) for name in "ab"}))


@pytest.mark.parametrize(
    ("a", "b", "code", "words"),
    [
        (program(k=1), program(k=2), "unequal-options", "k differs: 1 in a; 2 in b"),
        (program(k=1), program(), "unequal-options", "the program's default in b"),
        (program(max_steps=1), program(max_steps=9), "unequal-options", "Unequal budgets"),
        (program(k=1), program("other", k=2), "same-option-name", "If it means the same"),
        (program(k=1), program("other"), None, ""),
        (program(k=1), program("other", k=1), None, ""),
        (program(epochs=1), program("other", n_epochs=9), "unequal-training-lengths", "9 in b"),
        (program("t --epochs 2"), program("t --epochs=20"), "unequal-training-lengths", "20 in b"),
        (program(steps=5), program("t fit.max_steps=50"), "unequal-training-lengths", "50 in b"),
        (program("t --epochs 2 -x"), program("t --epochs {epochs}", epochs=2), None, ""),
        (program("t --epochs 9", epochs=2), program("t --epochs 2"), None, ""),
        (program("t --lr 1e-3"), program("t --lr .1"), "unequal-learning-rates", "0.001 in a"),
        (program(lr=[1, 2]), program("other", lr=[3, 4]), "unequal-learning-rates", "3 or 4 in b"),
    ],
)
def test_options_are_compared_as_far_as_their_meaning_is_known(a, b, code, words):
    found = audit(programs({"a": a, "b": b}))
    assert [(each.code, each.contestants) for each in found] == [(code, ["a", "b"])] * bool(code)
    assert all(words in each.message for each in found)


def test_a_program_meets_a_model_in_what_both_have():
    model = arm(training__epochs=5, training__lr=RATE, training__augment__flip=True)
    assert not audit(sweep({"cnn": model, "loop": program(epochs=5, lr=RATE)}))
    study = Study(sweep({"cnn": model, "loop": program(epochs=50, lr=RATE)}))
    study.confirm("cnn", GOOD, {"training.lr": 0.003}, environment={"device": "cuda (H100)"})
    study.confirm("loop", BAD, {"lr": 0.003}, environment={"device": "cuda"})
    comparison = compare(study.snapshot())
    assert [each.code for each in comparison.findings] == ["unequal-training-lengths"]
    assert any("can't see inside a program" in note for note in comparison.notes)


def test_stored_warnings_become_findings_about_the_arms_that_are_compared():
    study = contest(a=GOOD, b=[])
    for loss in BAD:
        study.add("b", loss, stage="confirm", environment={"pattern.val/loss": "It matched twice."})
    snapshot = study.snapshot("running")
    stored = {"model_warnings": ["arms.a.k is odd.", "b: it is odd."], "data_warnings": ["Dark."]}
    snapshot = replace(snapshot, header=snapshot.header.model_copy(update=stored))
    assert [(each.code, each.contestants) for each in compare(snapshot).findings] == [
        *(("unfinished", ["a", "b"]), ("doubtful-reading", ["b"])),
        *(("rehearsal", ["a"]), ("rehearsal", ["b"]), ("data", ["a", "b"])),
    ]
    assert compare(snapshot, arms=["a"]).warnings[1:] == ["arms.a.k is odd.", "Dark."]
