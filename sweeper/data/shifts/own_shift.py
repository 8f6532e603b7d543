"""The user's own shifted images, as a scored set."""

from pathlib import Path

from sweeper.data.downloads import reading
from sweeper.data.scored_set import ScoredSet
from sweeper.data.shifts.shift import Scene, Shift
from sweeper.data.sources.custom.own_images import (
    OwnImages,
    PathAsTyped,
    Size,
    as_objects,
    read_contents,
)
from sweeper.data.sources.custom.pixels import UNSPLIT


class OwnShift(Shift):
    """Scored as the files hold them, in the middle of the canvas."""

    path: PathAsTyped
    """The test images."""
    val_path: PathAsTyped | None = None
    """Validation images, without which a search can't aim at this set."""
    size: Size | None = None
    """By default, that of the user's own training set."""

    def splits(self) -> tuple[str, ...]:
        return ("val", "test") if self.val_path else ("test",)

    def local_paths(self) -> list[Path]:
        return [Path(path).expanduser() for path in (self.path, self.val_path) if path]

    def build(self, scene: Scene) -> ScoredSet:
        paths = self.local_paths()
        path = paths[0] if scene.split == "test" else paths[1]
        size = self.size or (scene.train.size if isinstance(scene.train, OwnImages) else None)
        contents = read_contents(path, size)
        with reading(path, way_out=""):
            labelled = contents.splits.get(scene.split) or contents.splits.get(UNSPLIT)
            if labelled is None:
                raise ValueError(
                    f"it has no {scene.split} images, only {', '.join(contents.splits)}"
                )
            if UNSPLIT in contents.splits and len(paths) > len({p.resolve() for p in paths}):
                raise ValueError("it is given as both path and val_path, but is not split in two")
            side = max(labelled.images.shape[2:])
            if side > scene.canvas:
                raise ValueError(
                    f"its images are {side} pixels and the canvas is {scene.canvas}; "
                    "raise data.canvas, or give the set a `size`"
                )
            channels = scene.pool.images.shape[1]
            objects = as_objects(labelled, scene.class_names, scene.canvas, channels)
        objects = objects.sample(scene.cap)
        return ScoredSet.of(objects, objects.images, contents.digest)
