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


def listed_classes(dataset: Any) -> tuple[str, ...]:
    classes = getattr(dataset, "classes", None)
    if not isinstance(classes, list | tuple) or not all(isinstance(name, str) for name in classes):
        return ()
    return tuple(classes) if len(set(classes)) == len(classes) else ()


def names_in_fingerprint(dataset: Any) -> tuple[str, ...]:
    """Stored fingerprints hold these in place of the labels, so the rule can't change."""
    if isinstance(dataset, Subset):
        return names_in_fingerprint(dataset.dataset)
    if isinstance(dataset, ConcatDataset):
        return max(map(names_in_fingerprint, dataset.datasets))
    return () if getattr(dataset, "target_transform", None) else listed_classes(dataset)


def normalising(dataset: Any) -> Normalising | None:
    """That of the one Normalize among its transforms, whichever library's that is."""
    found = set()
    for part in parts_of(dataset):
        if type(part).__name__ == "Normalize" and hasattr(part, "mean") and hasattr(part, "std"):
            mean, std = np.broadcast_arrays(*(np.ravel(each) for each in (part.mean, part.std)))
            found.add(Normalising(tuple(mean.tolist()), tuple(std.tolist())))
    return found.pop() if len(found) == 1 else None


def parts_of(holder: Any, depth: int = _DEPTH) -> Iterator[Any]:
    """The Datasets and transforms that it holds, under any name."""
    if isinstance(holder, list | tuple | Mapping):
        members = holder.values() if isinstance(holder, Mapping) else holder
        if len(holder) > _LONGEST_PIPELINE and not isinstance(next(iter(members)), Dataset):
            members = ()
    elif depth == _DEPTH or callable(holder) or hasattr(type(holder), "__getitem__"):
        yield holder
        members = getattr(holder, "__dict__", {}).values()
    else:
        return
    for member in members if depth else ():
        yield from parts_of(member, depth - 1)
