"""Which of a contestant's trials stop early, by Optuna's pruners."""

from collections.abc import Callable

import optuna
from optuna import pruners
from optuna.trial import TrialState

from sweeper.record.selection import Candidate
from sweeper.record.trials import Evaluation
from sweeper.spec.pruners import GRACE_CONFIGS
from sweeper.spec.sweep import Sweep

_PRUNERS: dict[str, Callable[[int], pruners.BasePruner]] = {
    "asha": lambda percent: pruners.SuccessiveHalvingPruner(percent, reduction_factor=2),
    "median": lambda percent: pruners.MedianPruner(n_startup_trials=2, n_warmup_steps=percent),
    "none": lambda percent: pruners.NopPruner(),
}


class Pruner:
    def __init__(self, sweep: Sweep) -> None:
        search = sweep.search
        self._objective, self._is_on = sweep.objective, search.pruner != "none"
        pruner = _PRUNERS[search.pruner](round(100 * search.prune_after))
        self._study = optuna.create_study(direction="maximize", pruner=pruner)
        self._open: dict[str, optuna.Trial] = {}
        self._reported: dict[str, int] = {}

    def begin(self, config_id: str) -> None:
        if self._is_on:
            self._open[config_id], self._reported[config_id] = self._study.ask(), -1

    def should_prune(self, config_id: str, evaluation: Evaluation) -> bool:
        """Progress is a share of training, so that batch sizes and epochs may differ."""
        if config_id not in self._open or evaluation.percent <= self._reported[config_id]:
            return False
        self._reported[config_id] = evaluation.percent
        trial = self._open[config_id]
        trial.report(evaluation.metrics[self._objective], evaluation.percent)
        # Asked even within the grace, as that is what enters a trial in ASHA's rungs.
        return trial.should_prune() and trial.number >= GRACE_CONFIGS

    def end(self, config: Candidate) -> None:
        if trial := self._open.pop(config.first.config_id, None):
            if config.is_complete(repeats=1):
                self._study.tell(trial, config.mean(self._objective))
            elif config.first.state == "diverged":
                self._study.tell(trial, 0.0)  # its early scores count towards the median
            else:
                self._study.tell(trial, state=TrialState.PRUNED)
