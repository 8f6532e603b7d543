"""What to run next, and what becomes of each report. Knows nothing of where jobs run."""

from collections import Counter, deque
from dataclasses import dataclass, field, replace
from itertools import count, product
from math import inf, isfinite
from time import monotonic, time, time_ns
from typing import Any, Protocol

from sweeper.errors import SweeperError
from sweeper.record.precision import plan_for_margin
from sweeper.record.trials import OUTPUT, RESTARTS, TRACEBACK, Evaluation, State, Trial
from sweeper.record.workspace import Workspace
from sweeper.search.search import ContestantSearch, SearchKey, search_of
from sweeper.spec.metrics import SECONDS
from sweeper.spec.space import arm_of
from sweeper.spec.sweep import Sweep
from sweeper.trainer import Assignment, Report


class Observer(Protocol):
    def begin(self, sweep: Sweep, trials: list[Trial]) -> None: ...

    def notify(self, message: str) -> None: ...

    def expect(self, remaining: int) -> None:
        """At most so many trials are running or yet to run. A budget in time makes it a guess."""

    def started(self, trial: Trial, probing: bool) -> None: ...

    def evaluated(self, trial: Trial, evaluation: Evaluation) -> None: ...

    def ended(self, trial: Trial) -> None: ...

    def dismiss(self, trial: Trial) -> None:
        """The trial no longer runs, and there is nothing to say of it."""


MAX_DEATHS = 3
"""A trial fails when this many workers die under it with no checkpoint in between."""
_CHEAP_TO_REDO_S = 1
"""A trial this young doesn't wait for its checkpoint to reach the disk."""
_GRACE_S = 10
"""Past the time limit, a trial has this long to reach its next checkpoint."""


@dataclass
class _Unsaved:
    """What a trial has reported since its checkpoint: if it resumed, it would report that again."""

    curve: list[Evaluation] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    heard_at: float = field(default_factory=monotonic)

    def add(self, report: Report) -> None:
        self.heard_at = monotonic()
        if report.evaluation:
            self.curve.append(report.evaluation)
            self.metrics |= report.evaluation.metrics
        self.metrics |= report.metrics
        self.files |= report.files
        self.environment |= report.environment


