"""Users' labels as the names of classes, and which labels mean the same class."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sweeper.errors import suggest
from sweeper.vision.data.geometry import centre
from sweeper.vision.data.lazy import pieces
from sweeper.vision.data.objects import Objects

MERGED = " or "
"""Joins the names of classes that have one number."""
NAME_THEM = (
    "Give its labels as the classes' names, in text, or give the Dataset a `class_to_idx` that "
    "fits the labels that it returns"
)


@dataclass(frozen=True)
class Numbering:
    """What labels that are numbers stand for."""

    names: Mapping[str, str]
    """By number as text, in order."""
    basis: Literal["declared", "relabelled", "unseen", "saved"]
    """A Dataset's own; a Dataset's as a wrapper changed it; a Dataset's that could not be followed
    to the labels, if it has any; or none, as in an array."""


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
    merged = {_meaning(n): at for at, name in enumerate(names) for n in name.split(MERGED)}
    alike |= {meaning: at for meaning, at in merged.items() if meaning not in meanings}

    def find(name: str) -> int | None:
        found = {alike.get(_meaning(each)) for each in name.split(MERGED)}
        return exact.get(name, found.pop() if len(found) == 1 else None)

    return {name: find(name) for name in wanted}


def numbered(
    labels: np.ndarray, numbering: Numbering | None, names: Sequence[str], numbers: Sequence[str]
) -> Tensor:
    """int64 [N]: positions in the training set's `names`, whose Dataset gave them `numbers`.

    Labels that are text have no `numbering`.
    """
    distinct, rows = np.unique(labels, return_inverse=True)
    given, has_words = distinct.tolist(), are_words(names)
    if numbering and numbering.basis == "declared":
        given, numbering = [numbering.names[label] for label in given], None
    readings = [_positions(given, names)]
    # Text is a name where it can be, but a number may just as well be the class's own number.
    if (has_words and not readings[0]) or (numbering and numbers):
        readings.append(_positions(given, numbers or [str(at) for at in range(len(names))]))
    possible = {each for each in readings if each}
    if numbering:
        possible = _settled(given, numbering, names, possible, has_words)
    if not possible:
        strange = next(label for label, at in find_classes(given, names).items() if at is None)
        hint = suggest(strange, names)
        if not (has_words or _are_numbers([strange])):
            hint = "Its classes are only numbers, so name them: a Dataset can have `class_to_idx`."
        raise ValueError(f"{strange!r} is no class of the training set. {hint}")
    return torch.tensor(possible.pop())[rows]


def _settled(
    given: list[str],
    numbering: Numbering,
    names: Sequence[str],
    possible: set[tuple[int, ...]],
    has_words: bool,
) -> set[tuple[int, ...]]:
    """The one way to read numbers that nothing declares, or none. Raises where there are more."""
    hinted = [numbering.names.get(label, "") for label in given]
    if by_name := _positions(hinted, names):
        possible = {by_name} if by_name in possible else possible | {by_name}
    if len(possible) > 1:
        one, other, *_ = sorted(possible)
        at = next(at for at in range(len(given)) if one[at] != other[at])
        raise ValueError(
            f"its label {given[at]} may mean the training set's class {names[one[at]]!r} or "
            f"{names[other[at]]!r}, as the two may number their classes differently. {NAME_THEM}"
        )
    # A Dataset that lacks a class numbers the others without a gap.
    may_be_renumbered = numbering.basis != "saved" and (has_words or numbering.names)
    is_gapless = set(given) == set(map(str, range(len(given))))
    if may_be_renumbered and is_gapless and len(given) < len(names) and possible and not by_name:
        raise ValueError(
            f"it has only the labels up to {len(given) - 1}, and nothing says which of the "
            f"training set's {len(names)} classes they are. {NAME_THEM}"
        )
    return possible


def _positions(wanted: list[str], names: Sequence[str]) -> tuple[int, ...]:
    """Empty unless all are found."""
    found = find_classes(wanted, names)
    positions = tuple(at for name in wanted if (at := found[name]) is not None)
    return positions if len(positions) == len(wanted) else ()


def are_words(names: Iterable[str]) -> bool:
    return not _are_numbers(map(_meaning, names))


def _meaning(name: str) -> str:
    """The same for `07`, `7` and torchvision's `7 - seven`; for `Ankle boot` and `ankle-boot`."""
    if number := re.fullmatch(r"(-?[0-9]+)( - [a-z]+)?", name):
        return str(int(number[1]))
    return re.sub(r"[\s_-]+", "-", name.casefold())


def _are_numbers(names: Iterable[str]) -> bool:
    return all(re.fullmatch("-?[0-9]+", name) for name in names)


def _is_one_hot(labels: np.ndarray) -> bool:
    return bool(np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all())


_LOOKED_AT, _GRID = 3000, 12
_AS_WELL = 0.8
"""Of the accuracy on the training images themselves. A mere shift fits no numbering so well."""
_SIGMAS = 3


def check_numbers(
    numbering: Numbering | None, scored: Objects, train: Objects, names: Sequence[str]
) -> None:
    """Raises a ValueError if the images contradict the classes that bare numbers were taken for.

    Numbers that are the classes' very names are taken at their word.
    """
    if numbering is None or numbering.names:
        return
    # An ImageFolder sorts even numbers as text, which puts 10 before 2.
    may_be_sorted_as_text = numbering.basis == "unseen" and sorted(names) != list(names)
    if (are_words(names) or may_be_sorted_as_text) and (found := _better_class(scored, train)):
        taken, better = (names[label] for label in found)
        raise ValueError(
            f"it seems to number its classes unlike the training set: the images whose label means "
            f"{taken!r} there look like {better!r}. {NAME_THEM}"
        )


def _better_class(scored: Objects, train: Objects) -> tuple[int, int] | None:
    """A class of the set, and the one that it is far more like under another numbering.

    Each image is given the class whose mean training image is nearest.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import

    side, count = train.images.shape[-1], int(max(train.labels.max(), scored.labels.max())) + 1
    train, scored = train.sample(_LOOKED_AT), scored.sample(_LOOKED_AT)
    ours, theirs = _thumbnails(train, side), _thumbnails(scored, side)
    classes = train.labels.unique().numpy()
    means = np.stack([ours[train.labels.numpy() == label].mean(axis=0) for label in classes])

    def confusion(thumbnails: np.ndarray, objects: Objects) -> np.ndarray:
        nearest = classes[(2 * thumbnails @ means.T - (means**2).sum(axis=1)).argmax(axis=1)]
        cells = objects.labels.numpy() * count + nearest
        return np.bincount(cells, minlength=count**2).reshape(count, count)

    usual, found = confusion(ours, train), confusion(theirs, scored)
    recall, sizes = usual.diagonal() / usual.sum(axis=1).clip(1), found.sum(axis=1)
    given, best = linear_sum_assignment(found, maximize=True)
    moved = (given != best) & (sizes > 0)
    given, best = given[moved], best[moved]
    before, after = found[given, given].sum(), found[given, best].sum()
    is_clear = after > 2 * before and after - before > _SIGMAS * np.sqrt(after + before)
    if not is_clear or after < _AS_WELL * (recall[best] * sizes[given]).sum():
        return None
    clearest = found[given, best].argmax()
    return int(given[clearest]), int(best[clearest])


def _thumbnails(objects: Objects, side: int) -> np.ndarray:
    small = [
        F.adaptive_avg_pool2d(centre(piece, side).float(), _GRID).flatten(1)
        for piece in pieces(objects.images)
    ]
    return np.concatenate(small)
