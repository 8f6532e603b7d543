"""What each option of a grid is worth, on average over the grid's other options."""

from typing import Any, NamedTuple

from sweeper.record.snapshot import Snapshot
from sweeper.spec.contrasts import mean_difference
from sweeper.spec.space import Point
from sweeper.verdict.changes import across_searches, scores_of
from sweeper.verdict.intervals import Interval, intervals_together, over_seeds


class GridEffect(NamedTuple):
    option: str
    value: Any
    base: Any
    interval: Interval
    """Over seeds, and corrected for the number of effects in the arm."""
    differences: list[float]
    """For each pair of scored configs that differ in this option alone."""


def grid_effects(snapshot: Snapshot, contestant: str, metric: str) -> list[GridEffect]:
    """Each value against its option's first. Where a config is missing, its pair is left out."""
    sweep, axes = snapshot.sweep, snapshot.sweep.contestants[contestant].searched
    if sweep.search.sampler != "grid" or len(axes) < 2:
        return []

    def place(point: Point) -> str:
        return repr([point.get(key) for key in axes])

    configs = across_searches(snapshot, contestant)
    measured = over_seeds({place(c.first.point): scores_of(c, metric) for c in configs})
    points = [c.first.point for c in configs if place(c.first.point) in measured]
    asked = [
        (option, axis.at(position), axis.at(0))
        for option, axis in axes.items()
        for position in range(1, int(axis.count))
    ]
    matched = []
    for option, value, base in asked:
        pairs = [
            (changed, place(point))
            for point in points
            if repr(point.get(option)) == repr(base)
            and (changed := place(point | {option: value})) in measured
        ]
        if pairs:
            matched.append((option, value, base, pairs))
    weights = [mean_difference(pairs) for *_, pairs in matched]
    intervals = intervals_together(weights, measured, metric, len(asked))
    return [
        GridEffect(
            option, value, base, interval, [measured[a].mean - measured[b].mean for a, b in pairs]
        )
        for (option, value, base, pairs), interval in zip(matched, intervals, strict=True)
    ]
