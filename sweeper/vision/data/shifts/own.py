"""The user's own shifts: images from their files or Datasets, or a function of the clean set."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from sweeper.errors import InputError
from sweeper.spec.options import OpenOptions, complaint
from sweeper.spec.seeds import derive_seed
from sweeper.user_code import Keywords, describe_error, import_reference, is_well_formed
from sweeper.user_code.isolation import forked_generators, kept_apart
from sweeper.vision.data.downloads import reading
from sweeper.vision.data.own.classes import check_numbers
from sweeper.vision.data.own.contents import UNSPLIT, PathAsTyped, unequal_objects
from sweeper.vision.data.own.datasets import open_datasets
from sweeper.vision.data.own.source import OwnFiles, as_objects, read_contents
from sweeper.vision.data.shifts.shift import Scene, ScoredSet, Shift
from sweeper.vision.data.sources.source import Source
from sweeper.vision.suite import Entry
from sweeper.vision.task import GROUP


class OwnShift(Shift, OwnFiles):
    """Scored as the files hold them, in the middle of the canvas.

    `path` has the test images. `size` is by default that of the user's own training set.
    """

    val_path: PathAsTyped | None = None
    """Validation images, without which a search can't aim at this set."""

    @model_validator(mode="before")
    @classmethod
    def _datasets_may_bring_validation(cls, given: Any) -> Any:
        # A stored sweep has `val_path` written out, so reading it imports nothing.
        is_code = isinstance(given, Mapping) and is_well_formed(given.get("path"))
        if is_code and "val_path" not in given:
            keywords = {key: value for key, value in given.items() if key not in cls.model_fields}
            if "val" in open_datasets(given["path"], keywords, given["path"]):
                return {**given, "val_path": given["path"]}
        return given

    def splits(self) -> tuple[str, ...]:
        return ("val", "test") if self.val_path else ("test",)

    def local_paths(self, train: Source) -> list[Path]:
        paths = (self.path, self.val_path)
        return [each for path in paths for each in self.paths_at(path, train.columns())]

    def build(self, scene: Scene) -> ScoredSet:
        path = self.val_path if scene.split == "val" and self.val_path else self.path
        options = self.model_copy(update={"size": self.size or scene.train.resized_to()})
        read = partial(
            read_contents, keywords=self.keywords, split=scene.split, like=scene.train.columns()
        )
        contents = read(path, options)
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
            channels, splits = scene.pool.images.shape[1], scene.copies.splits
            names, numbers = scene.class_names, splits.class_numbers
            objects = as_objects(labelled, names, numbers, scene.canvas, channels, splits.tag_names)
            scene.copies.check_groups(scene.split, self.name, labelled.tags.get(GROUP, []))
            if self.name not in scene.copies.unchecked:
                check_numbers(labelled.numbering, objects, splits.train, names)
        if options.size not in (None, scene.copies.side):
            options = options.model_copy(update={"size": scene.copies.side})
            as_trained = read(path, options).scored(scene.split)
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


class Unseen(Shift):
    """The domain that `data.hold_out` names. It has no validation images, so no search sees it."""

    def splits(self) -> tuple[str, ...]:
        return ("test",)

    def build(self, scene: Scene) -> ScoredSet:
        objects = scene.copies.splits.unseen
        assert objects
        objects = scene.copies.without("test", self.name, objects, objects.images).sample(scene.cap)
        return ScoredSet.of(objects, scene.placed(objects))


_BATCH = 128
"""The function always gets the same batches, whatever the model has room for."""
_FAR_TOO_BRIGHT = 32
_TRACES = 3


