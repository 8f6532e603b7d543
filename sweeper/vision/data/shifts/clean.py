"""The set that is always scored, with no shift beyond training's own."""

from weakref import WeakKeyDictionary

from sweeper.vision.data.scored_set import ScoredSet
from sweeper.vision.data.shifts.overlap import overlapping_pairs
from sweeper.vision.data.shifts.shift import Scene

_MADE: WeakKeyDictionary[Scene, ScoredSet] = WeakKeyDictionary()


def clean_set(scene: Scene) -> ScoredSet:
    """Held-out objects, made into images just as the training objects are.

    It is made once for a scene, so that all the sets that start from it share its memory.
    """
    if scene not in _MADE:
        if scene.train.labels_per_image == 2:
            _MADE[scene] = overlapping_pairs(scene)
        else:
            _MADE[scene] = ScoredSet.of(scene.objects, scene.placed(scene.objects))
    return _MADE[scene]
