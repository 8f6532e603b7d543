"""Pruning curves whose length is not known beforehand."""

import pytest

from sweeper.record.selection import Candidate
from sweeper.record.trials import RESTARTS, Evaluation, Trial
from sweeper.search.pruning import Pruner
from sweeper.spec.resolve import resolve
from tests.programs.support import X, run, spec_of, write


def pruner_of(name="asha", goal="min"):
    return Pruner(
        resolve(spec_of({"command": "t"}, None, {"val/loss": {"goal": goal}}, pruner=name))
    )


def play(pruner, loss, length, **metrics):
    """The step at which a config with a level curve is pruned, if it is."""
    config_id = f"{loss}/{length}"
    pruner.begin(config_id)
    points = (Evaluation(n + 1, None, 0, {"val/loss": loss, **metrics}) for n in range(length))
    step = next((point.step for point in points if pruner.should_prune(config_id, point)), None)
    state = "pruned" if step else "complete"
    pruner.end(Candidate([Trial("a", 0, "search", config_id, {}, 0, 0, state)]))
    return step


@pytest.mark.parametrize("name", ["asha", "median"])
@pytest.mark.parametrize(("goal", "good", "bad"), [("min", 0, 9), ("max", 9, 0)])
def test_the_worse_trial_is_pruned_after_a_quarter_of_the_others_length(name, goal, good, bad):
    pruner = pruner_of(name, goal)
    assert [play(pruner, loss, 20) for loss in (4, 5, 3, 6)] == [None] * 4
    assert (play(pruner, bad, 20), play(pruner, good, 20)) == (5, None)


@pytest.mark.parametrize(
    ("lengths", "expected"), [([12, 20, 16, 12], 5), ([4, 20, 20, 20], None), ([1] * 4, None)]
)
def test_lengths_must_be_alike_and_leave_something_to_save(lengths, expected):
    pruner = pruner_of()
    for loss, length in enumerate(lengths):
        play(pruner, loss, length)
    assert play(pruner, 9, max(lengths)) == expected


def test_a_trial_that_lost_count_of_its_steps_is_not_compared():
    pruner = pruner_of()
    for loss in range(4):
        play(pruner, loss, 8)
    assert play(pruner, 9, 8, **{RESTARTS: 1}) is None
    assert play(pruner, 8, 8) == 2


def test_searching_the_length_turns_the_default_pruner_off():
    arm = {"command": "t", "max-epochs": [10, 20]}
    assert resolve(spec_of(arm)).search.pruner == "none"
    assert resolve(spec_of(arm, pruner="median")).search.pruner == "median"
    assert resolve(spec_of(arm | {"max-epochs": 10})).search.pruner == "asha"


def test_a_pruned_function_stops_at_once_and_its_process_is_used_again(own_folder):
    source = """
        import os
        def train(trial, x):
            for epoch in range(1, 9):
                print(x, epoch, file=open("epochs", "a"))
                try:
                    trial.log({"val/loss": x, "pid": os.getpid()})
                except Exception:
                    pass
    """
    write("mine.py", source)
    first = [{"arm": "a", "x": x} for x in (0.1, 0.2, 0.3, 0.4, 0.9, 0.0)]
    trials = run(spec_of({"function": "mine:train", "x": X}, trials=6, start_from=first))
    assert [trial.state for trial in trials] == ["complete"] * 4 + ["pruned", "complete"]
    assert (own_folder / "epochs").read_text().count("0.9 ") == 2
    assert len({trial.metrics["pid"] for trial in trials}) == 1