class OwnFunction(Shift, OpenOptions):
    """`set` is `package.module:Name`, and the other keys are its keywords."""

    name: str = Field(
        default_factory=lambda given: given["set"].rpartition(":")[2].strip("_"),
        validate_default=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _keywords_in_their_types(cls, entry: Entry) -> Entry:
        try:
            function = import_reference(entry["set"])
        except InputError as error:
            raise complaint("set", str(error)) from error
        if isinstance(function, type) or not callable(function):
            raise complaint("set", f"{entry['set']} should be a function of a batch of images.")
        keywords = {key: value for key, value in entry.items() if key not in cls.model_fields}
        try:
            return {**entry, **Keywords(function, positional=1).check(keywords)}
        except InputError as error:
            raise complaint(*str(error).split(": ", 1)) from None

    def build(self, scene: Scene) -> ScoredSet:
        """The first batch is tried at once, so that a fault shows before anything is trained."""
        clean, rows = scene.clean, slice(0, _BATCH)
        scored = _RewrittenSet(
            **vars(clean), function=self.set, options=self.keywords, split=scene.split
        )
        shifted = scored.cut(rows)
        if not torch.equal(shifted, scored.cut(rows)):
            raise InputError(
                f"{self.set} gave different images when it was called twice, so trials would not "
                "be comparable. Draw random numbers from the global generators of torch, numpy or "
                "random, which Sweeper seeds."
            )
        # Stored fingerprints hold these two figures. `shift_traces` is what notices every edit.
        traces = (shifted.double().std(), (shifted - clean.cut(rows)).double().abs().mean())
        return replace(scored, digest=" ".join(f"{trace:.3g}" for trace in traces))


@dataclass(frozen=True, kw_only=True)
class _RewrittenSet(ScoredSet):
    function: str
    options: dict[str, Any]
    split: str

    def cut(self, rows: slice) -> Tensor:
        start, stop, _ = rows.indices(len(self))
        first = start - start % _BATCH
        images = torch.cat([self._batch(at) for at in range(first, stop, _BATCH)])
        return images[start - first : stop - first].to(self.images.device)

    def _batch(self, start: int) -> Tensor:
        # On the CPU, since a GPU draws other random numbers from the same seed.
        images = super().cut(slice(start, start + _BATCH)).cpu()
        function, shape = import_reference(self.function), images.shape
        keywords = Keywords(function, positional=1).arguments(self.options)
        try:
            seed = derive_seed("shift", self.split, start)
            with kept_apart(), torch.no_grad(), forked_generators(seed):
                shifted = function(images, **keywords)
        except Exception as error:
            raise InputError(f"{self.function} raised {describe_error(error)}") from error
        if isinstance(shifted, np.ndarray):
            shifted = torch.from_numpy(shifted.copy())
        if fault := _fault(shifted, shape):
            raise InputError(
                f"{self.function} returned {fault}. It should return float images from 0 to 1, "
                f"of the shape that it was given, {list(shape)}."
            )
        return shifted.float().clamp(0, 1)


def shift_traces(sets: Mapping[str, ScoredSet]) -> dict[str, str]:
    """For each set that a function makes, figures that depend on every pixel and on its place.

    They are rounded, since a hash would tell two machines' arithmetic apart.
    """
    traces = {}
    for metric, scored in sets.items():
        if isinstance(scored, _RewrittenSet):
            # NumPy promises that this generator's stream never changes.
            draws, total = np.random.RandomState(0), np.zeros(_TRACES)
            pixels = draws.standard_normal((scored.images[0].numel(), _TRACES))
            for images in scored.batches(_BATCH):
                weights = draws.standard_normal((len(images), _TRACES))
                total += (images.flatten(1).numpy(force=True) @ pixels * weights).sum(0)
            traces[metric] = f"{scored.function}=" + " ".join(
                f"{each:.4f}" for each in total / scored.images.numel() ** 0.5
            )
    return traces


def _fault(shifted: Any, shape: torch.Size) -> str | None:
    if not isinstance(shifted, Tensor):
        return f"{shifted!r:.40}"
    if shifted.shape != shape or not shifted.is_floating_point():
        return f"{shifted.dtype} of shape {list(shifted.shape)}"
    if not shifted.isfinite().all():
        return "pixels that are not finite"
    return f"pixels up to {shifted.max():.0f}" if shifted.max() > _FAR_TOO_BRIGHT else None
