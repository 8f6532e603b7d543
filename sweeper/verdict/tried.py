"""The configs that a search tried, and how each fared."""

import math
from typing import NamedTuple

from sweeper.record.selection import Candidate
from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import State
from sweeper.spec.space import Point


class Tried(NamedTuple):
    contestant: str
    config_id: str
    point: Point
    state: State
    score: float
    """The objective, over the search's seeds. A pruned config has its last; a lost one has NaN."""
    is_winner: bool


def configs_tried(snapshot: Snapshot) -> list[Tried]:
    """In the order in which they began."""
    sweep, tried = snapshot.sweep, []
    winners = {
        each.first.key for contestant in sweep.contestants for each in snapshot.winners(contestant)
    }
    for config in snapshot.candidates:
        first, state = config.first, state_of(config, sweep.search.repeats)
        is_scored = state in ("complete", "pruned") and config.has(sweep.objective)
        score = config.mean(sweep.objective) if is_scored else math.nan
        is_winner = first.key in winners
        tried.append(Tried(first.contestant, first.config_id, first.point, state, score, is_winner))
    return tried


def state_of(config: Candidate, repeats: int) -> State:
    """That of its worst seed."""
    if config.is_complete(repeats):
        return "complete"
    states = {trial.state for trial in config.search}
    worst_first: tuple[State, ...] = ("diverged", "pruned", "failed", "interrupted")
    return next((state for state in worst_first if state in states), "running")
