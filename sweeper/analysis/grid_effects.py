"""What each option of a grid is worth, on average over the grid's other options."""

from statistics import fmean
from typing import Any, NamedTuple

from sweeper.analysis.intervals import Interval, weighted_interval
from sweeper.record.snapshot import Snapshot
from sweeper.spec.space import Point


class GridEffect(NamedTuple):
    option: str
    value: Any
    base: Any
    interval: Interval
    """Over seeds, and corrected for the number of effects in the arm."""
    differences: list[float]
    """For each pair of complete configs that differ in this option alone."""


def grid_effects(snapshot: Snapshot, arm: str, metric: str) -> list[GridEffect]:
    """Each value against its option's first. Where a config is missing, its pair is left out."""
    sweep, axes = snapshot.sweep, snapshot.sweep.arms[arm].searched
    if sweep.search.sampler != "grid" or len(axes) < 2:
        return []

    def place(point: Point) -> str:
        return repr([point.get(key) for key in axes])

    complete = [config for config in snapshot.ranking(arm) if config.has(metric)]
    complete.sort(key=lambda config: config.first.number)
    scores = {place(c.first.point): [t.metrics[metric] for t in c.search] for c in complete}
    asked = [
        (option, axis.at(position), axis.at(0))
        for option, axis in axes.items()
        for position in range(1, int(axis.count))
    ]
    effects = []
    for option, value, base in asked:
        pairs = [
            (scores[changed], scores[place(point)])
            for point in (config.first.point for config in complete)
            if repr(point.get(option)) == repr(base)
            and (changed := place(point | {option: value})) in scores
        ]
        if pairs:
            share = 1 / len(pairs)
            terms = [term for a, b in pairs for term in ((share, a), (-share, b))]
            interval = weighted_interval(terms, len(asked)).clipped(metric, (1, -1))
            differences = [fmean(a) - fmean(b) for a, b in pairs]
            effects.append(GridEffect(option, value, base, interval, differences))
    return effects
