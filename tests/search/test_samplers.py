"""What each sampler proposes, on real studies. Scores come from a formula."""

import math
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweeper.record.selection import Candidate
from sweeper.record.trials import Trial
from sweeper.search.encoding import value_at
from sweeper.search.study import Study
from sweeper.spec.resolve import resolve
from sweeper.spec.space import Choice, Range
from tests.support import opened, run_in_process, tiny_spec, toy_arm

LR, DECAY = "training.lr", "training.weight_decay"
RATES = {"min": 1e-4, "max": 1.0, "log": True}
DRAWING = ["tpe", "gp", "qmc", "random"]


def sweep_of(arms=None, lr=RATES, **search):
    search = {"sampler": "qmc", "pruner": "none", **search}
    return resolve(tiny_spec(arms=arms or {"a": toy_arm()}, training={"lr": lr}, search=search))


def seeded(sweep, seed):
    return sweep.model_copy(update={"search": sweep.search.model_copy(update={"seed": seed})})


def peaked(point):
    return 1 / (1 + math.log(point[LR] / 0.003) ** 2)


def search(sweep, count, arm="a", earlier=(), outcome=lambda point: ("complete", peaked(point))):
    """The earlier trials as a restart replays them, and new ones up to `count`."""
    study, trials = Study(sweep, arm), list(earlier)
    for trial in earlier:
        study.adopt(trial.config_id, trial.point)
        study.tell(Candidate([trial]))
    while len(trials) < count and (new := study.propose()):
        state, score = outcome(new.point)
        metrics = new.costs | {sweep.objective: score}
        trials.append(Trial(arm, 0, "search", new.config_id, new.point, 0, 0, state, "", metrics))
        study.tell(Candidate(trials[-1:]))
    return trials


def values(trials, *keys):
    return [tuple(trial.point[key] for key in keys) for trial in trials]


def part(rate, parts):
    """Which of so many equal parts of RATES holds the rate."""
    return int(parts * (math.log10(rate) + 4) / 4)


@given(share=st.floats(0, 1, exclude_max=True), low=st.integers(1, 9), width=st.integers(1, 9))
def test_every_share_of_an_axis_is_one_of_its_values(share, low, width):
    ends = {"min": low, "max": low + width}
    tenths = {name: end / 10 for name, end in ends.items()}
    axes = [Range(**span, log=log) for span in (ends, tenths) for log in (False, True)]
    axes += [Range(**ends, step=2), Range(**tenths, step=0.1), Choice(values=[[low], None])]
    assert all(axis.holds(value_at(axis, share)) for axis in axes)


@pytest.mark.parametrize("seed", range(3))
def test_qmc_spreads_each_option_and_the_shared_ones_together(seed):
    decay = {"training": {"weight_decay": {"min": 0, "max": 1}}}
    arms = {"a": toy_arm(dropout=[0.1, 0.2], **decay), "b": toy_arm(**decay)}
    trials = search(sweep_of(arms, seed=seed), 16)
    for count, parts in ((2, 2), (3, 4), (4, 4), (16, 16)):
        assert len({part(trial.point[LR], parts) for trial in trials[:count]}) == count
    assert len({(part(lr, 4), int(4 * decay)) for lr, decay in values(trials, LR, DECAY)}) == 16
    assert Counter(values(trials, "dropout")) == {(0.1,): 8, (0.2,): 8}
    assert values(trials, LR) != values(search(sweep_of(arms, seed=seed + 1), 16), LR)


def test_a_sweep_that_varies_gives_its_contestants_the_same_points():
    decay = {"training": {"weight_decay": [0, 0.1, 0.2]}}
    arms = {
        "a": toy_arm(dropout={"vary": [0.0, 0.5]}, **decay),
        "b": toy_arm(dropout={"min": 0, "max": 0.5}, **decay),
    }
    sweep = resolve(tiny_spec(arms=arms, search={}))
    first, *others = (values(search(sweep, 6, name), LR, DECAY) for name in sweep.contestants)
    assert others == [first, first]


def test_an_unbuildable_point_keeps_the_contestant_in_step():
    small = {"model": "cnn", "depth": 1, "padding": "none", "width": [2, 3]}
    arms = {"a": small, "b": small | {"first_kernel_size": [3, 51, 53]}}
    sweep = sweep_of(arms)
    plain, hampered = search(sweep, 8, "a"), search(sweep, 8, "b")
    assert values(hampered, LR, "width") == values(plain, LR, "width")
    assert set(values(hampered, "first_kernel_size")) == {(3,)}


def test_contestants_pass_over_repeats_alike():
    sweep = sweep_of({"a": toy_arm(dropout={"vary": [0.0, 0.5]})}, lr=[0.1, 0.2, 0.3, 0.4, 0.5])
    for seed in range(5):
        one, other = (
            values(search(seeded(sweep, seed), 9, name), LR) for name in sweep.contestants
        )
        assert one == other
        assert len(set(one)) == len(one) == 5


