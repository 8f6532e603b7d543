"""What a Dataset says about itself: its classes, and how it normalises."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Dataset, Subset

_DEPTH = 8
_LONGEST_PIPELINE = 50


@dataclass(frozen=True)
class Normalising:
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def undone(self, pixels: np.ndarray) -> np.ndarray:
        """Of [N, C, H, W]."""
        mean, std = np.array([self.mean, self.std], np.float32)[..., None, None]
        return pixels * std + mean


def declared_classes(dataset: Any) -> tuple[str, ...]:
    """The names that its labels are positions in; none where that isn't certain."""
    if isinstance(dataset, Subset):
        return declared_classes(dataset.dataset)
    if isinstance(dataset, ConcatDataset):
        lists = {declared_classes(each) for each in dataset.datasets}
        if len(lists - {()}) > 1:
            raise ValueError(
                "it joins Datasets whose `classes` differ, so a label would have two meanings"
            )
        return max(lists)
    classes = getattr(dataset, "classes", None)
    if getattr(dataset, "target_transform", None) or not isinstance(classes, list | tuple):
        return ()
    are_names = all(isinstance(name, str) for name in classes)
    return tuple(classes) if are_names and len(set(classes)) == len(classes) else ()


def normalising(dataset: Any) -> Normalising | None:
    """That of the one Normalize among its transforms, whichever library's that is."""
    found = set()
    for part in _parts(dataset, _DEPTH):
        if type(part).__name__ == "Normalize" and hasattr(part, "mean") and hasattr(part, "std"):
            mean, std = np.broadcast_arrays(*(np.ravel(each) for each in (part.mean, part.std)))
            found.add(Normalising(tuple(mean.tolist()), tuple(std.tolist())))
    return found.pop() if len(found) == 1 else None


def _parts(holder: Any, depth: int) -> Iterator[Any]:
    """The Datasets and transforms that it holds, under any name."""
    if isinstance(holder, list | tuple | Mapping):
        members = holder.values() if isinstance(holder, Mapping) else holder
        members = members if len(holder) <= _LONGEST_PIPELINE else ()
    elif depth == _DEPTH or isinstance(holder, Dataset) or callable(holder):
        yield holder
        members = getattr(holder, "__dict__", {}).values()
    else:
        return
    for member in members if depth else ():
        yield from _parts(member, depth - 1)
