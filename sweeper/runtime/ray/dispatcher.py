"""Binds the scheduler's jobs to Tune's workers, and ends a worker whose job must not go on.

Tune is given blank trials, and each is bound to a job only once its actor is ready. So Optuna
proposes from the latest results, and no job waits on an actor that is slow to come or never does.
"""

import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import ray
from ray.tune.experiment import Trial as TuneTrial

from sweeper.errors import SweeperError
from sweeper.runtime.process import build_id
from sweeper.runtime.ray import heartbeats, internals
from sweeper.runtime.ray.heartbeats import CrashReporter, summarise
from sweeper.runtime.ray.nodes import Capacity
from sweeper.runtime.watchdog import Heartbeat, Watchdog
from sweeper.search.backlog import Backlog
from sweeper.search.scheduler import Scheduler
from sweeper.trainer import Assignment
from sweeper.user_code.packaging import CodePackage

_IDLE_LIMIT_S = 30
"""A warm worker waits this long for more work before its resources go back to the cluster."""
_MAX_FAILED_STARTS = 8
_PATROL_S = 0.25


@dataclass
class _Slot:
    request: dict[str, float]
    trial: TuneTrial | None = None
    job: Assignment | None = None
    ready_at: float | None = None
    listen: Callable[[], Heartbeat] = Heartbeat


class Dispatcher:
    def __init__(
        self,
        scheduler: Scheduler | Backlog,
        capacity: Capacity,
        watch: Watchdog,
        supplies: tuple[CodePackage, Any],
        check: Callable[[], None],
    ) -> None:
        """`check` raises when the sweep must stop."""
        self._scheduler, self._capacity = scheduler, capacity
        self._watch, self._check = watch, check
        self._supplies = [ray.put(each) for each in supplies]
        self._channel, self._crashes = uuid.uuid4().hex, CrashReporter()
        self._slots: dict[str, _Slot] = {}
        self._resting = False
        """An idle worker was let go, so none is asked for until a job ends."""
        self._failed_starts = 0
        self._patrolled_at = 0.0
        self.error: BaseException | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Tune pickles its helpers for a restore that Sweeper never asks of it."""
        return object, ()

    @property
    def config(self) -> dict[str, Any]:
        """Of the next worker."""
        return {
            "request": self._capacity.request,
            "build": build_id(),
            "channel": self._channel,
            "driver_node": ray.get_runtime_context().get_node_id(),
        }

    def open_slot(self, trial_id: str) -> bool:
        wanted = max(1, min(self._capacity.slots(), self._scheduler.demand))
        request = self._capacity.request
        opened = sum(slot.request is request for slot in self._slots.values())
        if opened and (self._resting or opened >= wanted):
            return False
        self._slots[trial_id] = _Slot(request)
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
        slot, reports = self._slots.get(trial.trial_id), result["reports"]
        if slot is None:  # It reported just as it was being killed.
            return False
        if slot.job is None:
            assert slot.ready_at is not None
            self._guarded(lambda: self._bind(trial))
            waited_out = slot.job is None and time.monotonic() - slot.ready_at > _IDLE_LIMIT_S
            self._resting |= waited_out
            goes_on = not waited_out and slot.request is self._capacity.request
        else:
            job = slot.job
            if not reports:
                self._guarded(lambda: self._scheduler.lost(job, "its worker never got the job"))
            goes_on = reports and self._guarded(lambda: self._scheduler.report(job, reports.pop()))
            self._resting &= bool(goes_on)
        if not goes_on:
            self._close_slot(trial.trial_id)
        return bool(goes_on)

    def died(self, trial: TuneTrial) -> None:
        self._resting = False
        if trial.trial_id not in self._slots:
            return
        slot, error = self._close_slot(trial.trial_id), internals.last_error(trial)
        if job := slot.job:
            self._guarded(
                lambda: self._scheduler.lost(job, self._crashes.cause(error, slot.listen()))
            )
        elif slot.ready_at is None:
            self._failed_starts += 1
            if self._failed_starts >= _MAX_FAILED_STARTS:
                reason = summarise(error)
                self.error = SweeperError(f"The cluster's workers can't start a trial: {reason}")

    def is_done(self) -> bool:
        """Call between Tune's events."""
        self._guarded(self._check)
        if time.monotonic() - self._patrolled_at > _PATROL_S:
            self._patrolled_at = time.monotonic()
            self._guarded(self._patrol)
        return bool(self._guarded(self._scheduler.is_finished) or self.error)

    def close(self) -> None:
        self._guarded(lambda: internals.remove_posts(self._channel))

    def _bind(self, trial: TuneTrial) -> None:
        slot, actor = self._slots[trial.trial_id], internals.actor_of(trial)
        if slot.request is self._capacity.request and (job := self._scheduler.next_job()):
            slot.job = job
            slot.listen = partial(heartbeats.listen, self._channel, internals.actor_id(actor))
            self._watch.add(job, slot.listen)
            # An actor takes calls in order, so this arrives before Tune's next call to train.
            actor.assign.remote(job, self._supplies)

    def _patrol(self) -> None:
        faults = self._watch.tick()
        for trial_id, slot in list(self._slots.items()):
            job = slot.job
            if job is None or not (job.trial.key in faults or self._scheduler.is_overdue(job)):
                continue
            ray.kill(internals.actor_of(self._close_slot(trial_id).trial))
            if fault := faults.get(job.trial.key):
                self._scheduler.cut_off(job, fault)
            else:
                self._scheduler.put_aside(job, slot.listen().whereabouts)

    def _close_slot(self, trial_id: str) -> _Slot:
        slot = self._slots.pop(trial_id)
        if slot.job:
            self._watch.remove(slot.job)
        return slot

    def _guarded(self, action: Callable[[], Any]) -> Any:
        """Tune would wrap or swallow an error raised in a hook, so it is kept for later."""
        try:
            return None if self.error else action()
        except (Exception, KeyboardInterrupt) as error:
            self.error = error