def test_an_arm_added_later_gets_the_points_that_the_others_had(tmp_path):
    decay = {"training": {"weight_decay": {"min": 0, "max": 0.1}}}
    arms = {"a": toy_arm(**decay)}
    later = {name: toy_arm(dropout=[0.1, 0.2], **decay) for name in "bc"} | arms
    later |= {name: toy_arm(dropout=[0.1, 0.2]) for name in "de"}
    for written in (arms, later, later):
        search_block = {"sampler": "qmc", "trials": 4, "confirm": 0}
        spec = tiny_spec(arms=written, search=search_block)
        with opened(tmp_path, spec) as workspace:
            run_in_process(workspace, stop_after=8 if written is arms else 1)
    sweep = workspace.header.sweep
    assert len(sweep.earlier_contestants) == 1
    stored = [trial for trial in workspace.trials.values() if trial.contestant == "a"]
    assert values(search(sweep, 4, "b"), LR, DECAY) == values(stored, LR, DECAY)


@pytest.mark.parametrize("sampler", DRAWING)
def test_a_restart_changes_no_proposal(sampler):
    first = [{"arm": "a", "dropout": 0.2}]
    sweep = sweep_of(
        {"a": toy_arm(dropout=[0.1, 0.2])}, sampler=sampler, trials=5, start_from=first
    )
    straight = search(sweep, 5)
    for stop in (1, 4):
        assert search(sweep, 5, earlier=straight[:stop]) == straight


@pytest.mark.parametrize("sampler", DRAWING)
def test_first_points_come_first_and_once(sampler):
    arms = {"a": toy_arm(dropout={"min": 0, "max": 0.5})}
    whole = {"arm": "a", "dropout": 0.25, "training": {"lr": 0.01}}
    sweep = sweep_of(arms, sampler=sampler, trials=3, start_from=[whole, whole])
    earlier = search(sweep, 3)
    assert earlier[0].point == {"dropout": 0.25, LR: 0.01}
    more = [whole, {"arm": "a", "dropout": 0.125}]
    trials = search(sweep_of(arms, sampler=sampler, trials=5, start_from=more), 5, earlier=earlier)
    assert trials[3].point["dropout"] == 0.125
    assert len(set(values(trials, LR))) == len(set(values(trials, "dropout"))) == 5


@pytest.mark.parametrize("sampler", DRAWING)
def test_a_widened_space_is_searched_where_it_is_new(sampler):
    old = sweep_of({"a": toy_arm(dropout=[0.1, 0.2])}, sampler=sampler, trials=3)
    arms = {"a": toy_arm(dropout=[0.3, 0.1, 0.2])}
    new = sweep_of(arms, RATES | {"max": 1.21}, sampler=sampler, trials=6).continuing(old)
    trials = search(new, 6, earlier=search(old, 3))
    assert trials[3].point[LR] == pytest.approx(1.1)
    assert (0.3,) in values(trials[3:5], "dropout")
    assert len(set(values(trials, LR))) == 6
    assert search(new.continuing(new), 6, earlier=trials[:5]) == trials


@settings(max_examples=10, deadline=None)
@given(fixed=st.integers(2, 6), below=st.integers(0, 1), above=st.integers(1, 4))
def test_an_option_that_was_fixed_is_tried_on_both_sides(fixed, below, above):
    old = sweep_of({"a": toy_arm(training={"epochs": fixed})}, lr=0.1)
    epochs = {"min": fixed - below, "max": fixed + above}
    new = sweep_of({"a": toy_arm(training={"epochs": epochs})}, lr=0.1).continuing(old)
    trials = search(new, 1 + below, outcome=lambda point: ("complete", 0.5))
    sides = [trial.point["training.epochs"] > fixed for trial in trials]
    assert sides == [True, False][: 1 + below]
    assert (fixed,) not in values(trials, "training.epochs")


@pytest.mark.parametrize(("sampler", "seeds", "count"), [("tpe", 4, 30), ("gp", 4, 18)])
@pytest.mark.parametrize("state", ["failed", "pruned"])
def test_a_sampler_keeps_away_from_where_trials_are_lost(sampler, seeds, count, state):
    def outcome(point):
        return (state, 0.0) if point[LR] > 0.1 else ("complete", peaked(point))

    sweep = sweep_of(sampler=sampler, trials=count)
    runs = [search(seeded(sweep, seed), count, outcome=outcome) for seed in range(seeds)]
    late = [trial for run in runs for trial in run[count // 3 :]]
    assert sum(trial.state == state for trial in late) < len(late) / 4
    assert all(max(peaked(trial.point) for trial in run) > 0.8 for run in runs)


def test_nothing_is_imitated_while_every_trial_is_lost():
    learning, blind = (sweep_of(sampler=sampler, trials=9) for sampler in ("tpe", "random"))
    lost = {"outcome": lambda point: ("failed", 0.0)}
    assert search(learning, 9, **lost) == search(blind, 9, **lost)


@pytest.mark.parametrize(
    ("sampler", "rates"),
    [
        ("random", [0.2342, 0.007115, 0.1299, 0.0001369, 0.006166, 0.249]),
        ("tpe", [0.2342, 0.007115, 0.1299, 0.0001017, 0.001628, 0.0001223]),
    ],
)
def test_the_samplers_of_format_1_propose_what_they_did(sampler, rates):
    written = tiny_spec(arms={"a": toy_arm()}, training={"lr": RATES, "epochs": [1, 2, 3]})
    sweep = resolve(written | {"search": {"sampler": sampler, "trials": 9}})
    assert [trial.point[LR] for trial in search(sweep, 6)] == pytest.approx(rates, rel=1e-3)
