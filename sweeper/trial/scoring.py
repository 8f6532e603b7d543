"""A model's accuracy and per-image predictions on scored sets."""

import io
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sweeper.data import ScoredSet
from sweeper.models.model import Model

_BATCH = {"cpu": 128, "cuda": 256}


class Diverged(Exception):
    """The loss or the scores are no longer finite."""


@dataclass(frozen=True)
class Scored:
    scored_set: ScoredSet
    predicted: Tensor
    """[N, K]: the top classes, best first."""

    @property
    def accuracy(self) -> float:
        right = (self.predicted.sort().values == self.scored_set.labels.sort().values).all(dim=1)
        return int(right.sum()) / len(right)


def score(model: Model, sets: Mapping[str, ScoredSet], split: str) -> dict[str, Scored]:
    """Score the sets of one split, in float32. Leaves the model in eval mode."""
    model.eval()
    results = {}
    with torch.no_grad():
        for name, scored_set in sets.items():
            if name.startswith(f"{split}/"):
                scores = _scores(model, scored_set)
                # Minus infinity is a fair log-probability; the others can't be ranked.
                if (scores.isnan() | scores.isposinf()).any():
                    raise Diverged(f"the model's scores on {name} are not finite")
                order = scores.argsort(dim=1, descending=True, stable=True)
                results[name] = Scored(scored_set, order[:, : scored_set.labels.shape[1]])
    return results


def _scores(model: Model, scored_set: ScoredSet) -> Tensor:
    """In batches as large as the device has room for."""
    size = _BATCH[scored_set.images.device.type]
    while True:
        try:
            return torch.cat([model(images) for images in scored_set.batches(size, model)])
        except torch.OutOfMemoryError:
            if (size := size // 2) == 0:
                raise


def accuracies(results: Mapping[str, Scored]) -> dict[str, float]:
    return {name: scored.accuracy for name, scored in results.items()}


def pack_predictions(results: Mapping[str, Scored]) -> bytes:
    arrays = {}
    for name, scored in results.items():
        arrays[f"{name}/predicted"] = scored.predicted.int()
        arrays[f"{name}/labels"] = scored.scored_set.labels.int()
        arrays[f"{name}/source"] = scored.scored_set.source.int()
        arrays |= {f"{name}/group/{key}": t for key, t in scored.scored_set.groups.items()}
    return pack_arrays({name: tensor.cpu().numpy() for name, tensor in arrays.items()})


def pack_arrays(arrays: Mapping[str, np.ndarray]) -> bytes:
    file = io.BytesIO()
    np.savez_compressed(file, allow_pickle=False, **arrays)
    return file.getvalue()
