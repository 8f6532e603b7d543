"""Each contestant's total of training time, and the warning where that could explain a lead."""

from dataclasses import replace

import pytest

from sweeper.verdict.audit import audit
from sweeper.verdict.verdict import compare
from tests.analysis.builders import Study, program, programs
from tests.search.test_training_time import play, spec

X = {"min": 0.0, "max": 1.0}


def contest(seconds, losses=(0.1, 0.2), **search):
    """Of a and b, with four configs and three seeds each, whose trials take those seconds."""
    study = Study(programs({name: program(x=X) for name in "ab"}, trials=4, **search))
    for name, took, loss in zip("ab", seconds, losses, strict=True):
        timed = {"cost/seconds": took}
        for at in range(4):
            study.add(name, loss + at / 100, {"x": 0.5 + at / 10}, metrics=timed)
        for at in range(3):
            point, seed = {"x": 0.5}, {"stage": "confirm", "repeat": at}
            study.add(name, loss + at / 1000, point, metrics=timed, **seed)
    return study


def warned(snapshot, **query):
    found = compare(snapshot, **query).findings
    return [each.message for each in found if each.code == "unequal-compute"]


def test_the_total_has_every_trial_whatever_became_of_it():
    study = contest((100, 50))
    for at, state in enumerate(["pruned", "diverged", "failed", "interrupted"]):
        study.add("a", 9, {"x": at / 10}, state=state, metrics={"cost/seconds": 10})
    study.trials.append(replace(study.trials[-1], number=99, state="failed", metrics={}))
    old = replace(study.trials[0], number=100, replaced=True)
    comparison = compare(study.snapshot(replaced=[old]))
    a, b = comparison.to_json()["compute"]
    assert [a[f"{part}_seconds"] for part in ("search", "confirm", "replaced")] == [440, 300, 100]
    assert (a["trials"], a["total_seconds"], a["untimed"], b["total_seconds"]) == (13, 840, 1, 350)
    assert comparison.tables()["compute"].rows == [
        ["a", "13", "7.3 min", "5.0 min", "100 s", "≥ 14.0 min"],
        ["b", "7", "3.3 min", "2.5 min", "–", "5.8 min"],
    ]


def test_a_query_leaves_out_contestants_but_none_of_their_trials():
    found = compare(contest((100, 50)).snapshot(), where={"x": 0.5}, arms=["b"]).compute
    assert found[["contestant", "total_seconds"]].to_numpy().tolist() == [["b", 350]]


def test_a_lead_that_took_many_times_the_compute_is_noticed():
    [message] = warned(contest((3600, 600)).snapshot())
    assert "a leads b, but its search trained for 6.0× as long (4.0 h against 40.0 min)" in message


@pytest.mark.parametrize(
    ("seconds", "losses"),
    [((3600, 600), (0.2, 0.1)), ((3600, 1500), (0.1, 0.2)), ((100, 0.01), (0.1, 0.2))],
    ids=["the cheaper leads", "a small ratio", "short timings"],
)
def test_other_differences_in_compute_are_not(seconds, losses):
    assert not warned(contest(seconds, losses).snapshot())


def test_a_budget_in_time_on_mixed_hardware_is_noticed():
    def codes(**search):
        study = contest((100, 100), **search)
        study.trials = [replace(t, environment={"processor": t.contestant}) for t in study.trials]
        return {finding.code for finding in audit(study.snapshot())}

    assert codes(training_time=400) - codes() == {"unequal-speeds"}


@pytest.mark.parametrize(
    ("a", "b", "is_unequal"), [("on", "off: no cc", True), (None, "off: no cc", False)]
)
def test_a_node_without_a_compiler_is_slower_hardware(a, b, is_unequal):
    study = contest((100, 100), training_time=400)
    nodes = {name: {"compiled_kernels": tag} if tag else {} for name, tag in (("a", a), ("b", b))}
    study.trials = [
        replace(t, environment={"processor": "Zen", **nodes[t.contestant]}) for t in study.trials
    ]
    messages = [f.message for f in audit(study.snapshot()) if f.code == "unequal-speeds"]
    assert ["Zen without compiled kernels in b" in m for m in messages] == [True] * is_unequal


def with_graphs(study, **paths):
    """A contestant's first trial has no tag, as if it had failed before its first report."""
    study.trials = [
        replace(t, environment={"capture.training": paths[t.contestant]})
        if t.number and t.contestant in paths
        else t
        for t in study.trials
    ]
    return study.snapshot()


@pytest.mark.parametrize("other", [{"b": "graph"}, {"b": "eager: it prints"}, {}])
@pytest.mark.parametrize(
    ("search", "metric", "time_counts"),
    [({"training_time": 400}, None, True), ({}, "cost/seconds", True), ({}, None, False)],
)
def test_an_arm_that_alone_is_replayed_is_named_where_time_counts(
    other, search, metric, time_counts
):
    snapshot = with_graphs(contest((100, 100), **search), a="graph", **other)
    found = compare(snapshot, metric=metric).findings
    is_named = ["a trained as a CUDA graph" in f.message for f in found if "speeds" in f.code]
    assert is_named == [True] * (time_counts and other != {"b": "graph"})


@pytest.mark.parametrize("replayed", ["a", "b", "ab"])
def test_more_compute_is_put_down_to_a_graph_only_if_the_cheaper_side_alone_had_one(replayed):
    [message] = warned(with_graphs(contest((3600, 600)), **dict.fromkeys(replayed, "graph")))
    assert ("only b ran as a CUDA graph" in message) == (replayed == "b")


def test_the_verdict_names_a_budget_in_time_only_if_each_side_had_it(tmp_path):
    timed = compare(play(tmp_path / "timed", spec(training_time=150)))
    assert "as tuned with a budget of 2 min 30 s of training each" in timed.sentences[0].lower()
    assert any("The budget was in training time" in note for note in timed.notes)
    capped = compare(play(tmp_path / "capped", spec(training_time=150, trials=6)))
    assert "as tuned with 6 and 4 configs" in capped.sentences[0].lower()


def tuned(configs, **search):
    study = Study(programs({"a": program(x=X)}, sampler="gp", **search))
    for at in range(1, configs):
        study.add("a", 0.1 + at / 100, {"x": at / 100})
    return study.confirm("a", [0.1, 0.11, 0.12], {"x": 0})


def test_a_learning_search_is_as_uncertain_under_a_budget_in_time_as_in_trials():
    timed, counted = tuned(8, trials=10_000, training_time=70), tuned(8, trials=8)
    assert compare(timed.snapshot()).arms["high"][0] == compare(counted.snapshot()).arms["high"][0]
