"""From options to all the tensors that a sweep's trials need."""

import hashlib
import json
import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Self

import torch

from sweeper.errors import InputError
from sweeper.spec.metrics import SPLITS, split_of
from sweeper.user_code.isolation import forked_generators
from sweeper.vision.data.batches import TrainingSet, Views
from sweeper.vision.data.copies import Copies
from sweeper.vision.data.downloads import data_folder
from sweeper.vision.data.geometry import centre
from sweeper.vision.data.lazy import Images, mapped, pieces, taken
from sweeper.vision.data.objects import Objects, Splits
from sweeper.vision.data.options import DataOptions
from sweeper.vision.data.own.table import is_table
from sweeper.vision.data.shifts.shift import Scene, ScoredSet
from sweeper.vision.data.sources.source import Source, Traits
from sweeper.vision.metrics import set_of
from sweeper.vision.suite import FLAWED, Entry
from sweeper.vision.task import TAGS, Task

_LEFT_OUT: dict[str, Entry] = {
    "own": {"black": 0.0, "white": None, "merge_sub_folders": True},
    "fgsm": {"norm": "linf", "climbs": FLAWED},
    "bim": {"norm": "linf", "climbs": FLAWED},
}
"""By set, the values that fingerprints leave out. A new option's neutral value belongs here."""
_OF_REPORTING = ("curves", "metrics", "probabilities")
"""These change no image, so fingerprints leave them out."""
_UNEVEN = 1.5
"""How many times the size of the smallest class the largest may have."""
_ORIGINALS = 1000
_DRAWN = 32
_RANDOM = (
    "its training images change from one reading to the next in a way that Sweeper can't repeat, "
    "so every epoch would see the same draw. Make the Dataset's last step a `transform` attribute "
    "that draws from the global generators, with each random step by itself in a Compose. If one "
    "draw is what you mean, return a list of the items."
)


@dataclass(frozen=True)
class Data:
    task: Task
    fingerprint: str
    """A digest of the options and of what the files hold; not of where they are."""
    class_names: tuple[str, ...]
    train: TrainingSet
    scored: dict[str, ScoredSet]
    """Each plain set and each level, by the name of its accuracy."""
    originals: ScoredSet
    """Up to 1,000 single test objects, unshifted and at their own size."""
    warnings: tuple[str, ...] = ()
    """Signs that the images are not what the user meant."""

    def to(self, device: torch.device | str) -> Self:
        moved: dict[int, Images] = {}
        return replace(
            self,
            train=self.train.to(device),
            scored={name: scored.to(device, moved) for name, scored in self.scored.items()},
            originals=self.originals.to(device),
        )


def describe(options: DataOptions) -> Task:
    """The problem that models are built for. Only the user's own images are read to find it."""
    traits = options.train.known_traits()
    return _task(options, traits or Traits.measured(options.splits(data_folder())))


def class_names(options: DataOptions) -> list[str]:
    return list((options.train.known_traits() or options.splits(data_folder())).class_names)


def has_uneven_classes(options: DataOptions) -> bool:
    """No test label has a say. No shipped set has a class that is common enough to matter."""
    if options.train.known_traits():
        return False
    splits = options.splits(data_folder())
    sizes = (each.labels.unique(return_counts=True)[1] for each in (splits.train, splits.val))
    # One image more or less is only rounding.
    return any(each.max() - 1 > _UNEVEN * each.min() for each in sizes)


def has_majority_class(options: DataOptions) -> bool:
    """Whether the classes are uneven, and one has most of the training images."""
    if not has_uneven_classes(options):
        return False
    labels = options.splits(data_folder()).train.labels
    return 2 * int(labels.bincount().max()) > len(labels)


def load(
    options: DataOptions,
    folder: Path | None = None,
    later: Sequence[Entry] = (),
    unchecked: Collection[str] = (),
) -> Data:
    """Read, or first download, the sets that the options name, and make the scored images.

    `later` sets are made too, and change neither the others nor the fingerprint. `unchecked` sets
    already have scores, and are made as they were then.
    """
    folder, source, own = data_folder(folder), options.train, options
    if later:
        values = options.model_dump(mode="json")
        options = DataOptions.parse(values | {"score": [*values["score"], *later]}, "data")
    splits = options.splits(folder)
    if splits.is_random and "clean" not in unchecked:
        raise InputError(f"data.train: {_RANDOM}")
    traits = traits_of(source, splits)
    task, size = _task(options, traits), traits.size
    copies = Copies(splits, unchecked, options.suite().entries.keys() - own.suite().entries.keys())
    scenes = scenes_of(options, copies, size, folder)
    made = {f"{split}/clean": scene.clean for split, scene in scenes.items()}
    for name, entry in options.singles().items():
        made |= {f"{split}/{name}": entry.build(scenes[split]) for split in entry.splits()}
    scored = dict(sorted(made.items(), key=lambda item: SPLITS.index(split_of(item[0]))))
    train = source.familiar(splits.train).sample(cap_of(options.train_size))
    originals = source.familiar(scenes["test"].pool).sample(_ORIGINALS)
    warnings = [f"data.train: {_RANDOM}"] if splits.is_random else []
    warnings += [warning for each in scored.values() for warning in each.warnings]
    digests = [each.digest for m, each in scored.items() if set_of(m) not in copies.later]
    left_out = [(m, rows) for m, rows in copies.left_out.items() if set_of(m) not in copies.later]
    return Data(
        task,
        _fingerprint(own, [splits.digest, *digests, *left_out]),
        splits.class_names,
        _training_set(options, train, size, splits.drawn),
        scored,
        ScoredSet.of(originals, originals.images),
        tuple(dict.fromkeys([*splits.warnings, *copies.warnings, *warnings])),
    )


