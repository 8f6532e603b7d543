"""Ray Tune places the scheduler's jobs on the cluster.

Tune is given blank trials, and each is bound to a job only once its actor is ready. So Optuna
proposes from the latest results, and no job waits on an actor that is slow to come or never does.
"""

import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher

from sweeper.data import Data
from sweeper.errors import SweeperError
from sweeper.own_code.parcel import Parcel
from sweeper.runtime.ray import internals
from sweeper.runtime.ray.capacity import Capacity
from sweeper.runtime.ray.worker import Worker
from sweeper.search.scheduler import Scheduler
from sweeper.tracking.environment import environment
from sweeper.trial.assignment import Assignment

_IDLE_LIMIT_S = 30
"""A warm worker waits this long for more work before its resources go back to the cluster."""
_MAX_FAILED_STARTS = 8
_TUNE_SETTINGS = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "TUNE_RESULT_BUFFER_LENGTH": "1",
}


def run_on_ray(
    scheduler: Scheduler,
    data: Data,
    code: Parcel,
    capacity: Capacity,
    scratch: Path,
    check: Callable[[], None],
    tidy: bool,
) -> None:
    """Run until the scheduler is finished, or until it or `check` raises.

    `tidy` has Tune stop its actors, which is slow and needless if Ray is about to be left.
    """
    leave = _Leave if tidy else _LeaveAtOnce
    dispatcher = _Dispatcher(scheduler, (code, data), capacity, check, leave)
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        with environment(_TUNE_SETTINGS):
            _tuner(dispatcher, capacity, scratch).fit()
    except (_Leave, _LeaveAtOnce):
        pass
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    if dispatcher.error:
        raise dispatcher.error


def _tuner(dispatcher: "_Dispatcher", capacity: Capacity, scratch: Path) -> tune.Tuner:
    return tune.Tuner(
        tune.with_resources(Worker, capacity.request),
        param_space={
            "threads": max(1, int(capacity.request["CPU"])),
            "gpu": "GPU" in capacity.request,
            "version": version("robustness-sweeper"),
        },
        tune_config=tune.TuneConfig(
            search_alg=_TuneSearcher(dispatcher),
            scheduler=_TuneScheduler(dispatcher),
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: "trial",
        ),
        run_config=tune.RunConfig(
            name=scratch.name,
            storage_path=str(scratch.parent),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            callbacks=[_TuneCallback(dispatcher)],
            verbose=0,
        ),
    )


class _Leave(Exception):
    """Ends Tune's loop without its closing snapshot of every trial, which nothing would read."""


class _LeaveAtOnce(BaseException):
    """The same, past Tune's clean-up too."""


@dataclass
class _Slot:
    trial: TuneTrial | None = None
    job: Assignment | None = None
    ready_at: float | None = None


