"""The clean set under a corruption from the table of operations, made a batch at a time."""

from dataclasses import dataclass

from pydantic import Field
from torch import Tensor

from sweeper.vision.data.geometry import place, to_float
from sweeper.vision.data.operations import CORRUPTIONS
from sweeper.vision.data.scored_set import ScoredSet
from sweeper.vision.data.shifts.clean import clean_set
from sweeper.vision.data.shifts.shift import Scene, Shift

_FIRST_KEY = {"val": 0, "test": 2**32}


class Corrupted(Shift):
    """`set` names the corruption."""

    severity: int = Field(3, ge=1, le=5)

    def build(self, scene: Scene) -> ScoredSet:
        clean, is_pairs = clean_set(scene), scene.train.labels_per_image == 2
        return _CorruptedSet(
            clean.images if is_pairs else scene.objects.images,
            clean.labels,
            clean.source,
            clean.groups,
            offsets=None if is_pairs else scene.clean_offsets,
            corruption=self.set,
            severity=self.severity,
            split=scene.split,
            canvas=scene.canvas,
            reach=scene.shift,
        )


@dataclass(frozen=True, kw_only=True)
class _CorruptedSet(ScoredSet):
    offsets: Tensor | None
    """Where on the canvas `images` go, unless they are there already."""
    corruption: str
    severity: int
    split: str
    canvas: int
    reach: int

    def cut(self, rows: slice) -> Tensor:
        def placed(objects: Tensor) -> Tensor:
            if self.offsets is None:
                return objects
            return place(objects, self.canvas, self.offsets[rows], self.reach)

        keys = self.source[rows] + _FIRST_KEY[self.split]
        corruption = CORRUPTIONS[self.corruption]
        return to_float(corruption.at_severity(self.severity, self.images[rows], keys, placed))