class Scheduler:
    def __init__(self, workspace: Workspace, progress: Observer) -> None:
        self._workspace, self._progress = workspace, progress
        self._sweep = workspace.header.sweep
        self._numbers = {arm: count(workspace.next_number(arm)) for arm in self._sweep.arm_names}
        self._searches: dict[SearchKey, ContestantSearch] = {}
        # A margin may have added searches.
        begun = max((trial.search + 1 for trial in workspace.trials.values()), default=0)
        self._open_searches(max(self._sweep.search.searches, begun))
        self._waiting = deque(trial.key for trial in workspace.trials.values() if not trial.is_over)
        self._unsettled: list[str | None] = [*sorted(self._sweep.contestants), None]
        """The contestants whose follow-ups are yet to be planned. None stands for them all."""
        self._follow_ups: deque[Assignment] = deque()
        self._running: dict[str, Assignment] = {}
        self._unsaved: dict[str, _Unsaved] = {}
        self._deaths: Counter[str] = Counter()
        self._failures = 0
        self._notices = {""}
        self._owes_margin = self._sweep.search.margin is not None
        self._began = inf
        self.out_of_time = False
        progress.begin(self._sweep, list(workspace.trials.values()))

    @property
    def _trials_to_come(self) -> int:
        training = sum(not job.trial.is_over for job in self._running.values())
        unstarted = sum(search.unstarted for search in self._searches.values())
        return training + len(self._waiting) + unstarted

    @property
    def demand(self) -> int:
        """The most jobs that could run at once."""
        following = sum(job.trial.is_over for job in self._running.values()) + len(self._follow_ups)
        outstanding = self._trials_to_come + following
        return min(outstanding, (self._sweep.search.parallel or outstanding) * len(self._searches))

    @property
    def running(self) -> int:
        return len(self._running)

    @property
    def may_grow(self) -> bool:
        """Whether a margin is yet to decide on further trials."""
        return self._owes_margin

    def unstarted(self) -> dict[SearchKey, tuple[int, int]]:
        """For each search, how many trials of its search and of its winner may yet be created."""
        counts, most = {}, self._sweep.most_confirmations
        for key, search in self._searches.items():
            both = search.unstarted
            confirmations = both if search.is_searched else min(both, most)
            counts[key] = both - confirmations, confirmations
        return counts

    def is_finished(self) -> bool:
        if self._running and any(search.unstarted for search in self._searches.values()):
            return False  # without a proposal, which had better wait for a free worker
        # This plans the follow-ups that are due, so that `demand` finds workers for them.
        return not self._has_job() and not self._running

    def next_job(self) -> Assignment | None:
        """None while there is nothing to start, which may change when a running job ends."""
        if not self._has_job():
            return None
        self._began = min(self._began, monotonic())
        if key := self._next_waiting():
            self._waiting.remove(key)
            job = self._training(self._workspace.trials[key])
        elif search := self._next_search():
            job = self._training(search.take_next())
        else:
            job = self._follow_ups.popleft()
        self._running[job.trial.key] = job
        self._progress.started(job.trial, probing=job.trial.is_over)
        self._progress.expect(self._trials_to_come)
        return job

    def report(self, job: Assignment, report: Report) -> bool:
        """Record a report; returns whether the job goes on."""
        trial = self._workspace.trials[job.trial.key]
        if report.notice not in self._notices:
            self._notices.add(report.notice)
            self._progress.notify(f"{trial.key}: {report.notice}")
        if job.trial.is_over:
            self._end_follow_up(trial, report)
            return False
        unsaved, evaluation = self._unsaved[trial.key], report.evaluation
        unsaved.add(report)
        if report.state != "running":
            self._conclude(job, report)
            return False
        searching = trial.stage == "search"
        study = self._searches[search_of(trial)].study
        if searching and evaluation and study.should_prune(trial.config_id, evaluation):
            self._end(trial, "pruned", f"behind its rivals at {evaluation.place}")
            return False
        if report.checkpoint is not None:
            if unsaved.curve and RESTARTS not in unsaved.metrics:
                self._deaths.pop(trial.key, None)
            name = f"checkpoint-{time_ns()}"
            trial = self._caught_up(trial, files={}, checkpoint=name)
            durable = bool(unsaved.files) or time() - trial.started > _CHEAP_TO_REDO_S
            trial = self._workspace.save(trial, {name: report.checkpoint, **unsaved.files}, durable)
        if evaluation:
            self._progress.evaluated(trial, evaluation)
        if searching and report.checkpoint is not None and self._check_time():
            self._set_aside(trial)
            return False
        return True

    def lost(self, job: Assignment, reason: str) -> None:
        """The job's worker died."""
        trial = self._workspace.trials[job.trial.key]
        self._deaths[trial.key] += 1
        if self._deaths[trial.key] >= MAX_DEATHS:
            self.report(job, Report("failed", f"its worker died {MAX_DEATHS} times: {reason}"))
            return
        self._progress.notify(f"{trial.key} lost its worker and goes on elsewhere: {reason}")
        if job.trial.is_over:
            del self._running[trial.key]
            self._progress.dismiss(trial)
            self._follow_ups.append(job)
        else:
            self._set_aside(trial)
            self._waiting.append(trial.key)

    def cut_off(self, job: Assignment, fault: str) -> None:
        """The job hung or overran, and was killed before it could say for how long."""
        metrics, key = {}, job.trial.key
        if unsaved := self._unsaved.get(key):
            known = (self._workspace.trials[key].metrics | unsaved.metrics).get(SECONDS, 0)
            metrics = {str(SECONDS): known + monotonic() - unsaved.heard_at}
        self.report(job, Report("failed", fault, metrics=metrics))

    def is_overdue(self, job: Assignment) -> bool:
        """Whether it holds up a search that is out of time, and must be `put_aside`."""
        limit = self._sweep.search.time_limit or inf
        searching = not job.trial.is_over and job.trial.stage == "search"
        return searching and monotonic() - self._began > limit + _GRACE_S

    def put_aside(self, job: Assignment, doing: str) -> None:
        self._progress.notify(
            f"The time limit stopped {job.trial.key} while {doing}. It goes on from its last "
            "checkpoint when the sweep runs again."
        )
        self._set_aside(self._workspace.trials[job.trial.key])
        self._check_time()

    def _conclude(self, job: Assignment, report: Report) -> None:
        trials, key = self._workspace.trials, job.trial.key
        if report.state != "interrupted":
            self._end(trials[key], report.state, report.reason)
        elif report.stops_sweep:
            self._set_aside(trials[key])
            raise SweeperError(f"Stopped: {report.reason}")
        else:
            self.lost(job, report.reason)
        arm = arm_of(job.trial.contestant)
        own = (trial for trial in trials.values() if arm_of(trial.contestant) == arm)
        if report.stops_sweep and not any(trial.state == "complete" for trial in own):
            raise SweeperError(
                f"Stopped, since other trials of {arm} would fail as {key} did. {report.reason}"
            )

    def _open_searches(self, searches: int) -> None:
        sweep = self._sweep
        for index, setting, name in product(range(searches), sweep.by_setting(), sweep.contestants):
            if (key := (name, setting, index)) not in self._searches:
                self._searches[key] = ContestantSearch(
                    *key, self._workspace, self._numbers[arm_of(name)], self._progress.notify
                )

    def _has_job(self) -> bool:
        self._check_time()
        if self._next_waiting() or self._next_search():
            return True
        if self._owes_margin:
            # Follow-ups wait too, since a further search may find another winner.
            if self._running:
                return False
            self._plan_for_margin()
            return self._has_job()
        busy = {job.trial.contestant for job in self._running.values()}
        for name in [name for name in self._unsettled if name not in busy]:
            if name is not None or not (self._running or self._follow_ups):
                self._unsettled.remove(name)
                for trainer in self._sweep.trainers:
                    self._follow_ups += trainer.follow_ups(self._workspace, name)
        return bool(self._follow_ups)

    def _next_search(self) -> ContestantSearch | None:
        """Searches take turns, so that a sweep cut short is still a fair one."""
        full = self._full()
        free = (search for key, search in self._searches.items() if key not in full)
        in_turn = sorted(free, key=lambda search: (search.is_searched, search.effort))
        return next((search for search in in_turn if search.has_next()), None)

    def _next_waiting(self) -> str | None:
        full, trials = self._full(), self._workspace.trials
        return next((key for key in self._waiting if search_of(trials[key]) not in full), None)

    def _full(self) -> set[SearchKey]:
        """The searches that have as many trials running as `search.parallel` allows."""
        training = (job.trial for job in self._running.values() if not job.trial.is_over)
        limit = self._sweep.search.parallel or inf
        return {key for key, trials in Counter(map(search_of, training)).items() if trials >= limit}

    def _plan_for_margin(self) -> None:
        """Once every winner has its first confirmations."""
        self._owes_margin, before = False, self._trials_to_come
        plan = plan_for_margin(self._workspace.snapshot({}))
        self._open_searches(plan.searches)
        for search in self._searches.values():
            search.confirm_further(plan.seeds)
        if self._trials_to_come > before:
            self._progress.notify(f"For the margin, each contestant gets {plan}.")

    def _check_time(self) -> bool:
        """Whether the search is out of time; if so, end each one whose trials are at rest."""
        limit = self._sweep.search.time_limit
        if limit is None or monotonic() - self._began < limit:
            return False
        trials = self._workspace.trials
        running = (job.trial for job in self._running.values())
        searching = {search_of(trial) for trial in running if trial.stage == "search"}
        for key, search in self._searches.items():
            self.out_of_time |= search.end_search(at_rest=key not in searching)
        self._waiting = deque(key for key in self._waiting if trials[key].stage != "search")
        return True

    def _training(self, trial: Trial) -> Assignment:
        checkpoint = self._workspace.read(trial, trial.checkpoint) if trial.checkpoint else None
        if trial.checkpoint and checkpoint is None:
            self._progress.notify(
                f"The checkpoint of {trial.key} is torn or missing; that trial starts over."
            )
            trial = replace(trial, curve=(), files={}, checkpoint=None, started=time())
        trial = self._workspace.save(replace(trial, state="running"), durable=False)
        self._unsaved[trial.key] = _Unsaved()
        sweep = self._workspace.header.sweep.within(trial.setting)  # as fitted to the workers
        trainer = sweep.contestants[trial.contestant].trainer
        files = {} if checkpoint else trainer.attachments(sweep, trial)
        if output := OUTPUT in trial.files and self._workspace.read(trial, OUTPUT):
            files[OUTPUT] = output
        scores_test = trial.stage == "confirm" or self._sweep.search.confirm == 0
        return Assignment(sweep, trial, checkpoint=checkpoint, scores_test=scores_test, files=files)

    def _caught_up(self, trial: Trial, **changes: Any) -> Trial:
        fresh, self._unsaved[trial.key] = self._unsaved[trial.key], _Unsaved()
        metrics = {k: v for k, v in (trial.metrics | fresh.metrics).items() if isfinite(v)}
        curve, environment = (*trial.curve, *fresh.curve), trial.environment | fresh.environment
        return replace(trial, curve=curve, metrics=metrics, environment=environment, **changes)

    def _set_aside(self, trial: Trial) -> None:
        del self._running[trial.key], self._unsaved[trial.key]
        self._progress.ended(self._workspace.save(replace(trial, state="interrupted")))

    def _end(self, trial: Trial, state: State, reason: str) -> None:
        files = self._unsaved[trial.key].files
        kept = {name: crc for name, crc in trial.files.items() if name == OUTPUT}
        trial = self._caught_up(trial, files=kept, checkpoint=None, ended=time())
        trial = self._workspace.save(replace(trial, state=state, reason=reason), files)
        del self._running[trial.key], self._unsaved[trial.key]
        self._searches[search_of(trial)].ended(trial)
        self._progress.expect(self._trials_to_come + 1)  # `ended` has yet to count this one
        self._progress.ended(trial)
        if TRACEBACK in trial.files:
            path = self._workspace.path(trial, TRACEBACK)
            self._progress.notify(f"The traceback of {trial.key} is in {path}")
        self._failures += state in ("failed", "diverged")
        searches = len(self._searches) // len(self._sweep.contestants)
        if self._failures > self._sweep.search.max_failures * searches:
            raise SweeperError(
                f"Stopped, as {self._failures} trials failed or diverged and search.max_failures "
                f"is {self._sweep.search.max_failures}. The last was {trial.key}: {reason}"
            )

    def _end_follow_up(self, trial: Trial, report: Report) -> None:
        del self._running[trial.key]
        self._progress.dismiss(trial)
        if report.state == "complete":
            self._workspace.save(
                replace(trial, metrics=trial.metrics | report.metrics), report.files
            )
        else:
            self._progress.notify(f"The probes of {trial.key} failed: {report.reason}")
