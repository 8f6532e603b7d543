"""Labelled single objects as files hold them, and their division into splits."""

import hashlib
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sweeper.errors import InputError
from sweeper.vision.data import lazy
from sweeper.vision.data.lazy import Images

_NAMED_CLASSES = 6


@dataclass(frozen=True)
class Objects:
    images: Images
    """uint8 [N, C, H, W]."""
    labels: Tensor
    """int64 [N]."""
    index: Tensor
    """int64 [N]: each object's position in its file."""
    groups: Mapping[str, Tensor] = field(default_factory=dict)
    """Attributes [N] of each object, such as its azimuth or its `TAGS`."""

    @classmethod
    def from_arrays(cls, images: np.ndarray, labels: np.ndarray) -> Self:
        """A whole file: images [N, C, H, W] and labels [N]."""
        return cls(
            torch.from_numpy(np.require(images, np.uint8, ["C", "W"])),
            torch.from_numpy(labels.astype(np.int64)),
            torch.arange(len(labels)),
        )

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        if len(pieces) == 1:
            return pieces[0]
        labels = torch.cat([each.labels for each in pieces])
        groups = {key: torch.cat([each.groups[key] for each in pieces]) for key in pieces[0].groups}
        images = lazy.joined([each.images for each in pieces])
        return cls(images, labels, torch.arange(len(labels)), groups)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Tensor) -> Self:
        """Cached images are not copied. A tensor is, or it would be pickled whole."""
        return replace(
            self,
            images=lazy.taken(self.images, rows),
            labels=self.labels[rows],
            index=self.index[rows],
            groups={name: values[rows] for name, values in self.groups.items()},
        )

    def where(self, wanted: Tensor) -> Self:
        return self.take(wanted.nonzero()[:, 0])

    def sample(self, count: int | None) -> Self:
        """At most `count` objects, in file order, with the classes in proportion."""
        if count is None or count >= len(self):
            return self
        return self.take(sample_rows(self.labels, count))

    def hold_out_last(self, count: int) -> tuple[Self, Self]:
        rest, last = torch.arange(len(self)).split([len(self) - count, count])
        return self.take(rest), self.take(last)

    def digest(self) -> str:
        digest = hashlib.sha256()
        for tensor in (*lazy.pieces(self.images), self.labels, *self.groups.values()):
            digest.update(tensor.contiguous().numpy().data)
        return digest.hexdigest()


@dataclass(frozen=True)
class Splits:
    train: Objects
    val: Objects
    test: Objects
    class_names: tuple[str, ...]
    digest: str
    """Of what the files hold; the same on every machine."""
    saved_as: Mapping[str, str] = field(default_factory=dict)
    """The type and range of the pixels of each split that the user's own files hold."""
    warnings: tuple[str, ...] = ()
    class_numbers: tuple[str, ...] = ()
    """The label that the user's Dataset gives each class, where it names them."""
    lack_copies: bool = False
    """True where the files' checksums vouch that no image is in two splits."""
    is_random: bool = False
    """Whether the training images are one draw of a Dataset that changes at each reading."""
    drawn: Images | None = None
    """By `index`, the training images under their random transforms, new at each reading."""
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    """Those of the training Dataset's `Normalize`."""
    tag_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """What the numbers of the objects' groups and domains stand for."""
    unseen: Objects | None = None
    """The held-out domain."""

    def was_held_out(self, split: str) -> bool:
        """Whether Sweeper took it from the user's training images."""
        return bool(self.saved_as) and split not in self.saved_as


def class_list(labels: np.ndarray, names: Sequence[str]) -> str:
    shown = [repr(names[label]) for label in labels[:_NAMED_CLASSES]]
    return ", ".join(shown) + ", ..." * (len(labels) > _NAMED_CLASSES)


def sample_rows(labels: Tensor, count: int) -> Tensor:
    """A fixed, sorted choice of rows, stratified by class. It contains every smaller choice."""
    luck = fixed_draws("sample", torch.arange(len(labels)), 1)[:, 0]
    by_luck = luck.argsort(stable=True)
    rows = by_luck[labels[by_luck].argsort(stable=True)]
    sizes = labels.bincount()
    rank = torch.arange(len(labels)) - (sizes.cumsum(0) - sizes)[labels[rows]]
    turn = rank.double() / sizes[labels[rows]]
    return rows[turn.argsort(stable=True)[:count]].sort().values


def fixed_draws(purpose: str, index: Tensor, columns: int) -> Tensor:
    """float64 [N, columns] in [0, 1). A row depends on the purpose and its `index` alone."""
    # NumPy promises that this generator's stream never changes; its newer ones may.
    generator = np.random.RandomState(zlib.crc32(purpose.encode()))
    return torch.from_numpy(generator.random_sample((int(index.max()) + 1, columns)))[index]


def whole_numbers(draws: Tensor, low: Tensor | int, high: Tensor | int) -> Tensor:
    """Draws in [0, 1) as integers that are uniform from `low` to `high`, both included."""
    return (draws * (high - low + 1)).long() + low


def rows_of_other_classes(labels: Tensor, avoid: Tensor, draws: Tensor) -> Tensor:
    """For each class in `avoid`, a row of `labels` that is uniform over all the other classes."""
    sizes = labels.bincount()
    if sizes.count_nonzero() < 2:
        raise InputError("Overlapping pairs need objects of two classes in every split.")
    # Sorted by class and read round in a circle, the other classes follow on from this one's end.
    steps = whole_numbers(draws, 0, len(labels) - sizes[avoid] - 1)
    return labels.argsort(stable=True)[(sizes.cumsum(0)[avoid] + steps) % len(labels)]
