"""smallNORB's toys from the viewpoints that training left out."""

from sweeper.vision.data.scored_set import ScoredSet
from sweeper.vision.data.shifts.shift import Scene, Shift
from sweeper.vision.data.sources.smallnorb import SmallNorb, at_least_one, is_familiar
from sweeper.vision.data.sources.source import Source, Traits


class NovelViewpoints(Shift):
    """`novel-azimuths` or `novel-elevations`: the views that training left out."""

    @property
    def _viewpoints(self) -> str:
        return self.set.removeprefix("novel-")

    def objection(self, train: Source, traits: Traits | None) -> str | None:
        if isinstance(train, SmallNorb) and train.viewpoints == self._viewpoints:
            return None
        return f"{self.set} needs `train: {{set: smallnorb, viewpoints: {self._viewpoints}}}`."

    def build(self, scene: Scene) -> ScoredSet:
        novel = scene.pool.where(~is_familiar(scene.pool, self._viewpoints))
        objects = at_least_one(novel).sample(scene.cap)
        return ScoredSet.of(objects, scene.placed(objects))
