"""The set that is always scored, with no shift beyond training's own."""

from sweeper.data.scored_set import ScoredSet
from sweeper.data.shifts.overlap import overlapping_pairs
from sweeper.data.shifts.shift import Scene


def clean_set(scene: Scene) -> ScoredSet:
    """Held-out objects, made into images just as the training objects are."""
    if scene.train.labels_per_image == 2:
        return overlapping_pairs(scene)
    return ScoredSet.of(scene.objects, scene.placed(scene.objects))
