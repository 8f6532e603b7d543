"""What the tests of whole sweeps share."""

import os
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import psutil
from mlflow import MlflowClient

ROOT = Path(__file__).parents[1]
SWEEPER = [sys.executable, "-m", "sweeper"]


def tiny_spec(name="tiny", **changes):
    """Real digits and a real model, at a size that trains in a blink."""
    return {
        "name": name,
        "data": {"train": "mnist-sample", "train_size": 128, "score_size": 32, "score": "affnist"},
        "search": {"trials": 2, "confirm": 1, "sampler": "random", "pruner": "none"},
        "probes": False,
        "training": {"epochs": 2, "batch_size": 32, "lr": {"min": 1e-3, "max": 1e-2, "log": True}},
        "arms": {"cnn": {"model": "cnn", "depth": 2, "width": 4}},
    } | changes


def sweeper_command(*arguments, check=True, **options):
    done = subprocess.run(
        [*SWEEPER, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options
    )
    assert not check or done.returncode == 0, done.stderr
    return done


def wait_until(condition, what, timeout=180):
    """The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + timeout
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)
    return found


def processes_marked(mark):
    """Live processes with SWEEPER_TEST_MARK set to `mark`, however they were orphaned."""
    found = []
    for process in psutil.process_iter():
        try:
            if process.environ().get("SWEEPER_TEST_MARK") == mark and process.pid != os.getpid():
                found.append(process)
        except psutil.Error:
            continue
    return found


def trial_runs(uri, name):
    client = MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
    summaries = [run for run in runs if run.data.tags["sweeper.role"] == "summary"]
    assert len(summaries) == 1
    return [run for run in runs if run is not summaries[0]], summaries[0]


def measured(run):
    """A run's metrics, without the options that are among them."""
    return {key: value for key, value in run.data.metrics.items() if not key.startswith("option/")}


def assert_mirrored_exactly(uri, name, trials):
    """One run a trial, no repeated metric point, and no run left RUNNING, by MLflow's own API."""
    client = MlflowClient(uri)
    runs, summary = trial_runs(uri, name)
    assert len({run.info.run_name for run in runs}) == len(runs) == trials
    assert "RUNNING" not in {run.info.status for run in (*runs, summary)}
    for run in runs:
        for metric in run.data.metrics:
            steps = Counter(p.step for p in client.get_metric_history(run.info.run_id, metric))
            assert set(steps.values()) == {1}, (run.info.run_name, metric, steps)


def toy_arm(model="Linear", **options):
    return {"model": f"tests.toy_models:{model}", **options}


@contextmanager
def opened(home, spec, notify=print):
    """The sweep's workspace, as the driver prepares it."""
    from sweeper.record.workspace import open_workspace
    from sweeper.runtime.beginning import begin
    from sweeper.spec.resolve import resolve

    sweep = resolve(spec)
    with open_workspace(home, sweep.name, notify) as workspace:
        begin(workspace, sweep, "fingerprint")
        yield workspace


def run_in_process(workspace, stop_after=None):
    """Train the sweep's jobs here, one at a time, without Ray; or stop after so many reports."""

    from sweeper.runtime.progress import Progress
    from sweeper.runtime.resuming import load_inputs
    from sweeper.runtime.running import run_assignment
    from sweeper.search.scheduler import Scheduler
    from sweeper.trainer import Host

    host = Host(1, 0, load_inputs(workspace.header.sweep, None, None).data)
    scheduler, reports = Scheduler(workspace, Progress()), 0
    while job := scheduler.next_job():
        for report in run_assignment(job, host):
            goes_on, reports = scheduler.report(job, report), reports + 1
            if reports == stop_after:
                return
            if not goes_on:
                break
    workspace.update_header(state="finished")


def run_without_ray(spec, home, retry_failed=False, retrain_changed=False, mirrored=False):
    """What `sweeper.run` does, with the trials in this process. Returns the snapshot."""
    from sweeper.record.workspace import open_workspace
    from sweeper.runtime.beginning import prepare
    from sweeper.runtime.resuming import resolve_in
    from sweeper.spec.document import read_written
    from sweeper.tracking.sync import sync

    home, written = Path(home).resolve(), read_written(spec)
    on_edit = "retrain" if retrain_changed else "retry" if retry_failed else "refuse"
    sweep = resolve_in(home, written, print, on_edit)
    with open_workspace(home, sweep.name, print) as workspace:
        prepare(workspace, sweep, None, on_edit, retry_failed, print, written=written.spec)
        run_in_process(workspace)
        if mirrored:
            assert not sync(workspace, f"sqlite:///{home}/mlflow.db", print, thorough=False)
        return workspace.snapshot({})
