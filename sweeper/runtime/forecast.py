"""The time that a running sweep still needs, from how long each contestant's trials have taken."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from statistics import fmean, median

from sweeper.record.compute import hardware_of
from sweeper.record.outlook import OUTLOOK_FILE, Outlook
from sweeper.record.selection import candidates, ranked
from sweeper.record.trials import Trial
from sweeper.record.workspace import Workspace
from sweeper.search.scheduler import Scheduler
from sweeper.search.search import SearchKey, search_of
from sweeper.spec.metrics import SCORING_SECONDS, SECONDS
from sweeper.spec.space import arm_of
from sweeper.spec.sweep import Sweep

_PAUSE_S, _NEWS_S, _REMINDER_S = 1.0, 10.0, 60.0
_SHARE_OF_A_CORE = 0.005
_OVERDUE = 0.1
"""A trial that takes longer than expected is given this share of its time so far."""


class Forecast:
    """Keeps the sweep's outlook in its folder, and now and then says it in the log."""

    def __init__(
        self, workspace: Workspace, scheduler: Scheduler, say: Callable[[str], None]
    ) -> None:
        self._workspace, self._scheduler, self._say = workspace, scheduler, say
        self._began, self._peak = time.time(), 0
        self._said, self._said_at, self._due_at = Outlook(), 0.0, 0.0

    def __enter__(self) -> "Forecast":
        self._publish(None)
        return self

    def __exit__(self, *details: object) -> None:
        self._said_at = 0.0
        self._publish(None)

    def update(self, slots: Callable[[], int]) -> None:
        """Call often. `slots` gives the number of trials that the cluster has room for."""
        now, running = time.time(), self._scheduler.running
        self._peak = max(self._peak, running)
        if not running or now < self._due_at:
            return
        sweep, trials = self._workspace.header.sweep, list(self._workspace.trials.values())
        # Trials that wait although there is room show that others use the cluster too.
        workers = slots() if running >= self._scheduler.demand else min(slots(), self._peak)
        durations = _Durations(trials, self._began, now)
        self._publish(_time_left(sweep, durations, self._scheduler.unstarted(), max(1, workers)))
        self._due_at = now + max(_PAUSE_S, (time.time() - now) / _SHARE_OF_A_CORE)

    def _publish(self, left: float | None) -> None:
        trials = self._workspace.trials.values()
        total = len(trials) + sum(map(sum, self._scheduler.unstarted().values()))
        outlook = Outlook(sum(t.is_over for t in trials), total, left, self._scheduler.may_grow)
        with suppress(OSError):  # The journal is the one to complain of a full disk.
            draft = self._workspace.folder / f"{OUTLOOK_FILE}.draft"
            draft.write_text(str(outlook))
            draft.replace(draft.with_name(OUTLOOK_FILE))
        is_news = (outlook.trials, not outlook.left) != (self._said.trials, not self._said.left)
        is_due = time.time() - self._said_at > (_NEWS_S if is_news else _REMINDER_S)
        if is_due and str(outlook) != str(self._said):
            self._said, self._said_at = outlook, time.time()
            self._say(str(outlook))


class _Durations:
    """How long trials hold a worker. The clock tells that only of those that began in this run,
    since an earlier one may have lain interrupted for days."""

    def __init__(self, trials: list[Trial], began: float, now: float) -> None:
        self.trials, self.began, self.now = trials, began, now
        fresh = [trial for trial in trials if trial.ended and trial.started >= began]
        self._hardware = set(map(hardware_of, fresh))
        timed = (trial for trial in fresh if SECONDS in trial.metrics)
        self._overhead = median([max(0, _on_clock(t) - _measured(t)) for t in timed] or [0])

    def whole(self, trial: Trial) -> float | None:
        """For one that has not ended, going by its pace so far."""
        if trial.ended and trial.started >= self.began:
            return _on_clock(trial)
        percent = 100 if trial.is_over else trial.curve and trial.curve[-1].percent
        if not percent or SECONDS not in trial.metrics:
            return None
        return _measured(trial) * 100 / percent + self._overhead

    def typical(self, *pools: Iterable[Trial]) -> float | None:
        """Of the first pool that has any. Another machine's times count until this one has some."""
        for pool in pools:
            known = [(t, took) for t in pool if (took := self.whole(t)) is not None]
            if known := [each for each in known if hardware_of(each[0]) in self._hardware] or known:
                return fmean(took for _, took in known)
        return None

    def rest(self, trial: Trial, typical: float) -> float:
        spent = _measured(trial) if trial.curve else 0
        if trial.state == "running":
            since = max(self.began, trial.curve[-1].time if trial.curve else trial.started)
            spent += max(0, self.now - since)
        return max((self.whole(trial) or typical) - spent, _OVERDUE * spent)


def _time_left(
    sweep: Sweep,
    durations: _Durations,
    unstarted: Mapping[SearchKey, tuple[int, int]],
    workers: int,
) -> float | None:
    """`unstarted` has each search's trials and confirmations that are yet to be created."""
    own, of_arm = defaultdict(list), defaultdict(list)
    for trial in durations.trials:
        own[search_of(trial)].append(trial)
        if trial.state not in ("failed", "diverged"):
            of_arm[arm_of(trial.contestant)].append(trial)
    pace_of_arm = {arm: durations.typical(trials) for arm, trials in of_arm.items()}
    at_once, stages = min(workers, sweep.search.parallel or workers), []
    for key, (searches, confirmations) in unstarted.items():
        searched = [trial for trial in own[key] if trial.stage == "search"]
        confirmed = [trial for trial in own[key] if trial.stage == "confirm"]
        if not (searches or confirmations) and all(trial.is_over for trial in own[key]):
            continue
        pace = durations.typical(searched) or pace_of_arm.get(arm_of(key[0]))
        if pace is None:
            return None
        # Confirmations are never pruned, and repeat the config that leads.
        leader = ranked(candidates(searched), sweep.objective, sweep.search.repeats)[:1]
        whole = durations.typical(confirmed, *(config.search for config in leader)) or pace
        stages.append(
            [
                _stage(
                    count, each, [durations.rest(t, each) for t in begun if not t.is_over], at_once
                )
                for count, each, begun in (
                    (searches, pace, searched),
                    (confirmations, whole, confirmed),
                )
            ]
        )
    if not stages:
        return None
    # All work shared evenly, unless one search and then its confirmations take longer than that.
    left = max(
        sum(search[0] + confirm[0] for search, confirm in stages) / workers,
        *(search[1] + confirm[1] for search, confirm in stages),
    )
    if limit := sweep.search.time_limit:
        work, lengths = zip(*(confirm for _, confirm in stages), strict=True)
        to_limit = max(0, durations.began + limit - durations.now)
        left = min(left, to_limit + max(sum(work) / workers, *lengths))
    return left


def _stage(count: int, each: float, rests: list[float], at_once: int) -> tuple[float, float]:
    """The work of some new trials and some begun ones, and its length if nothing else ran."""
    work = count * each + sum(rests)
    return work, max(work / at_once, math.ceil(count / at_once) * each, *rests)


def _measured(trial: Trial) -> float:
    return sum(trial.metrics.get(name, 0) for name in (SECONDS, SCORING_SECONDS))


def _on_clock(trial: Trial) -> float:
    return (trial.ended or trial.started) - trial.started
