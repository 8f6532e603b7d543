"""One search: its configs, then its winners' confirmations; and whose weights stay."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from importlib.metadata import version

from sweeper.record.compute import charged, configs_to_come, seconds_of
from sweeper.record.selection import Candidate, candidates, pareto_front, ranked, winners_by
from sweeper.record.trials import FOLDER, PREDICTIONS, WEIGHTS, Stage, Trial
from sweeper.record.workspace import Workspace
from sweeper.search.study import Proposal, Study
from sweeper.spec.metrics import SECONDS, split_of
from sweeper.spec.seeds import derive_seed
from sweeper.spec.sweep import Sweep
from sweeper.text import wording

_Planned = tuple[Proposal, Stage, int]
SearchKey = tuple[str, str, int]
"""A contestant, a setting, and which of its searches there."""


def search_of(trial: Trial) -> SearchKey:
    return trial.contestant, trial.setting, trial.search


class ContestantSearch:
    def __init__(
        self,
        name: str,
        setting: str,
        index: int,
        workspace: Workspace,
        numbers: Iterator[int],
        notify: Callable[[str], None],
    ) -> None:
        """The contestant's search of that `index`. `numbers` are for the new trials of its arm."""
        self.name, self.index, self._numbers, self._notify = name, index, numbers, notify
        self._workspace, self._sweep = (
            workspace,
            _reseeded(workspace.header.sweep.within(setting), index),
        )
        self.study, self._search = Study(self._sweep, name), self._sweep.search
        self._seeds = self._search.confirm
        self._keys: dict[str, list[str]] = {}
        """The trials of each config."""
        self._undecided: set[str] = set()
        """Configs with a search trial still to end."""
        self._seconds: list[float] = []
        """What each of the other configs took."""
        self._spent, self._sound = 0.0, 0
        """Their sum, and how many of those configs neither failed nor diverged."""
        self._with_weights: set[str] = set()
        self._planned: deque[_Planned] = deque()
        self._proposing = True
        self._confirming = False
        trials = [t for t in workspace.trials.values() if search_of(t) == (name, setting, index)]
        self.started = len(trials)
        for config in candidates(trials):
            self._replay(config)
        self._release_weights()
        self._confirm_once_searched()

    @property
    def configs(self) -> int:
        return len(self._keys)

    @property
    def budget(self) -> int:
        goes_on = self._proposing and self._spent < (self._search.training_time or math.inf)
        return self._sweep.budget(self.name) if goes_on else self.configs

    @property
    def effort(self) -> tuple[float, int]:
        """So far, in the budget's own terms. The search with the least goes next."""
        return self._committed() if self._search.training_time else 0, self.started

    @property
    def unstarted(self) -> int:
        """The most trials that may yet be created or, under `training_time`, a likely number."""
        configs = self.budget - self.configs
        if allowed := self._search.training_time:
            likely = configs_to_come(allowed, len(self._seconds), self._spent)
            configs = min(configs, likely - len(self._undecided))
        searches = max(0, configs) * self._search.repeats
        confirmations = 0 if self._confirming else self._seeds * len(self._sweep.criteria)
        return len(self._planned) + searches + confirmations

    @property
    def is_searched(self) -> bool:
        return self._confirming

    def has_next(self) -> bool:
        if not self._planned and self._proposing and self._has_room():
            self._plan_search()
        self._confirm_once_searched()
        return bool(self._planned)

    def take_next(self) -> Trial:
        proposal, stage, repeat = self._planned.popleft()
        # Not the trial's number, so that an extended sweep has the seeds of one that ran straight.
        config = self.study.ordinal(proposal.config_id) if stage == "search" else proposal.config_id
        trial = Trial(
            contestant=self.name,
            number=next(self._numbers),
            stage=stage,
            config_id=proposal.config_id,
            point=proposal.point,
            repeat=repeat,
            seed=derive_seed(self._search.seed, self.name, stage, config, repeat),
            metrics=proposal.costs,
            environment={"version.optuna": _optuna_version()},
            started=time.time(),
            search=self.index,
            setting=self._sweep.setting,
        )
        self.started += 1
        self._keys[proposal.config_id].append(trial.key)
        return trial

    def ended(self, trial: Trial) -> None:
        if trial.stage == "search" and self._decide(self._candidate(trial.config_id)):
            if not self._undecided and self._spent >= (self._search.training_time or math.inf):
                self._notify(
                    f"{wording.in_setting(self.name, self._sweep.setting)} has used its training "
                    f"time, with {wording.counted(self.configs, 'config')} in "
                    f"{wording.duration(self._spent)}."
                )
            self._release_weights()
            self._confirm_once_searched()

    def end_search(self, at_rest: bool) -> bool:
        """Plan no more search trials, and once none runs, choose among the complete configs.

        Returns whether that leaves part of the search undone.
        """
        unasked = self.configs < self.budget
        self._proposing = False
        self._planned = deque(plan for plan in self._planned if plan[1] != "search")
        abandoned = at_rest and bool(self._undecided)
        if at_rest:
            self._undecided.clear()
        return unasked or abandoned

    def confirm_further(self, seeds: int) -> None:
        """Give each winner `seeds` confirmations in all, now or once there is one."""
        first, self._seeds = self._seeds, seeds
        for winner in self._winners() if self._confirming else ():
            self._plan_missing(winner, "confirm", seeds, first)

    def _winners(self) -> list[Candidate]:
        configs = [self._candidate(config_id) for config_id, keys in self._keys.items() if keys]
        return winners_by(configs, self._sweep.criteria, self._search.repeats)

    def _replay(self, config: Candidate) -> None:
        config_id = config.first.config_id
        self._keys[config_id] = [trial.key for trial in (*config.search, *config.confirmations)]
        self.study.adopt(config_id, config.first.point)
        for evaluation in config.first.curve:
            self.study.should_prune(config_id, evaluation)
        self._undecided.add(config_id)
        self._plan_missing(config, "search", self._search.repeats)
        self._decide(config)

    def _decide(self, config: Candidate) -> bool:
        if sum(trial.is_over for trial in config.search) < self._search.repeats:
            return False
        self._undecided.discard(config.first.config_id)
        self.study.tell(config)
        if self._search.training_time:
            self._seconds.append(charged([config]))
            self._spent = math.fsum(self._seconds)
            self._sound += all(trial.state in ("complete", "pruned") for trial in config.search)
        if any(trial.has_weights or FOLDER in trial.files for trial in config.search):
            self._with_weights.add(config.first.config_id)
        return True

    def _has_room(self) -> bool:
        """Whether a further config would begin even if those in training had to end first.

        Otherwise free workers would buy a search more time. Nothing says how long a first config
        takes, so the number in training starts at one, and grows as configs end.
        """
        if not (self._search.training_time and self._undecided):
            return True
        is_cautious = len(self._undecided) <= self._sound
        return is_cautious and self._committed() < self._search.training_time

    def _committed(self) -> float:
        """A config in training counts as the longest so far."""
        keys = (keys for config in self._undecided if (keys := self._keys[config]))
        so_far = [seconds_of(self._workspace.trials[key] for key in own) for own in keys]
        return self._spent + len(so_far) * max([*self._seconds, *so_far], default=0)

    def _plan_search(self) -> None:
        proposal = self.study.propose() if self.configs < self.budget else None
        if proposal is None:
            if self.configs < self.budget and self.study.obstacle:
                self._notify(
                    f"{self.name} ends with {self.configs} of its {self.budget} configs, since no "
                    f"other can be built. One reason: {self.study.obstacle}"
                )
            self._proposing = False
            return
        self._keys[proposal.config_id] = []
        self._undecided.add(proposal.config_id)
        self._planned.extend((proposal, "search", r) for r in range(self._search.repeats))

    def _confirm_once_searched(self) -> None:
        if self.configs < self.budget or self._planned or self._undecided or self._confirming:
            return
        self._confirming = True
        for winner in self._winners():
            self._plan_missing(winner, "confirm", self._seeds)

    def _plan_missing(self, config: Candidate, stage: Stage, wanted: int, first: int = 0) -> None:
        trial = config.first
        space, expected = self._sweep.contestants[self.name], self._sweep.metrics
        known = (name for name in expected if split_of(name) == "cost" and name != SECONDS)
        costs = {name: trial.metrics[name] for name in known if name in trial.metrics}
        proposal = Proposal(trial.config_id, trial.point, costs)
        if stage == "confirm" and space.trainer.is_untrained(space, trial.point):
            wanted = min(wanted, 1)
        repeats = config.missing_repeats(stage, wanted)
        self._planned.extend((proposal, stage, repeat) for repeat in repeats if repeat >= first)

    def _candidate(self, config_id: str) -> Candidate:
        return candidates(self._workspace.trials[key] for key in self._keys[config_id])[0]

    def _release_weights(self) -> None:
        """A config that falls out of the best or off the front can never return to it."""
        search, objectives = self._search, list(map(self._sweep.metric, self._sweep.objectives))
        if search.keep == "all":
            return
        configs = [self._candidate(config_id) for config_id in self._with_weights]
        kept = ranked(configs, objectives[0], search.repeats)[: search.keep]
        if len(objectives) > 1:
            kept += pareto_front(configs, objectives, search.repeats)
        self._with_weights = {config.first.config_id for config in kept}
        for config in configs:
            if config.first.config_id not in self._with_weights:
                for trial in config.search:
                    gone = {WEIGHTS, FOLDER} | (set() if trial.is_tested else {PREDICTIONS})
                    files = {name: crc for name, crc in trial.files.items() if name not in gone}
                    self._workspace.save(replace(trial, files=files), durable=False)


@cache
def _optuna_version() -> str:
    """The driver's, since that is where configs are drawn."""
    return version("optuna")


def _reseeded(sweep: Sweep, index: int) -> Sweep:
    """Every draw of a search derives from `search.seed`, so another seed makes it independent."""
    seed = derive_seed(sweep.search.seed, "search", index) if index else sweep.search.seed
    seed = derive_seed(seed, "setting", sweep.setting) if sweep.setting else seed
    return sweep.model_copy(update={"search": sweep.search.model_copy(update={"seed": seed})})
