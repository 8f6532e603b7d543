"""What a search's best score would have been with a smaller budget."""

import math
from statistics import fmean

import numpy as np

from sweeper.record.selection import Candidate, ranked
from sweeper.record.snapshot import Snapshot
from sweeper.vision.metrics import is_minimised

_MOSTLY_KNOWN = 0.95


def expected_best(snapshot: Snapshot, arm: str) -> list[float]:
    """For a sampler that doesn't learn: the mean best objective over all sets of 1, 2, ... configs.

    The final score of a pruned or lost config is unknown. So a count is NaN while over one in
    twenty of its sets holds no other, and such a set is left out of the mean.
    """
    sweep, searches = snapshot.sweep, _ended(snapshot, arm)
    configs = [config for search in searches for config in search]
    best_first = ranked(configs, sweep.objective, sweep.search.repeats)
    scores = np.array([config.mean(sweep.objective) for config in best_first])
    behind = len(configs) - np.arange(len(scores) + 1)
    none_better, curve = np.ones(len(behind)), []
    for drawn in range(max(map(len, searches), default=0)):
        none_better *= np.maximum(0, behind - drawn) / (len(configs) - drawn)
        wins = -np.diff(none_better)
        curve.append(float(wins @ scores / wins.sum()) if wins.sum() >= _MOSTLY_KNOWN else math.nan)
    return curve


def best_so_far(snapshot: Snapshot, arm: str) -> list[float]:
    """After each config in turn, on average over the searches; NaN until each has a score."""
    objective, repeats = snapshot.sweep.objective, snapshot.sweep.search.repeats
    better = np.fmin if is_minimised(objective) else np.fmax
    histories = [
        better.accumulate([c.mean(objective) if c.is_complete(repeats) else math.nan for c in each])
        for each in _ended(snapshot, arm)
    ]
    return [fmean(bests) for bests in zip(*histories, strict=False)]


def _ended(snapshot: Snapshot, contestant: str) -> list[list[Candidate]]:
    searches: dict[int, list[Candidate]] = {}
    for config in snapshot.candidates:
        if config.first.contestant == contestant and all(trial.is_over for trial in config.search):
            searches.setdefault(config.first.search, []).append(config)
    return list(searches.values())
