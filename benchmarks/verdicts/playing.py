"""Runs a sweep through Sweeper's own scheduler. A trial looks up one of its config's real runs."""

import math
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks.verdicts.tables import Table
from sweeper.record.snapshot import Header, Snapshot
from sweeper.record.trials import Evaluation
from sweeper.record.workspace import Workspace
from sweeper.search.scheduler import Scheduler
from sweeper.spec.configs import Configs
from sweeper.spec.metrics import SECONDS
from sweeper.spec.resolve import resolve
from sweeper.spec.sweep import Sweep
from sweeper.tracking.environment import silenced
from sweeper.trainer import Assignment, Report
from sweeper.vision.metrics import SIZES

# The configs of a table are distinct and can be built. Checking that would take most of the time.
_WITHOUT_BUILDING = {
    "identify": lambda configs, point: repr(point),
    "costs": lambda configs, point: dict.fromkeys((*SIZES, SECONDS), 0.0),
}


class _InMemory(Workspace):
    def __init__(self, sweep: Sweep) -> None:
        super().__init__(Path("nowhere"), notify=None)
        self.header = Header(id="0", sweep=sweep, fingerprint="", state="finished")

    def save(self, trial, files=None, durable=True):
        self.trials[trial.key] = trial
        return trial


class _Unobserved:
    def __getattr__(self, name: str) -> Any:
        return lambda *arguments, **keywords: None


def sweep_on(table: Table, arms: dict[str, Any], **search: Any) -> Sweep:
    return resolve(
        {
            "name": "replayed",
            "data": {"train": "mnist-sample", "score": []},
            "objective": table.metric.replace("test/", "val/"),
            "search": {"max_failures": 10**6, **search},
            "probes": False,
            "arms": arms,
        }
    )


def play(table: Table, sweep: Sweep, seed: int, slots: int = 2) -> Snapshot:
    """So many trials run at a time, and take turns to report."""
    search = sweep.search.model_copy(update={"seed": seed})
    workspace, running = _InMemory(sweep.model_copy(update={"search": search})), deque()
    with patch.multiple(Configs, **_WITHOUT_BUILDING), silenced("optuna"):
        scheduler = Scheduler(workspace, _Unobserved())
        while True:
            while len(running) < slots and (job := scheduler.next_job()):
                running.append((job, _reports(table, job)))
            if not running:
                return workspace.snapshot({})
            job, reports = running.popleft()
            if scheduler.report(job, next(reports)):
                running.append((job, reports))


def _reports(table: Table, job: Assignment) -> Iterator[Report]:
    options = job.sweep.contestants[job.trial.contestant].values(job.trial.point)
    curve = table.run(options, job.trial.seed)
    for at, score in enumerate(curve, 1):
        if math.isnan(score):
            yield Report("diverged", "the loss was nan")
        metrics, is_last = {job.sweep.objective: score, "cost/seconds": at}, at == len(curve)
        if is_last and job.scores_test:
            metrics[table.metric] = score
        evaluation = Evaluation(at, 100 * at // len(curve), 0.0, metrics)
        yield Report("complete" if is_last else "running", evaluation=evaluation)
