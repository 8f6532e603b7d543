"""A budget in training time. Trials say how long they took, so no test depends on a clock."""

import heapq
import math
from collections import defaultdict
from itertools import accumulate, count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweeper.errors import InputError
from sweeper.record.compute import compute_of
from sweeper.record.trials import Evaluation
from sweeper.record.workspace import read_stored
from sweeper.runtime.progress import Progress
from sweeper.runtime.resuming import check_resumable
from sweeper.search.scheduler import Scheduler
from sweeper.spec.resolve import resolve
from sweeper.trainer import Report
from sweeper.verdict.audit import audit
from tests.support import opened

STEPS = 4


def spec(x=None, **search):
    x = x or {"min": 0.0, "max": 1.0}
    arms = {
        name: {"command": "true {seed}", "pace": pace, "x": x}
        for name, pace in (("fast", 10), ("slow", 40))
    }
    return {
        "name": "timed",
        "objective": "val/loss",
        "metrics": {"val/loss": {"goal": "min"}},
        "search": {"training_time": "5m", "pruner": "none", "confirm": 2, **search},
        "arms": arms,
    }


def evenly(options):
    return options["pace"]


def play(home, written, slots=1, length=evenly, stop_after=math.inf):
    """On so many workers, under a clock that moves only with the trials. Returns the snapshot."""
    due, order, now, reports, play.most_at_once = [], count(), 0, 0, 0
    with opened(home, written) as workspace:
        scheduler = Scheduler(workspace, Progress())
        while not scheduler.is_finished():
            while len(due) < slots and (job := scheduler.next_job()):
                step = len(job.trial.curve) + 1
                heapq.heappush(due, (now + length(job.options) / STEPS, next(order), job, step))
            play.most_at_once = max(play.most_at_once, len(due))
            now, _, job, step = heapq.heappop(due)
            seconds = length(job.options) / STEPS
            loss = job.options["x"] + job.trial.seed % 100 / 1e4
            metrics = {"val/loss": loss, "cost/seconds": step * seconds}
            evaluation = Evaluation(step, 100 * step // STEPS, now, metrics)
            state, checkpoint = ("complete", None) if step == STEPS else ("running", b"state")
            if scheduler.report(job, Report(state, evaluation=evaluation, checkpoint=checkpoint)):
                heapq.heappush(due, (now + seconds, next(order), job, step + 1))
            if (reports := reports + 1) >= stop_after:
                return workspace.snapshot({})
        workspace.update_header(state="finished")
        return workspace.snapshot({})


def searched(snapshot):
    """The seconds of each search's trials, in the order in which they began."""
    found = defaultdict(list)
    for trial in sorted(snapshot.trials, key=lambda trial: trial.number):
        if trial.stage == "search":
            found[trial.contestant, trial.search].append(trial.metrics["cost/seconds"])
    return found


def counts(snapshot):
    return [len(seconds) for _, seconds in sorted(searched(snapshot).items())]


def identities(snapshot):
    return sorted((t.contestant, t.stage, t.config_id, t.seed) for t in snapshot.trials)


def found(subject, code="unequal-budgets"):
    return [finding.message for finding in audit(subject) if finding.code == code]


@pytest.mark.parametrize("slots", [1, 200])
def test_each_search_gets_the_time_however_many_workers_there_are(tmp_path, slots):
    snapshot = play(tmp_path, spec(searches=2), slots)
    assert counts(snapshot) == [30, 30, 8, 8]
    fast, slow = compute_of(snapshot).values()
    assert (fast.search_seconds, fast.confirm_seconds, fast.trials) == (600, 40, 64)
    assert (slow.search_seconds, slow.confirm_seconds, slow.total_seconds) == (640, 160, 800)
    assert play.most_at_once >= min(slots, 20)
    assert not found(snapshot) and not found(snapshot.sweep)


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.integers(1, 40), st.integers(0, 99), st.sampled_from(["none", "asha"]))
def test_uneven_and_pruned_trials_overrun_the_time_by_little(tmp_path_factory, slots, seed, pruner):
    def length(options):
        return options["pace"] * (0.5 + options["x"])

    written = spec(training_time=100, seed=seed, pruner=pruner, confirm=0)
    snapshot = play(tmp_path_factory.mktemp("home"), written, slots, length)
    for seconds in searched(snapshot).values():
        assert 100 <= sum(seconds) < 100 + 2 * max(seconds)
        assert slots > 1 or list(accumulate(seconds))[-2] < 100


