"""The clean set as a function of the user's changes it, a batch at a time."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from sweeper.errors import InputError
from sweeper.spec.seeds import derive_seed
from sweeper.user_code import Keywords, describe_error, import_reference
from sweeper.vision.data.scored_set import ScoredSet
from sweeper.vision.data.shifts.clean import clean_set
from sweeper.vision.data.shifts.shift import OpenShift, Scene, complaint
from sweeper.vision.generators import forked_generators
from sweeper.vision.suite import Entry
from sweeper.vision.switches import kept_apart

_BATCH = 128
"""The function always gets the same batches, whatever the model has room for."""
_FAR_TOO_BRIGHT = 32
_TRACES = 3


class OwnFunction(OpenShift):
    """`set` is `package.module:Name`, and the other keys are its keywords."""

    @classmethod
    def read(cls, entry: Entry) -> Self:
        options = dict(entry)
        reference = options.pop("set")
        name = options.pop("name", reference.rpartition(":")[2].strip("_"))
        try:
            function = import_reference(reference)
        except InputError as error:
            raise complaint("set", str(error)) from error
        if isinstance(function, type) or not callable(function):
            raise complaint("set", f"{reference} should be a function of a batch of images.")
        try:
            options = Keywords(function, positional=1).check(options)
        except InputError as error:
            raise complaint(*str(error).split(": ", 1)) from None
        return cls(set=reference, name=name, options=options)

    def build(self, scene: Scene) -> ScoredSet:
        """The first batch is tried at once, so that a fault shows before anything is trained."""
        clean, rows = clean_set(scene), slice(0, _BATCH)
        scored = _RewrittenSet(
            **vars(clean), function=self.set, options=self.options, split=scene.split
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
            traces[metric] = " ".join(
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
