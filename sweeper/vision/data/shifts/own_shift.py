"""The user's own shifted images, as a scored set."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import model_validator

from sweeper.user_code import is_well_formed
from sweeper.vision.data.downloads import reading
from sweeper.vision.data.scored_set import ScoredSet
from sweeper.vision.data.shifts.shift import Scene, Shift
from sweeper.vision.data.sources.custom.contents import UNSPLIT, PathAsTyped, Reading
from sweeper.vision.data.sources.custom.misnumbered import check_numbers
from sweeper.vision.data.sources.custom.opening import open_datasets
from sweeper.vision.data.sources.custom.own_images import as_objects, local_paths, read_contents
from sweeper.vision.data.sources.custom.sanity_checks import unequal_objects


class OwnShift(Shift, Reading):
    """Scored as the files hold them, in the middle of the canvas.

    `size` is by default that of the user's own training set.
    """

    path: PathAsTyped
    """The test images."""
    val_path: PathAsTyped | None = None
    """Validation images, without which a search can't aim at this set."""

    @model_validator(mode="before")
    @classmethod
    def _datasets_may_bring_validation(cls, given: Any) -> Any:
        # A stored sweep has `val_path` written out, so reading it imports nothing.
        is_code = isinstance(given, Mapping) and is_well_formed(given.get("path"))
        if is_code and "val_path" not in given and "val" in open_datasets(given["path"], {}):
            return {**given, "val_path": given["path"]}
        return given

    def splits(self) -> tuple[str, ...]:
        return ("val", "test") if self.val_path else ("test",)

    def local_paths(self) -> list[Path]:
        return local_paths(self.path, self.val_path)

    def build(self, scene: Scene) -> ScoredSet:
        path = self.val_path if scene.split == "val" and self.val_path else self.path
        options = self.model_copy(update={"size": self.size or scene.train.resized_to()})
        contents = read_contents(path, options, split=scene.split)
        with reading(path, way_out=""):
            labelled = as_trained = contents.scored(scene.split)
            if UNSPLIT in contents.splits and self._has_one_path():
                raise ValueError("it is given as both path and val_path, but is not split in two")
            side = max(labelled.images.shape[2:])
            if side > scene.canvas:
                raise ValueError(
                    f"its images are {side} pixels and the canvas is {scene.canvas}; "
                    "raise data.canvas, or give the set a `size`"
                )
            channels, numbers = scene.pool.images.shape[1], scene.copies.splits.class_numbers
            objects = as_objects(labelled, scene.class_names, numbers, scene.canvas, channels)
            if self.name not in scene.copies.unchecked:
                train = scene.copies.splits.train
                check_numbers(labelled.numbering, objects, train, scene.class_names)
        if options.size not in (None, scene.copies.side):
            options = options.model_copy(update={"size": scene.copies.side})
            as_trained = read_contents(path, options, split=scene.split).scored(scene.split)
        objects = scene.copies.without(scene.split, self.name, objects, as_trained.images)
        objects = objects.sample(scene.cap)
        warnings = [*contents.warnings]
        if scene.split == "test":
            warnings += unequal_objects(self.name, labelled.images, scene.objects.images)
        scored = ScoredSet.of(objects, objects.images, contents.digest)
        return replace(scored, saved_as=str(labelled.seen), warnings=tuple(warnings))

    def _has_one_path(self) -> bool:
        paths = [Path(path).expanduser().resolve() for path in (self.path, self.val_path) if path]
        return len(set(paths)) < len(paths)
