"""Sweeps of programs with the real trainers and scheduler, but in this process."""

from contextlib import closing
from pathlib import Path
from textwrap import dedent

from sweeper.programs.function import close_idle_processes
from sweeper.record.workspace import open_workspace, read_stored
from sweeper.runtime.beginning import prepare
from sweeper.runtime.progress import Progress
from sweeper.runtime.resuming import resolve_in
from sweeper.runtime.running import run_assignment
from sweeper.runtime.workers_code import as_recorded, code_for_workers
from sweeper.search.scheduler import Scheduler
from sweeper.spec.document import read_written
from sweeper.trainer import Host

HOME = Path("runs")
X = {"min": 0.0, "max": 1.0}


def write(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(dedent(text).lstrip())
    return path


def spec_of(arm, pattern=None, metrics=None, **search):
    return {
        "name": "own",
        "objective": "val/loss",
        "metrics": {"val/loss": {"goal": "min", "pattern": pattern}} | (metrics or {}),
        "search": {"trials": 1, "confirm": 0, "sampler": "random"} | search,
        "arms": {"a": arm},
    }


def run(spec, on_edit="refuse", stop_when=lambda report: False, gpus=0):
    """Returns the trials that count. `stop_when` stands for a driver that dies."""
    written = read_written(spec)
    sweep = resolve_in(HOME.resolve(), written, print, on_edit)
    with open_workspace(HOME.resolve(), sweep.name, print) as workspace:
        data = prepare(workspace, sweep, None, on_edit, False, print, written=written.spec)
        code = as_recorded(code_for_workers(sweep), workspace.snapshot({}))
        scheduler, host = Scheduler(workspace, Progress()), Host(1, gpus, data, code=code)
        try:
            while job := scheduler.next_job():
                with closing(run_assignment(job, host)) as reports:
                    for report in reports:
                        goes_on = scheduler.report(job, report)
                        if stop_when(report):
                            return list(workspace.trials.values())
                        if not goes_on:
                            break
        finally:
            close_idle_processes()
        workspace.update_header(state="finished")
        return list(workspace.trials.values())


def stored(name="own"):
    return read_stored(HOME, name)


def output_of(trial):
    return stored().read(trial, "output.txt").decode()


def curve_of(trial, metric="val/loss"):
    return [(point.step, point.metrics[metric]) for point in trial.curve if metric in point.metrics]
