"""Leaving out of a score the images that models are trained on, or that winners are chosen on."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress

import numpy as np
import torch

from sweeper.errors import InputError
from sweeper.vision.data.lazy import Images, pieces
from sweeper.vision.data.objects import Objects, Splits, class_list
from sweeper.vision.data.own.pixels import with_channels
from sweeper.vision.task import GROUP

_BLANK = 0


@dataclass
class Copies:
    """Checks each set against the training images, and the sets of the other split before it.

    Images that two test sets share, or two validation sets, flatter no model.
    """

    splits: Splits
    unchecked: Collection[str] = ()
    """Sets that already have scores with their copies, which must stay comparable."""
    later: Collection[str] = ()
    """Sets that were added after training. They are checked, and change no other set."""
    left_out: dict[str, list[int]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def side(self) -> int:
        return self.splits.train.images.shape[-1]

    def clean(self, split: str) -> Objects:
        """A split of the training set itself."""
        objects: Objects = getattr(self.splits, split)
        if self.splits.lack_copies:
            return objects
        kept = self.without(split, "clean", objects, objects.images)
        if self.splits.was_held_out(split) and (lost := self._lost_classes(objects, kept)):
            raise InputError(
                f"data.train: every image of {lost} that was held out for {split}/clean is a copy "
                "of another. Give each image once, or split the set yourself."
            )
        return kept

    def without(self, split: str, name: str, objects: Objects, images: Images) -> Objects:
        """`images` are those of the objects, at the size that training would have given them."""
        hashes, is_copy, origins = self._hashes(images), np.zeros(len(objects), bool), []
        for origin, theirs in self._rivals(split, name):
            if (found := np.isin(hashes, theirs) & (hashes != _BLANK) & ~is_copy).any():
                origins.append(origin)
                is_copy |= found
        self._seen.append((split, name, hashes if name in self.unchecked else hashes[~is_copy]))
        if not origins:
            return objects
        finding = (
            f"{is_copy.sum():,} of the {len(objects):,} images of {split}/{name} are copies of "
            f"{' or '.join(dict.fromkeys(origins))}"
        )
        if name in self.unchecked:
            self.warnings.append(
                f"{finding}. This sweep began by scoring them, so its scores there are too high. "
                "A sweep under a new name leaves them out."
            )
            return objects
        kept = objects.where(torch.from_numpy(~is_copy))
        if len(kept.labels.unique()) < min(2, len(objects.labels.unique())):
            raise InputError(
                f"data: {finding}, which leaves {'only one class' if len(kept) else 'nothing'} to "
                "score honestly. Keep each image in one split."
            )
        lost = self._lost_classes(objects, kept)
        self.left_out[f"{split}/{name}"] = objects.index[is_copy].tolist()
        self.warnings.append(
            f"{finding}, so they are left out of the score."
            + (f" That leaves no image of {lost}." if lost else "")
        )
        return kept

    def check_groups(self, split: str, name: str, groups: Collection[str]) -> None:
        """Raises a ValueError if a scored set shares a group with a set of another split."""
        for their_split, their_name, theirs in self._groups:
            if their_split != split and (shared := sorted(theirs.intersection(groups))):
                where = (
                    "training images"
                    if their_split == "train"
                    else f"images in {their_split}/{their_name}"
                )
                raise ValueError(
                    f"{len(shared):,} of its groups, such as {shared[0]!r}, also have {where}. "
                    "Keep each group in one split, and give different groups different names"
                )
        self._groups.append((split, name, set(groups)))

    @cached_property
    def _groups(self) -> list[tuple[str, str, set[str]]]:
        """The split, name and groups of each set so far."""
        names, splits = self.splits.tag_names.get(GROUP), self.splits
        if not names:
            return []
        sets = [(split, "clean", getattr(splits, split)) for split in ("train", "val", "test")]
        sets += [("test", "unseen", splits.unseen)] if splits.unseen else []
        return [
            (split, name, {names[at] for at in each.groups[GROUP].tolist()})
            for split, name, each in sets
        ]

    @cached_property
    def _seen(self) -> list[tuple[str, str, np.ndarray]]:
        """The split, name and hashes of each set so far."""
        known = ("train", "val", "test") if self.splits.lack_copies else ("train",)
        return [(each, "clean", self._hashes(getattr(self.splits, each).images)) for each in known]

    def _rivals(self, split: str, name: str) -> Iterator[tuple[str, np.ndarray]]:
        for their_split, their_name, hashes in self._seen:
            if their_split == "train":
                yield "training images", hashes
            elif their_split != split and (their_name == name or their_name not in self.later):
                yield f"images of {their_split}/{their_name}", hashes

    def _hashes(self, images: Images) -> np.ndarray:
        return _hashes(images, self.splits.train.images)

    def _lost_classes(self, objects: Objects, kept: Objects) -> str:
        lost = np.setdiff1d(objects.labels.numpy(), kept.labels.numpy())
        return class_list(lost, self.splits.class_names)


def holds_all(train: Images, others: Collection[Images]) -> bool:
    """Whether each of the other images, of the same shape, is a training image."""
    middle = train.shape[-1] // 2
    # One row of one image nearly always settles it, and spares hashing them all.
    for line in (each[0][0, middle] for each in others):
        if not any((piece[:, 0, middle] == line).all(dim=1).any() for piece in pieces(train)):
            return False
    known, hashes = _hashes(train, train), np.concatenate([_hashes(each, train) for each in others])
    return bool(hashes.any() and np.isin(hashes, known).all())


def _hashes(images: Images, train: Images) -> np.ndarray:
    """Equal, within one process, for images that would be equal among those of `train`."""
    channels, side = train.shape[1:3]
    alike = (with_channels(piece, channels) for piece in pieces(images))
    return np.concatenate([_hashes_of_ink(piece.numpy(), side) for piece in alike])


def _hashes_of_ink(images: np.ndarray, side: int) -> np.ndarray:
    """Of what lies inside the black margins, and of where it would lie on a square of `side`."""
    inked, shape = images.max(axis=1) > 0, np.array(images.shape[2:])
    lines = inked.any(axis=2), inked.any(axis=1)
    start = np.stack([each.argmax(axis=1) for each in lines], axis=1)
    end = shape - np.stack([each[:, ::-1].argmax(axis=1) for each in lines], axis=1)
    place = start + np.trunc((side - shape) / 2).astype(int)
    # Each padding rounds down, so a centred picture may lie a pixel from its copy.
    off_centre = 2 * place + end - start - side
    place[((off_centre >= -3) & (off_centre <= 0)).all(axis=1)] = side
    boxes = zip(images, np.hstack([start, end, place]).tolist(), strict=True)
    is_drawn = (images != images[:, :, :1, :1]).any(axis=(1, 2, 3))
    hashes = np.full(len(images), _BLANK, np.int64)
    hashes[is_drawn] = [
        hash((image[:, top:bottom, left:right].tobytes(), right - left, row, column))
        for image, (top, left, bottom, right, row, column) in compress(boxes, is_drawn)
    ]
    return hashes