class _Dispatcher:
    def __init__(
        self,
        scheduler: Scheduler,
        supplies: tuple[Parcel, Data],
        capacity: Capacity,
        check: Callable[[], None],
        leave: type[BaseException],
    ) -> None:
        self._scheduler, self._capacity, self._check, self._leave = (
            scheduler,
            capacity,
            check,
            leave,
        )
        self._supplies = [ray.put(each) for each in supplies]
        self._slots: dict[str, _Slot] = {}
        self._resting = False
        """An idle worker was let go, so none is asked for until a job ends."""
        self._failed_starts = 0
        self.error: BaseException | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Tune pickles its helpers for a restore that Sweeper never asks of it."""
        return object, ()

    def open_slot(self, trial_id: str) -> bool:
        wanted = max(1, min(self._capacity.slots(), self._scheduler.demand))
        if self._slots and (self._resting or len(self._slots) >= wanted):
            return False
        self._slots[trial_id] = _Slot()
        return True

    def added(self, trial: TuneTrial) -> None:
        self._slots[trial.trial_id].trial = trial

    def newest_pending(self) -> TuneTrial | None:
        """A freed actor goes to the newest trial. Given to the oldest, it would cancel that
        trial's own starting actor, and short trials would all end up on one."""
        trials = (slot.trial for slot in reversed(self._slots.values()))
        return next((t for t in trials if t and t.status == TuneTrial.PENDING), None)

    def started(self, trial: TuneTrial) -> None:
        self._failed_starts = 0
        self._slots[trial.trial_id].ready_at = time.monotonic()
        self._guarded(lambda: self._bind(trial))

    def goes_on(self, trial: TuneTrial, result: dict[str, Any]) -> bool:
        slot, reports = self._slots[trial.trial_id], result["reports"]
        if slot.job is None:
            assert slot.ready_at is not None
            self._guarded(lambda: self._bind(trial))
            waited_out = slot.job is None and time.monotonic() - slot.ready_at > _IDLE_LIMIT_S
            self._resting |= waited_out
            goes_on = not waited_out
        else:
            job = slot.job
            if reports:
                self._capacity.check_device(reports[0].environment["device"])
            else:
                self._guarded(lambda: self._scheduler.lost(job, "its worker never got the job"))
            goes_on = reports and self._guarded(lambda: self._scheduler.report(job, reports.pop()))
            self._resting &= bool(goes_on)
        if not goes_on:
            del self._slots[trial.trial_id]
        return bool(goes_on)

    def died(self, trial: TuneTrial) -> None:
        slot = self._slots.pop(trial.trial_id, None)
        reason = _summarise(internals.last_error(trial))
        self._resting = False
        if slot and (job := slot.job):
            self._guarded(lambda: self._scheduler.lost(job, reason))
        elif slot and slot.ready_at is None:
            self._failed_starts += 1
            if self._failed_starts >= _MAX_FAILED_STARTS:
                self.error = SweeperError(f"The cluster's workers can't start a trial: {reason}")

    def between_events(self) -> None:
        self._guarded(self._check)
        if self.error or self._guarded(self._scheduler.is_finished):
            raise self._leave

    def _bind(self, trial: TuneTrial) -> None:
        if job := self._scheduler.next_job():
            self._slots[trial.trial_id].job = job
            # An actor takes calls in order, so this arrives before Tune's next call to train.
            internals.actor_of(trial).assign.remote(job, self._supplies)

    def _guarded(self, action: Callable[[], Any]) -> Any:
        """Tune would wrap or swallow an error raised in a hook, so it is kept for later."""
        try:
            return None if self.error else action()
        except (Exception, KeyboardInterrupt) as error:
            self.error = error


def _summarise(error: str) -> str:
    lines = [line.strip() for line in error.splitlines() if line.strip()] or ["unknown"]
    if "running low on memory" in error or "OOM" in lines[0]:
        return f"out of memory. {lines[0]}"[:300]
    return (lines[-1] if "Traceback" in error or "File " in error else lines[0])[:300]


class _TuneSearcher(Searcher):
    def __init__(self, dispatcher: _Dispatcher) -> None:
        super().__init__()
        self._dispatcher = dispatcher

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        return {} if self._dispatcher.open_slot(trial_id) else None

    def on_trial_complete(self, *args: Any, **kwargs: Any) -> None:
        """The scheduler has seen every result."""

    def save(self, checkpoint_path: str) -> None:
        """The workspace is the record."""
        Path(checkpoint_path).touch()


class _TuneScheduler(FIFOScheduler):
    def __init__(self, dispatcher: _Dispatcher) -> None:
        super().__init__()
        self._dispatcher = dispatcher

    def on_trial_add(self, tune_controller: Any, trial: TuneTrial) -> None:
        self._dispatcher.added(trial)

    def choose_trial_to_run(self, tune_controller: Any) -> TuneTrial | None:
        return self._dispatcher.newest_pending()

    def on_trial_result(self, tune_controller: Any, trial: TuneTrial, result: dict) -> str:
        goes_on = self._dispatcher.goes_on(trial, result)
        return TrialScheduler.CONTINUE if goes_on else TrialScheduler.STOP

    def on_trial_error(self, tune_controller: Any, trial: TuneTrial) -> None:
        self._dispatcher.died(trial)


class _TuneCallback(tune.Callback):
    def __init__(self, dispatcher: _Dispatcher) -> None:
        self._dispatcher = dispatcher

    def on_trial_start(self, iteration: int, trials: list, trial: TuneTrial, **info: Any) -> None:
        self._dispatcher.started(trial)

    def on_step_begin(self, iteration: int, trials: list, **info: Any) -> None:
        self._dispatcher.between_events()
