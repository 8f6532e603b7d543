"""Users' labels as the names of classes, and which names mean the same class."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from sweeper.errors import suggest


def labels_as_text(labels: np.ndarray) -> np.ndarray:
    """str [N], from numbers, names or one-hot rows."""
    if labels.shape[1:] == (1,):
        labels = labels[:, 0]
    is_numeric = labels.dtype.kind in "buif"
    if labels.ndim == 2 and is_numeric and _is_one_hot(labels):
        labels = labels.argmax(axis=1)
    if labels.ndim != 1:
        raise ValueError(f"labels of shape {labels.shape} are not one class for each image")
    if labels.dtype.kind == "S":
        return np.char.decode(labels, "utf-8")
    if not is_numeric:
        return labels.astype(str)
    if not np.isfinite(labels).all() or (labels % 1).any():
        raise ValueError("its labels are not all whole numbers or names")
    numbers, rows = np.unique(labels.astype(np.int64), return_inverse=True)
    return np.array([str(number) for number in numbers])[rows]


def in_order(labels: np.ndarray) -> tuple[str, ...]:
    names = np.unique(labels).tolist()
    return tuple(sorted(names, key=int) if _are_numbers(names) else sorted(names))


def find_classes(wanted: Iterable[str], names: Sequence[str]) -> dict[str, int | None]:
    """The position in `names` of each: by its very name, or else by one that means the same."""
    meanings = Counter(map(_meaning, names))
    alike = {_meaning(n): at for at, n in enumerate(names) if meanings[_meaning(n)] == 1}
    exact = {name: at for at, name in enumerate(names)}
    return {name: exact.get(name, alike.get(_meaning(name))) for name in wanted}


def numbered(labels: np.ndarray, names: Sequence[str]) -> Tensor:
    """int64 [N]. Where the classes have words for names, a label may be a class's position."""
    given, rows = np.unique(labels, return_inverse=True)
    found = find_classes(given.tolist(), names)
    are_positions = _are_numbers(given) and not _are_numbers(map(_meaning, names))
    for label, position in found.items():
        if position is None:
            if not (are_positions and 0 <= int(label) < len(names)):
                hint = suggest(label, names)
                raise ValueError(f"{label!r} is no class of the training set. {hint}")
            found[label] = int(label)
    return torch.tensor(list(found.values()))[rows]


def _meaning(name: str) -> str:
    """The same for `07`, `7` and torchvision's `7 - seven`; for `Ankle boot` and `ankle-boot`."""
    if number := re.fullmatch(r"(-?[0-9]+)( - [a-z]+)?", name):
        return str(int(number[1]))
    return re.sub(r"[\s_-]+", "-", name.casefold())


def _are_numbers(names: Iterable[str]) -> bool:
    return all(re.fullmatch("-?[0-9]+", name) for name in names)


def _is_one_hot(labels: np.ndarray) -> bool:
    return bool(np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all())
