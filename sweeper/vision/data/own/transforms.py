"""A training Dataset's random transforms, which are drawn afresh for each epoch.

Workers can't read the user's files, so each pipeline is taken apart. What its first, fixed steps
give is cached, and workers run the rest on that. While the Dataset is read, a pipeline without the
random steps stands in for it, and gives the images that are scored.
"""

import io
import pickle
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import cloudpickle
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from sweeper.runtime import cache
from sweeper.vision.data.lazy import LazyImages
from sweeper.vision.data.own.inspection import held_by

Step = Callable[[Any], Any]
_EXAMPLES, _DRAWS = 8, 6
_FORMS: dict[type, Step] = {
    Image.Image: Image.fromarray,
    Tensor: torch.from_numpy,
    np.ndarray: np.asarray,
}
"""How each kind of image is made again from an array."""


@dataclass(frozen=True)
class _Pipeline:
    cached: list[Step]
    drawn: list[Step]
    steady: list[Step]
    """`drawn`, without its random steps."""


class Redrawing:
    """Finds the pipelines that end a Dataset's items, by watching some being read."""

    def __init__(self, dataset: Any, image_at: Callable[[int], Any], rows: Iterable[int]) -> None:
        self._pipelines: dict[int, _Pipeline] = {}
        self._latest: tuple[list[Step], Any, Any] | None = None
        self._kept: list[tuple[int, Step, list[Step]]] = []
        self._writer: cache.Writer | None = None
        # Code that can't bear being watched is read as it is, and refused then if it is random.
        with suppress(Exception):
            for transform, examples in _last_transforms(dataset, image_at, rows):
                if pipeline := _taken_apart(transform, examples):
                    cloudpickle.dumps(pipeline.drawn)
                    self._pipelines[id(transform)] = pipeline

    def __bool__(self) -> bool:
        return bool(self._pipelines)

    @contextmanager
    def steadied(self, datasets: Iterable[Any]) -> Iterator[None]:
        """In every split that has them, as those of a `random_split` do."""
        stand_ins = {key: _StandIn(each, self) for key, each in self._pipelines.items()}
        with _replacing(datasets, lambda transform: stand_ins.get(id(transform), transform)):
            yield

    def note(self, drawn: list[Step], given: Any, result: Any) -> None:
        self._latest = drawn, given, result

    def keep(self, item_at: Callable[[int], tuple[Any, Any]], row: int) -> tuple[Any, Any]:
        """Reads the next item, and caches what its image was made from."""
        self._latest = None
        image, label = item_at(row)
        untransformed: tuple[list[Step], Any, Any] = [], image, image
        drawn, given, result = self._latest or untransformed
        if not _are_same(result, image):
            raise ValueError("it changes some images after their random transforms")
        if isinstance(given, Image.Image) and given.mode in ("P", "PA", "CMYK", "YCbCr", "HSV"):
            given = given.convert("RGBA" if given.has_transparency_data else "RGB")
        self._writer, content = self._writer or cache.Writer(), io.BytesIO()
        np.save(content, np.asarray(given), allow_pickle=False)
        form = next(form for kind, form in _FORMS.items() if isinstance(given, kind))
        self._kept.append((self._writer.size, form, drawn))
        self._writer.write(content.getbuffer())
        return image, label

    def finish(self, convert: Step, shape: torch.Size) -> LazyImages:
        """Images that differ at each reading. `convert` brings one to the shape of the rest."""
        assert self._writer
        starts, forms, steps = zip(*self._kept, strict=True)
        spans = torch.tensor([*starts, self._writer.size]).unfold(0, 2, 1).clone()
        make = partial(_drawn, self._writer.finish(), forms, steps, convert)
        return LazyImages(make, (torch.arange(len(starts)), spans), shape)


def _drawn(
    file: cache.CachedFile,
    forms: Sequence[Step],
    steps: Sequence[list[Step]],
    convert: Step,
    rows: Tensor,
    spans: Tensor,
) -> Tensor:
    images = []
    for row, (start, end) in zip(rows.tolist(), spans.tolist(), strict=True):
        given = forms[row](np.load(io.BytesIO(file.content[start:end]), allow_pickle=False))
        images.append(convert(_through(steps[row], given)))
    return torch.cat(images)


@dataclass
class _StandIn:
    pipeline: _Pipeline
    owner: Redrawing

    def __post_init__(self) -> None:
        self.steps = [*self.pipeline.cached, *self.pipeline.steady]  # where `held_by` finds them

    def __call__(self, image: Any) -> Any:
        given = _through(self.pipeline.cached, image)
        result = _through(self.pipeline.steady, _copy(given))
        self.owner.note(self.pipeline.drawn, given, result)
        return result