def test_pruning_buys_configs(tmp_path):
    snapshot = play(tmp_path, spec(pruner="asha"))
    assert any(trial.state == "pruned" for trial in snapshot.trials)
    assert counts(snapshot)[0] > 45
    assert all(300 <= each.search_seconds < 340 for each in compute_of(snapshot).values())


def test_being_killed_neither_costs_nor_wins_time(tmp_path):
    straight = play(tmp_path / "straight", spec(training_time=100))
    for _ in range(30):
        resumed = play(tmp_path / "killed", spec(training_time=100), slots=3, stop_after=7)
    assert resumed.header.state == "finished"
    assert identities(resumed) == identities(straight)
    assert compute_of(resumed) == compute_of(straight)


def test_more_time_extends_the_sweep_and_less_is_refused(tmp_path):
    first = play(tmp_path, spec(training_time=100))
    assert identities(play(tmp_path, spec(training_time=100))) == identities(first)
    longer = play(tmp_path, spec(training_time=200))
    assert (counts(first), counts(longer)) == ([10, 3], [20, 5])
    assert longer.header.extensions == ["search.training_time: 100.0 -> 200.0"]
    for other in (150, None):
        with pytest.raises(InputError, match=r"search\.training_time: 200\.0 ->"):
            play(tmp_path, spec(training_time=other))
    wider = resolve(spec({"min": 0.0, "max": 2.0}, training_time=200))
    with pytest.raises(InputError, match=r"Raise search\.training_time as well"):
        check_resumable(read_stored(tmp_path, "timed"), wider, print)


def test_a_sweep_by_trials_cannot_turn_into_one_by_time(tmp_path):
    play(tmp_path, spec(training_time=None, trials=2))
    with pytest.raises(InputError, match="training_time that it began with"):
        play(tmp_path, spec())


def test_with_trials_too_the_first_to_run_out_ends_the_search(tmp_path):
    snapshot = play(tmp_path, spec(trials=10))
    assert counts(snapshot) == [10, 8]
    [message] = found(snapshot)
    assert "100 s (10 configs) in fast; 5 min (8 configs) in slow" in message


def test_the_audit_notices_a_trial_that_is_longer_than_the_budget(tmp_path):
    [message] = found(play(tmp_path, spec(training_time=20)))
    assert "20 s (2 configs) in fast; 40 s (1 config) in slow" in message


def test_a_search_that_time_ended_still_has_its_luck(tmp_path):
    """Having fewer configs than `trials` would otherwise mean that none was left to try."""
    fast, slow = play(tmp_path, spec({"min": 1, "max": 12})).evidence.values()
    assert (fast.tried, fast.is_exhausted, fast.training_time) == (12, True, None)
    assert (slow.tried, slow.is_exhausted, slow.training_time) == (8, False, 300)


def test_a_grid_takes_no_budget_in_time():
    with pytest.raises(InputError, match=r"search\.training_time: the grid sampler"):
        resolve(spec([1, 2], sampler="grid"))


def test_searches_take_turns_by_their_time(tmp_path):
    """So a sweep that is cut short has still given each about the same."""
    fast, slow = compute_of(play(tmp_path, spec(), stop_after=60)).values()
    assert fast.search_seconds >= 100 and abs(fast.search_seconds - slow.search_seconds) <= 40


def test_a_trial_that_hangs_is_charged_for_its_silence(tmp_path, monkeypatch):
    with opened(tmp_path, spec()) as workspace:
        scheduler, now = Scheduler(workspace, Progress()), [0]
        monkeypatch.setattr("sweeper.search.scheduler.monotonic", lambda: now[0])
        job = scheduler.next_job()
        scheduler.report(job, Report(metrics={"cost/seconds": 5}))
        now[0] = 900
        scheduler.cut_off(job, "it made no progress")
        assert workspace.trials[job.trial.key].metrics["cost/seconds"] == 905
