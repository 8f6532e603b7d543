"""What Sweeper's samplers are measured against: random search, and Optuna's TPE as it comes."""

import math
import random
from collections import deque

import numpy as np
import optuna
from optuna.distributions import CategoricalDistribution, IntDistribution
from optuna.trial import TrialState

from benchmarks.verdicts.tables import Table

MOST = 100
"""A multiple is counted up to this, since random search may never catch up."""


class RandomSearch:
    """Worked out exactly. It too picks the config whose one trial happened to score best."""

    def __init__(self, table: Table) -> None:
        self._sign = -1 if table.is_loss else 1
        runs = self._sign * table.curves[..., -1].reshape(-1, table.curves.shape[-2])
        is_run = ~np.isnan(runs)
        runs, is_run = runs[is_run.any(1)], is_run[is_run.any(1)]
        chances = (is_run / is_run.sum(1, keepdims=True))[is_run]
        truths = np.repeat(np.nanmean(runs, 1), is_run.sum(1))
        # Trials with the same score are equally likely to be picked.
        score = np.unique(runs[is_run], return_inverse=True)[1]
        mass = np.bincount(score, chances)
        truth = np.bincount(score, chances * truths) / mass
        at_most = np.append(0, mass.cumsum()) / mass.sum()
        self._counts = np.geomspace(1, 100 * MOST, 81)
        self._curve = np.array([np.diff(at_most**count) @ truth for count in self._counts])

    def multiple(self, truth: float | np.ndarray, trials: int) -> np.ndarray:
        """How many times as many configs it takes to pick one as good, on average."""
        reached = np.maximum.accumulate(self._curve)
        configs = np.exp(np.interp(self._sign * truth, reached, np.log(self._counts)))
        return np.minimum(configs / trials, MOST)


def stock_tpe(table: Table, trials: int, at_once: int, seed: int) -> optuna.Study:
    """It is told the order of each list of numbers, which serves it better than categories."""
    study = optuna.create_study(
        direction="minimize" if table.is_loss else "maximize",
        sampler=optuna.samplers.TPESampler(seed=seed),
    )
    space = {
        str(at): IntDistribution(0, count - 1)
        if table.is_ordered[at]
        else CategoricalDistribution(range(count))
        for at, count in enumerate(table.curves.shape[:-2])
    }
    rng, running = random.Random(seed), deque()
    for ended in range(trials):
        while len(running) < min(at_once, trials - ended):
            running.append(study.ask(space))
        trial = running.popleft()
        runs = table.runs_at(tuple(trial.params[key] for key in space))
        trial.set_user_attr("truth", float(runs[:, -1].mean()))
        if math.isnan(score := rng.choice(runs[:, -1])):
            study.tell(trial, state=TrialState.FAIL)
        else:
            study.tell(trial, score)
    return study