@contextmanager
def _replacing(datasets: Iterable[Any], change: Callable[[Any], Any]) -> Iterator[None]:
    """Each function that the Datasets, and those that they wrap, have as an attribute."""
    holders = {id(each): each for one in datasets for each in held_by(one) if not callable(each)}
    with ExitStack() as stack:
        for attributes in (getattr(holder, "__dict__", {}) for holder in holders.values()):
            functions = {k: v for k, v in attributes.items() if callable(v)}
            stack.callback(attributes.update, functions)
            attributes.update({name: change(each) for name, each in functions.items()})
        yield


def _last_transforms(
    dataset: Any, image_at: Callable[[int], Any], rows: Iterable[int]
) -> list[tuple[Any, list[Any]]]:
    """Each function that turned one image into an item's, with examples of what it was given."""
    calls: list[tuple[Any, Any, Any]] = []

    def watched(transform: Any, *arguments: Any, **keywords: Any) -> Any:
        given = _copy(arguments[0]) if len(arguments) == 1 and not keywords else None
        calls.append((transform, given, transform(*arguments, **keywords)))
        return calls[-1][2]

    found: dict[int, tuple[Any, list[Any]]] = {}
    with _replacing([dataset], lambda transform: partial(watched, transform)):
        for row in rows:
            calls.clear()
            image = image_at(row)
            for transform, given, result in reversed(calls):
                if given is not None and _is_image(result) and _are_same(result, image):
                    examples = found.setdefault(id(transform), (transform, []))[1]
                    examples += [given] * (len(examples) < _EXAMPLES)
                    break
    return list(found.values())


def _taken_apart(transform: Any, images: list[Any]) -> _Pipeline | None:
    """None unless it has random steps, which draw from the global generators and can be left out
    without changing the kind of image."""
    steps, steady, cut, least = list(_steps_of(transform)), [], 0, np.inf
    is_random = False
    for number, step in enumerate(steps):
        # The last form before any random step, unless an earlier one has fewer bytes to a pixel.
        if not is_random and _is_image(images[0]) and np.asarray(images[0]).itemsize <= least:
            cut, least = number, np.asarray(images[0]).itemsize
        state = _random_state()
        results = [step(_copy(image)) for image in images]
        pairs, draws = list(zip(images, results, strict=True)), _random_state() != state
        varies = any(not _are_same(step(_copy(a)), b) for a, b in pairs for _ in range(_DRAWS))
        # A rare change may not have been seen. One that is always the same is no draw at all.
        if varies or (draws and all(_are_same(a, b) for a, b in pairs)):
            if not draws or any(_kind(a) != _kind(b) for a, b in pairs):
                return None
            is_random, step = True, _in_place_of(step, pairs)
            results = [step(image) for image in images]
        steady.append(step)
        images = results
    return _Pipeline(steps[:cut], steps[cut:], steady[cut:]) if is_random else None


def _steps_of(transform: Any) -> Iterator[Step]:
    if type(transform).__name__ == "Compose" or type(transform) is torch.nn.Sequential:
        for step in getattr(transform, "transforms", transform):
            yield from _steps_of(step)
    else:
        yield transform


def _in_place_of(step: Step, pairs: list[tuple[Any, Any]]) -> Step:
    """A random crop becomes a central one, and any other random step is left out."""
    planes = {_plane(result) for _, result in pairs}
    if len(planes) > 1 or all(_plane(image) in planes for image, _ in pairs):
        return _copy
    return partial(_central_crop, planes.pop(), type(step).__name__ != "RandomCrop")


def _central_crop(plane: tuple[int, ...], resizes: bool, image: Any) -> Any:
    from torchvision.transforms.v2 import functional  # slow to import

    if resizes:
        scale = max(wanted / length for wanted, length in zip(plane, _plane(image), strict=True))
        covering = np.maximum(plane, [int(scale * length) for length in _plane(image)])
        image = functional.resize(image, covering.tolist())
    return functional.center_crop(image, list(plane))


def _through(steps: Iterable[Step], image: Any) -> Any:
    return reduce(lambda result, step: step(result), steps, image)


def _is_image(value: Any) -> bool:
    return isinstance(value, tuple(_FORMS))


def _copy(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.clone()
    return value.copy() if _is_image(value) else value


def _are_same(one: Any, other: Any) -> bool:
    return one is other or np.array_equal(np.asarray(one), np.asarray(other))


def _plane(image: Any) -> tuple[int, ...]:
    return image.size[::-1] if isinstance(image, Image.Image) else tuple(image.shape[-2:])


def _kind(image: Any) -> object:
    """What a step must keep, if it is to be left out. An array's sides can't be told apart."""
    if isinstance(image, Image.Image):
        return image.mode
    return image.dtype, image.shape[:-2] if isinstance(image, Tensor) else image.shape


def _random_state() -> bytes:
    return pickle.dumps((torch.get_rng_state().numpy(), np.random.get_state(), random.getstate()))
