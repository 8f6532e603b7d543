"""How long trials trained, by the clocks of their own trainers.

That leaves out a worker's start-up and any waiting. A resumed trial carries its time on from its
checkpoint, so the work that an interruption made it repeat counts once.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sweeper.record.selection import Candidate
from sweeper.record.trials import Trial
from sweeper.spec.metrics import SCORING_SECONDS, SECONDS

if TYPE_CHECKING:
    from sweeper.record.snapshot import Snapshot

COMPILED = "compiled_kernels"
"""In the environment of a trial that had a use for them: `on`, or else why they were off."""
CAPTURED = "capture.training"
"""In a trial's environment: `graph` if its steps were replayed."""


@dataclass(frozen=True)
class Compute:
    """What a contestant's trials took together, whatever became of them. Times are of training."""

    trials: int
    total_seconds: float
    search_seconds: float
    confirm_seconds: float
    replaced_seconds: float
    """Of trials from before an edit to their code."""
    scoring_seconds: float
    """Besides the total, where a trainer times its evaluations apart."""
    untimed: int
    """How many trials ended without a time on record, so that the total lacks them."""


def compute_of(snapshot: Snapshot) -> dict[str, Compute]:
    """By contestant, in the spec's order, over all its searches and settings."""
    sweep, trials = snapshot.sweep, defaultdict(list)
    settings = sweep.settings or [sweep.setting]
    for trial in (*snapshot.trials, *(t for t in snapshot.replaced if t.setting in settings)):
        trials[trial.contestant].append(trial)
    return {name: _compute(trials[name]) for name in sweep.contestants}


def _compute(trials: list[Trial]) -> Compute:
    counted = [trial for trial in trials if not trial.replaced]
    return Compute(
        trials=len(trials),
        total_seconds=seconds_of(trials),
        search_seconds=seconds_of(trial for trial in counted if trial.stage == "search"),
        confirm_seconds=seconds_of(trial for trial in counted if trial.stage == "confirm"),
        replaced_seconds=seconds_of(trial for trial in trials if trial.replaced),
        scoring_seconds=seconds_of(trials, SCORING_SECONDS),
        untimed=sum(trial.is_over and SECONDS not in trial.metrics for trial in trials),
    )


def seconds_of(trials: Iterable[Trial], metric: str = SECONDS) -> float:
    return math.fsum(trial.metrics.get(metric, 0) for trial in trials)


def hardware_of(trial: Trial) -> str:
    """The model of its GPU or else of its CPU; empty where the record doesn't name it."""
    kind, _, card = trial.environment.get("device", "").partition(" (")
    if kind == "cuda":
        return card.removesuffix(")") or trial.environment.get("gpu", "")
    return trial.environment.get("processor", "")


def charged(configs: Iterable[Candidate]) -> float:
    """To `search.training_time`. A failed trial that is tried again gives its time back."""
    return math.fsum(seconds_of(config.search) for config in configs)


def configs_to_come(training_time: float, ended: int, seconds: float) -> int:
    """How many more configs a search will probably end, after some have taken so many seconds."""
    left = max(0, training_time - seconds)
    return math.ceil(left * ended / seconds) if seconds else 1
