"""One arm's Optuna study: it proposes distinct, buildable configs and prunes poor ones.

The study lives in memory and is rebuilt from the workspace, which stays the only record.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import optuna
from optuna import pruners, samplers
from optuna.trial import TrialState

from sweeper.errors import UnbuildableError
from sweeper.record.selection import Candidate
from sweeper.record.trials import Evaluation
from sweeper.search.encoding import decode, distribution, encode
from sweeper.seeds import derive_seed
from sweeper.spec.configs import Configs
from sweeper.spec.samplers import SAMPLERS
from sweeper.spec.space import Point
from sweeper.spec.sweep import Sweep, is_minimised

GRACE_PERCENT = 25
"""No trial is pruned before this much of its training."""
GRACE_CONFIGS = 4
"""An arm's first configs are never pruned: there is too little to compare them with."""
_ASKS = 4
"""How often Optuna may propose a repeat before an unseen point is drawn instead."""
_PRUNERS: dict[str, Callable[[], pruners.BasePruner]] = {
    "asha": lambda: pruners.SuccessiveHalvingPruner(GRACE_PERCENT, reduction_factor=2),
    "median": lambda: pruners.MedianPruner(n_startup_trials=2, n_warmup_steps=GRACE_PERCENT),
    "none": pruners.NopPruner,
}


@dataclass(frozen=True)
class Proposal:
    config_id: str
    point: Point
    costs: dict[str, float]


class Study:
    def __init__(self, sweep: Sweep, arm: str) -> None:
        self._sweep, self._arm = sweep, arm
        self._axes = sweep.arms[arm].searched
        self._configs = Configs(sweep, arm)
        self._distributions = {key: distribution(axis) for key, axis in self._axes.items()}
        self._study = optuna.create_study(
            directions=["minimize" if is_minimised(m) else "maximize" for m in sweep.objectives],
            pruner=_PRUNERS[sweep.search.pruner](),
        )
        self._open: dict[str, optuna.Trial] = {}
        self._reported: dict[str, int] = {}
        self._ordinals: dict[str, int] = {}
        self._seen: set[str] = set()
        """Ids by today's defaults, which may not be those that a stored config got its id by."""
        self._listed: Iterator[Point] = self._configs.points("unseen")

    def propose(self) -> Proposal | None:
        """A config not yet seen; None when the space is exhausted."""
        if not self._sweep.search.runs_in_full:
            for attempt in range(_ASKS):
                self._study.sampler = self._sampler(attempt)
                asked = self._study.ask(self._distributions)
                if proposal := self._check(self._point(asked)):
                    self._register(proposal.config_id, asked)
                    return proposal
                self._study.tell(asked, state=TrialState.FAIL)
        # A listed space is walked once in all; a larger one is sampled afresh each time.
        if not self._configs.is_listed:
            self._listed = self._configs.points("unseen", len(self._ordinals))
        for point in self._listed:
            if proposal := self._check(point):
                self.adopt(proposal.config_id, point)
                return proposal
        return None

    def adopt(self, config_id: str, point: Point) -> None:
        """Tell the study of a config that it did not propose."""
        params = {key: encode(axis, point[key]) for key, axis in self._axes.items()}
        self._study.enqueue_trial(params)
        self._seen.add(self._configs.identify(point))
        self._register(config_id, self._study.ask(self._distributions))

    def ordinal(self, config_id: str) -> int:
        return self._ordinals[config_id]

    def should_prune(self, config_id: str, evaluation: Evaluation) -> bool:
        """Progress is a share of training, so that batch sizes and epochs may differ."""
        if self._sweep.search.pruner == "none" or evaluation.percent <= self._reported[config_id]:
            return False
        self._reported[config_id] = evaluation.percent
        asked = self._open[config_id]
        asked.report(evaluation.metrics[self._sweep.objective], evaluation.percent)
        # Asked even within the grace, as that is what enters a trial in ASHA's rungs.
        return asked.should_prune() and self._ordinals[config_id] >= GRACE_CONFIGS

    def tell(self, config: Candidate) -> None:
        """All the config's repeats are over."""
        asked, objectives = self._open.pop(config.first.config_id), self._sweep.objectives
        states = {trial.state for trial in config.search}
        if states == {"complete"}:
            self._study.tell(asked, [config.mean(metric) for metric in objectives])
        elif "diverged" in states:
            # The worst score steers the sampler away; a failure would teach it nothing.
            self._study.tell(asked, [math.inf if is_minimised(m) else 0.0 for m in objectives])
        else:
            state = TrialState.PRUNED if "pruned" in states else TrialState.FAIL
            self._study.tell(asked, state=state)

    def _register(self, config_id: str, asked: optuna.Trial) -> None:
        self._open[config_id], self._reported[config_id] = asked, -1
        self._ordinals[config_id] = len(self._ordinals)

    def _check(self, point: Point) -> Proposal | None:
        try:
            config_id = self._configs.identify(point)
            if config_id in self._ordinals or config_id in self._seen:
                return None
            return Proposal(config_id, point, self._configs.costs(point))
        except UnbuildableError:
            return None

    def _sampler(self, attempt: int) -> samplers.BaseSampler:
        """Seeded for each proposal; one seed for all would repeat its points after a restart."""
        search = self._sweep.search
        seed = derive_seed(search.seed, self._arm, "sampler", len(self._ordinals), attempt)
        drawing = SAMPLERS[search.sampler].drawing
        assert drawing
        return drawing(samplers, seed, min(10, max(3, search.trials // 3)))

    def _point(self, asked: optuna.Trial) -> Point:
        params = asked.params
        return {key: decode(axis, params[key]) for key, axis in self._axes.items()}
