"""Runs a search on a table: a trial looks up its curve, and takes simulated time in a slot."""

import csv
import heapq
import math
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import optuna

from benchmarks.search.make_tables import FOLDER, PERCENTS, SPECS
from sweeper.record.selection import Candidate
from sweeper.record.trials import Evaluation, Trial
from sweeper.search.encoding import decode, distribution
from sweeper.search.study import Proposal, Study
from sweeper.spec.resolve import resolve, settle_search
from sweeper.spec.search import Search
from sweeper.spec.space import Point, Range
from sweeper.spec.sweep import Sweep

ARM, LR = "cnn", "training.lr"


class TrialTable:
    """Its learning rates become a range, in which a trial gets the nearest that was trained."""

    def __init__(self, name: str, fails: Callable[[Point], bool] = lambda point: False) -> None:
        sweep = resolve({"name": name, **SPECS[name]})
        arm, self._fails = sweep.contestants[ARM], fails
        self._rates = arm.searched[LR].as_spec()
        half_gap = math.sqrt(self._rates[1] / self._rates[0])
        rates = Range(min=self._rates[0] / half_gap, max=self._rates[-1] * half_gap, log=True)
        ranged = arm.model_copy(update={"searched": arm.searched | {LR: rates}})
        self._sweep = sweep.model_copy(update={"contestants": {ARM: ranged}})
        with (FOLDER / f"{name}.csv").open(newline="") as file:
            _, *rows = csv.reader(file)
        width = len(arm.searched)
        first_seeds = rows[: int(arm.size)]
        self._curves = {
            tuple(row[:width]): list(map(float, row[width + 1 :])) for row in first_seeds
        }
        self.best = max(map(self.score, arm.grid()))

    def sweep(self, **search: Any) -> Sweep:
        written = self._sweep.model_copy(update={"search": Search.parse(search)})
        return written.model_copy(update={"search": settle_search(written)})

    def curve(self, point: Point) -> list[float]:
        """Cut short if the trial diverged or failed."""
        rate = min(self._rates, key=lambda rate: abs(math.log(rate / point[LR])))
        cell = tuple(map(str, (point | {LR: rate}).values()))
        return [] if self._fails(point) else self._curves[cell]

    def score(self, point: Point) -> float:
        curve = self.curve(point)
        return curve[-1] if len(curve) == len(PERCENTS) else 0.0


class StockStudy:
    """Optuna's TPE at its defaults, told of a lost trial as `study.optimize` would tell it."""

    def __init__(self, sweep: Sweep, arm: str) -> None:
        self._axes, self._objective = sweep.contestants[arm].searched, sweep.objective
        sampler = optuna.samplers.TPESampler(seed=sweep.search.seed)
        self._study = optuna.create_study(direction="maximize", sampler=sampler)

    def propose(self) -> Proposal:
        asked = self._study.ask({key: distribution(axis) for key, axis in self._axes.items()})
        point = {key: decode(axis, asked.params[key]) for key, axis in self._axes.items()}
        return Proposal(str(asked.number), point, {})

    def should_prune(self, config_id: str, evaluation: Evaluation) -> bool:
        return False

    def tell(self, config: Candidate) -> None:
        number = int(config.first.config_id)
        if config.first.state == "complete":
            self._study.tell(number, config.mean(self._objective))
        else:
            self._study.tell(number, state=optuna.trial.TrialState.FAIL)


@dataclass(frozen=True)
class Replay:
    trials: list[Trial]
    duration: float
    """From the first start to the last end, in mean lengths of a trial."""


def replay(
    table: TrialTable, sweep: Sweep, slots: int, kind: type = Study, evaluations: int = 12
) -> Replay:
    """A free slot is filled at once, so a proposal knows only of what has ended by then.

    Trials take from 0.5 to 1.5 units of time, and report `evaluations` times.
    """
    study, search, rng = kind(sweep, ARM), sweep.search, random.Random(sweep.search.seed)
    stride, now = len(PERCENTS) // evaluations, 0.0
    ended: list[Trial] = []
    running: list[tuple[float, float, int, Trial]] = []
    while len(ended) < search.trials:
        begun = len(ended) + len(running)
        if begun < search.trials and len(running) < min(slots, search.parallel or slots):
            proposal, gap = study.propose(), rng.uniform(0.5, 1.5) / evaluations
            trial = Trial(ARM, begun, "search", proposal.config_id, proposal.point, 0, 0)
            heapq.heappush(running, (now + gap, gap, stride - 1, trial))
            continue
        now, gap, at, trial = heapq.heappop(running)
        curve = table.curve(trial.point)
        if at >= len(curve):
            trial = replace(trial, state="failed")
        else:
            evaluation = Evaluation(at, PERCENTS[at], now, {sweep.objective: curve[at]})
            trial = replace(trial, curve=(*trial.curve, evaluation), metrics=evaluation.metrics)
            if evaluation.percent == 100:
                trial = replace(trial, state="complete")
            elif study.should_prune(trial.config_id, evaluation):
                trial = replace(trial, state="pruned")
        if trial.is_over:
            study.tell(Candidate([trial]))
            ended.append(trial)
        else:
            heapq.heappush(running, (now + gap, gap, at + stride, trial))
    return Replay(ended, now)
