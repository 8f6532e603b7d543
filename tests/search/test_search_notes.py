"""A search says what limits it, and when its pruner or its sampler can do nothing."""

import pytest

from sweeper.spec.notes import search_notes
from sweeper.spec.resolve import resolve
from tests.support import opened, run_in_process, tiny_spec, toy_arm

RATES = {"min": 1e-6, "max": 1e-2, "log": True}


def pruned_spec(training, trials=8, **search):
    search = {"pruner": "asha", "sampler": "qmc", "trials": trials, "confirm": 0, **search}
    training = {"lr": RATES, "batch_size": 32, **training}
    return tiny_spec(search=search, training=training, arms={"a": toy_arm()})


def notes_on(spec):
    return " ".join(search_notes(resolve(spec)))


@pytest.mark.parametrize(
    ("training", "trials", "note"),
    [
        ({"epochs": 1}, 12, "scored only at its end"),
        ({"epochs": 1, "eval_every": 4}, 12, "scored only at its end"),
        ({"epochs": 2}, 4, "first 4 configs"),
        ({"epochs": 1, "eval_every": 2}, 12, ""),
        ({"epochs": 2}, 12, ""),
    ],
)
def test_the_note_comes_exactly_when_nothing_is_pruned(tmp_path, training, trials, note):
    spec = pruned_spec(training, trials)
    with opened(tmp_path, spec) as workspace:
        run_in_process(workspace)
    pruned = [trial for trial in workspace.trials.values() if trial.state == "pruned"]
    assert note in notes_on(spec)
    assert bool(notes_on(spec)) == bool(note) == (not pruned)


def test_no_pruner_draws_no_note():
    assert not notes_on(pruned_spec({"epochs": 1}, pruner="none"))


@pytest.mark.parametrize(
    ("search", "note"),
    [
        ({}, "at most 5 trials at a time, so that tpe can learn"),
        ({"repeats": 2}, "at most 10 trials at a time"),
        ({"parallel": 14}, "at most 14 trials at a time"),
        ({"parallel": 15}, "Given 15 free slots for an arm, tpe has to choose every config"),
        ({"parallel": "none"}, "set search.parallel to 5."),
        ({"sampler": "qmc", "parallel": 1}, "at most 1 trial at a time. To change"),
        ({"sampler": "qmc"}, ""),
        ({"trials": 4}, ""),
    ],
)
def test_the_limit_on_parallel_trials_is_shown(search, note):
    search = {"sampler": "tpe", "trials": 20, "pruner": "none"} | search
    found = notes_on(pruned_spec({}, **search))
    assert note in found
    assert bool(found) == bool(note)


def test_a_run_begins_with_the_notes(tmp_path, capsys):
    with opened(tmp_path, pruned_spec({"epochs": 1}, sampler="tpe")) as workspace:
        run_in_process(workspace, stop_after=1)
    printed = capsys.readouterr().err
    assert "at most 2 trials at a time" in printed
    assert "The asha pruner will stop no trial of a," in printed


@pytest.mark.parametrize(
    ("schedule", "search", "share"),
    [
        ("constant", {}, 0.25),
        (["constant", "one_cycle"], {}, 0.5),
        ("one_cycle", {"prune_after": 0.1}, 0.1),
        ("one_cycle", {"pruner": "none"}, 0.25),
    ],
)
def test_the_first_cut_follows_the_schedule(schedule, search, share):
    assert resolve(pruned_spec({"schedule": schedule}, **search)).search.prune_after == share