def traits_of(source: Source, splits: Splits) -> Traits:
    return source.known_traits() or Traits.measured(splits)


def _task(options: DataOptions, traits: Traits) -> Task:
    source = options.train
    for key, complaint in options.misfits(traits):
        raise InputError(f"data.{key}: {complaint}")
    return Task(
        options.canvas,
        traits.channels,
        traits.classes,
        source.labels_per_image,
        source.has_viewpoints,
        traits.mean,
        traits.std,
    )


def cap_of(size: int | str) -> int | None:
    return size if isinstance(size, int) else None


def scenes_of(options: DataOptions, copies: Copies, size: int, folder: Path) -> dict[str, Scene]:
    scenes, cap = {}, cap_of(options.score_size)
    for split in SPLITS:
        pool = copies.clean(split)
        pool = replace(pool, images=mapped(centre, pool.images, size))
        scenes[split] = Scene(
            split=split,
            train=options.train,
            class_names=copies.splits.class_names,
            pool=pool,
            objects=options.train.familiar(pool).sample(cap),
            cap=cap,
            canvas=options.canvas,
            shift=options.shift,
            folder=folder,
            copies=copies,
        )
    return scenes


def _training_set(
    options: DataOptions, objects: Objects, size: int, drawn: Images | None
) -> TrainingSet:
    return TrainingSet(
        objects.images,
        objects.labels,
        size,
        options.canvas,
        options.shift,
        options.train.labels_per_image,
        Views.of(objects) if options.train.has_viewpoints else None,
        {
            tag: objects.groups[tag].unique(return_inverse=True)[1]
            for tag in TAGS
            if tag in objects.groups
        },
        drawn=None if drawn is None else taken(drawn, objects.index),
    )


def _fingerprint(options: DataOptions, digests: list[object]) -> str:
    values = fingerprinted(options.model_dump(mode="json"))
    return hashlib.sha256(json.dumps([values, digests], sort_keys=True).encode()).hexdigest()


def fingerprinted(data: Entry) -> Entry:
    """The part of a written-out `data` block that its fingerprint covers."""

    def covered(entry: Entry) -> Entry:
        left_out = _LEFT_OUT.get(entry["set"], {}).items()
        is_own_table = entry["set"] == "own" and is_table(entry["path"])
        places = ("path", "val_path", "root") if is_own_table else ("path", "val_path")
        return {
            key: value
            for key, value in entry.items()
            if key not in places and (key, value) not in left_out
        }

    train = data["train"] if isinstance(data["train"], str) else covered(data["train"])
    unset = [key for key in ("folds", "fold", "hold_out") if data.get(key) is None]
    others = {key: value for key, value in data.items() if key not in (*_OF_REPORTING, *unset)}
    return others | {"train": train, "score": [covered(entry) for entry in data["score"]]}


def image_digests(data: Data) -> dict[str, str]:
    """By metric, and `train`. A shift that is made while scoring is told apart by its options."""
    by_tensor: dict[int, str] = {}
    for scored in data.scored.values():
        if id(scored.images) not in by_tensor:
            digest = hashlib.sha256()
            for piece in chain(pieces(scored.images), [scored.labels.contiguous()]):
                digest.update(piece.numpy().data)
            by_tensor[id(scored.images)] = digest.hexdigest()[:16]
    # The user's own function may have been edited, which its options would not show.
    return {"train": _training_digest(data.train)} | {
        name: by_tensor[id(scored.images)] + ("" if type(scored) is ScoredSet else scored.digest)
        for name, scored in data.scored.items()
    }


def _training_digest(train: TrainingSet) -> str:
    """Of the labelled images in any order, since each epoch shuffles them."""
    images = chain.from_iterable(piece.numpy() for piece in pieces(train.images))
    pairs = zip(images, train.labels.tolist(), strict=True)
    checksums = sorted(zlib.crc32(image.data, label) for image, label in pairs)
    if train.drawn is not None:  # Other random transforms make another training set.
        with forked_generators(0):
            checksums.append(zlib.crc32(train.drawn[:_DRAWN].contiguous().numpy().data))
    content = repr((train.size, train.labels_per_image, checksums))
    return hashlib.sha256(content.encode()).hexdigest()[:16]
