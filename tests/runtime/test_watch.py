"""The watch's rules, on a clock that the test moves."""

from dataclasses import replace

import pytest

from sweeper.record.trials import Trial
from sweeper.runtime.watchdog import Heartbeat, Watchdog
from sweeper.spec.search import Search
from sweeper.trainer import Assignment
from sweeper.vision.training.follow_ups import Probing
from tests.analysis.builders import curve

TRIAL = Trial("a", 0, "search", "c", {}, 0, 0)


class Scene:
    def __init__(self, job=None, beats=lambda now: 1, **search):
        self.now, self.said = 0, []
        self.watch = Watchdog(Search.parse(search), self.said.append, lambda: self.now)
        job = job or Assignment(None, TRIAL)
        self.watch.add(job, lambda: Heartbeat(beats(self.now), "training step 6 of 8"))

    def first_fault(self, seconds):
        for _ in range(seconds):
            self.now += 1
            if faults := self.watch.tick():
                return faults["a-0"]
        return None


def test_by_default_a_trial_that_stops_stepping_is_ended_after_a_quarter_of_an_hour():
    scene = Scene(beats=lambda now: min(now, 100))
    assert "no progress for 15 min while training step 6 of 8" in scene.first_fault(2000)
    assert 1000 < scene.now < 1100


@pytest.mark.parametrize("step_seconds", [1, 333, 899])
def test_a_slow_trial_is_never_ended(step_seconds):
    assert Scene(beats=lambda now: now // step_seconds).first_fault(20_000) is None


def test_the_watch_can_be_switched_off():
    assert Scene(stall_timeout="none").first_fault(5000) is None


def test_time_that_the_driver_was_suspended_is_not_counted():
    scene = Scene(trial_timeout="1m", stall_timeout="1m")
    scene.first_fault(10)
    scene.now += 86_400
    assert scene.first_fault(10) is None


def test_the_timeout_counts_the_time_before_an_interruption_and_spares_probes():
    spent = {"cost/seconds": 30, "cost/scoring_seconds": 10}
    resumed = replace(TRIAL, curve=curve((0.5, 0.5)), metrics=spent, checkpoint="saved")
    scene = Scene(Assignment(None, resumed), trial_timeout="1m")
    assert "ran past search.trial_timeout (60 s)" in scene.first_fault(100)
    assert scene.now == 21
    assert (
        Scene(
            Probing(None, replace(resumed, state="complete"), b""), trial_timeout="1m"
        ).first_fault(100)
        is None
    )


def test_the_log_names_what_runs_once_a_minute():
    scene = Scene()
    scene.first_fault(150)
    assert scene.said == [f"Running: a-0 for {t}, training step 6 of 8." for t in ("60 s", "2 min")]
