"""The time left is checked against sweeps that the real scheduler runs on a simulated clock."""

import json
import time
from contextlib import suppress

import pytest

from sweeper.cli import build_app
from sweeper.record.outlook import Outlook, standing_of
from sweeper.record.trials import Evaluation
from sweeper.runtime.forecast import Forecast
from sweeper.runtime.progress import Progress
from sweeper.search import scheduler as scheduling
from sweeper.trainer import Report
from tests.support import opened

SECONDS = {"quick": 60, "slow": 600}


def spec(**search):
    return {
        "name": "own",
        "objective": "val/loss",
        "metrics": {"val/loss": {"goal": "min"}},
        "search": {"trials": 6, "confirm": 3, "pruner": "none"} | search,
        "arms": {arm: {"command": "true", "x": {"min": 0.0, "max": 1.0}} for arm in SECONDS},
    }


@pytest.fixture
def clock(monkeypatch):
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    for name in ("time", "monotonic"):
        monkeypatch.setattr(scheduling, name, lambda: now[0])
    return now


def simulate(home, written, clock, workers, trials=-1):
    """Each outlook that `status` would have shown, with the time that was really left."""
    seen, ends = [], {}
    with opened(home, written) as workspace:
        scheduler = scheduling.Scheduler(workspace, Progress())
        with Forecast(workspace, scheduler, print) as forecast, suppress(ValueError):
            while len(seen) != trials:
                while len(ends) < workers and (job := scheduler.next_job()):
                    ends[job.trial.key] = clock[0] + SECONDS[job.trial.contestant], job
                key = min(ends, key=lambda key: ends[key][0])
                forecast.update(lambda: workers)
                state, outlook = standing_of(workspace.snapshot({}), workspace.folder)
                assert state == "running"
                seen.append((outlook, clock[0]))
                clock[0], job = ends.pop(key)
                metrics = {"val/loss": job.options["x"]}
                metrics["cost/seconds"] = SECONDS[job.trial.contestant]
                done = Evaluation(1, 100, clock[0], metrics)
                scheduler.report(job, Report("complete", evaluation=done))
    return [(outlook, clock[0] - then) for outlook, then in seen]


@pytest.fixture(autouse=True)
def any_age(monkeypatch):
    monkeypatch.setattr("sweeper.record.outlook._FRESH_S", float("inf"))


@pytest.mark.parametrize(("workers", "slack"), [(1, 0), (2, 600), (8, 600)])
@pytest.mark.parametrize("search", [{}, {"searches": 2}, {"time_limit": 1500}])
def test_the_time_left_covers_unequal_arms_and_confirmations(
    tmp_path, clock, workers, slack, search
):
    seen = simulate(tmp_path, spec(**search), clock, workers)
    assert (seen[0][0].done, seen[0][0].total) == (0, 18 * search.get("searches", 1))
    assert seen[0][0].seconds_left is None
    known = [(outlook.seconds_left, left) for outlook, left in seen if outlook.seconds_left]
    assert known
    for said, left in known:
        # A trial that is under way at the time limit may still end.
        assert said == pytest.approx(
            left, abs=(600 if "time_limit" in search else slack) + 0.02 * left
        )


def test_the_days_that_a_sweep_lay_interrupted_do_not_count(tmp_path, clock, capsys):
    simulate(tmp_path, spec(), clock, workers=2, trials=5)
    capsys.readouterr()
    build_app()(["status", "own", "--json", "--home", str(tmp_path)], standalone_mode=False)
    said = json.loads(capsys.readouterr().out)
    assert [said[key] for key in ("state", "done", "total", "seconds_left")] == [
        "interrupted",
        5,
        18,
        None,
    ]

    clock[0] += 3 * 86_400
    seen = simulate(tmp_path, spec(), clock, workers=1)
    assert seen[0][0].done == 5
    assert [o.seconds_left for o, _ in seen] == pytest.approx([left for _, left in seen], rel=0.02)


def test_under_a_margin_the_time_is_only_a_least_one(tmp_path, clock):
    outlook, _ = simulate(tmp_path, spec(margin=0.1), clock, workers=1, trials=3)[-1]
    assert str(outlook) == "Progress: 2 of 18 trials, at least 88 min left."


def test_only_the_drivers_own_line_is_read_from_a_log():
    log = (
        "10:00:00 Progress: 1 of 9 trials, about 2.5 h left.\na-0 failed: Progress: 9 of 9 trials."
    )
    assert Outlook.last_in(log, is_running=True) == Outlook(1, 9, 9000)
    assert Outlook.last_in(log, is_running=False) == Outlook(1, 9)
