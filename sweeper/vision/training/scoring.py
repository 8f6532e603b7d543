"""A model's accuracy, calibration and per-image predictions on scored sets."""

import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from sweeper.errors import Diverged
from sweeper.runtime import heartbeat
from sweeper.vision.data import ScoredSet
from sweeper.vision.models.model import Model
from sweeper.vision.suite import Suite
from sweeper.vision.training.calibration import Calibration, measure

CLEAN = "val/clean"
_BATCH = {"cpu": 128, "cuda": 256}
_T = TypeVar("_T")


@dataclass(frozen=True)
class Scored:
    scored_set: ScoredSet
    predicted: Tensor
    """[N, K]: the top classes, best first."""
    calibration: Calibration | None
    """As fitted on `val/clean`, if that was scored."""
    confidence: Tensor | None
    """[N]: the calibrated probability of the top class."""
    figures: dict[str, float]
    """Of calibration, by the last word of their names."""

    @property
    def accuracy(self) -> float:
        right = is_right(self.predicted, self.scored_set.labels)
        return int(right.sum()) / len(right)


def top_classes(scores: Tensor, labels: Tensor) -> Tensor:
    """As many for each image as it has labels."""
    order = scores.argsort(dim=1, descending=True, stable=True)
    return order[:, : labels.shape[1]].to(torch.int32)


def is_right(predicted: Tensor, labels: Tensor) -> Tensor:
    return (predicted.sort().values == labels.sort().values).all(dim=1)


@torch.no_grad()
def score(
    model: Model,
    sets: Mapping[str, ScoredSet],
    split: str,
    earlier: Mapping[str, Scored] | None = None,
    forward_pass: Callable[[], Callable[[Tensor], Tensor]] | None = None,
) -> dict[str, Scored]:
    """Score the sets of one split, in float32, and add them to these weights' `earlier` results.

    `forward_pass` gives a faster way to call the model on a set. Leaves the model in eval mode.
    """
    model.eval()
    results = dict(earlier or {})
    for name in sorted(sets, key=lambda name: name != CLEAN):
        if not name.startswith(f"{split}/") or name in results:
            continue
        heartbeat.beat(f"scoring {name}")
        scored_set, labels = sets[name], sets[name].labels
        # An attack runs the model itself between batches, and takes nearly all the time.
        forward = forward_pass() if forward_pass and scored_set.attack is None else model
        scores = in_batches_that_fit(partial(_scores, model, forward, scored_set), labels.device)
        # Minus infinity is a fair log-probability; the others can't be ranked.
        if (scores.isnan() | scores.isposinf()).any():
            raise Diverged(f"the model's scores on {name} are not finite")
        calibration = results[CLEAN].calibration if CLEAN in results else None
        if name == CLEAN:
            calibration = Calibration.fitted(scores, labels)
        predicted, confidence, figures = top_classes(scores, labels), None, {}
        if calibration:
            probabilities = calibration.probabilities(scores)
            confidence = probabilities.amax(1).half()
            # An attack stops at the first mistake, so its confidence says nothing of the model.
            if labels.shape[1] == 1 and scored_set.attack is None:
                figures = measure(probabilities, predicted, labels)
        results[name] = Scored(scored_set, predicted, calibration, confidence, figures)
    return results


def _scores(
    model: Model, forward: Callable[[Tensor], Tensor], scored_set: ScoredSet, batch_size: int
) -> Tensor:
    scores = []
    for images in scored_set.batches(batch_size, model):
        heartbeat.beat()
        scores.append(forward(images))
    return torch.cat(scores)


def in_batches_that_fit(work: Callable[[int], _T], device: torch.device) -> _T:
    """Calls `work` with the largest batch size that the device has room for."""
    size = _BATCH[device.type]
    while True:
        try:
            return work(size)
        except torch.OutOfMemoryError:
            if (size := size // 2) == 0:
                raise


def figures(
    results: Mapping[str, Scored], suite: Suite, known: Mapping[str, float] | None = None
) -> dict[str, float]:
    """The metrics of these results, and of the groups that they and the `known` ones complete."""
    found = {name: scored.accuracy for name, scored in results.items()}
    for name, scored in results.items():
        found |= {f"{name}/{figure}": value for figure, value in scored.figures.items()}
    found |= suite.summaries({**(known or {}), **found})
    # A level's calibration counts only towards its set's.
    return {name: value for name, value in found.items() if name.count("/") < 3}


def pack_predictions(results: Mapping[str, Scored]) -> bytes:
    """A level with the objects of an earlier set names that set, as `like`, and repeats nothing."""
    arrays: dict[str, np.ndarray] = {}
    first_of: dict[tuple[bytes, ...], str] = {}
    for name, scored in results.items():
        scored_set = scored.scored_set
        tensors = {"labels": scored_set.labels.int(), "source": scored_set.source.int()}
        tensors |= {f"group/{key}": values for key, values in scored_set.groups.items()}
        own = {key: tensor.cpu().numpy() for key, tensor in tensors.items()}
        first = first_of.setdefault(tuple(array.tobytes() for array in own.values()), name)
        if first != name and name.count("/") > 1:
            own = {"like": np.array(first)}
        own["predicted"] = scored.predicted.cpu().numpy()
        if scored.confidence is not None:
            own["confidence"] = scored.confidence.cpu().numpy()
        arrays |= {f"{name}/{key}": array for key, array in own.items()}
    return pack_arrays(arrays)


def pack_arrays(arrays: Mapping[str, np.ndarray]) -> bytes:
    file = io.BytesIO()
    np.savez_compressed(file, allow_pickle=False, **arrays)
    return file.getvalue()
