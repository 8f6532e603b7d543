"""What a `data` block holds, as far as can be told without downloading or generating anything."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from sweeper.vision.data.copies import Copies
from sweeper.vision.data.downloads import data_folder
from sweeper.vision.data.lazy import pieces
from sweeper.vision.data.loading import cap_of, scenes_of, traits_of
from sweeper.vision.data.objects import Objects
from sweeper.vision.data.options import DataOptions
from sweeper.vision.data.shifts.own import OwnShift, Unseen
from sweeper.vision.data.shifts.published import OtherSource
from sweeper.vision.data.shifts.shift import ScoredSet
from sweeper.vision.data.sources.source import Source, Traits
from sweeper.vision.task import DOMAIN, GROUP


@dataclass(frozen=True)
class Portion:
    """One split of the training set, or of a scored set that has files of its own."""

    name: str
    per_class: list[int]
    """How many of its images are used."""
    darkest: int
    brightest: int
    origin: str
    groups: int
    """How many, or 0 if its images have none."""


@dataclass(frozen=True)
class Survey:
    traits: Traits
    portions: list[Portion]
    missing: list[str]
    """The sets whose files are still to be downloaded."""
    warnings: list[str]
    domains: dict[str, int] = field(default_factory=dict)
    """How many training images each has."""


def survey(options: DataOptions, folder: Path | None = None) -> Survey:
    folder, source = data_folder(folder), options.train
    if (traits := source.known_traits()) and not _is_ready(source, folder):
        return Survey(traits, [], [source.set], [])
    splits = options.splits(folder)
    traits = traits_of(source, splits)
    copies = Copies(splits)
    scenes = scenes_of(options, copies, traits.size, folder).values()
    portions, missing, warnings = [], [], list(splits.warnings)

    def note(name: str, held: Objects | ScoredSet, origin: str) -> None:
        images, labels = held.images, held.labels
        groups = len(held.groups[GROUP].unique()) if GROUP in held.groups else 0
        per_class = labels.flatten().bincount(minlength=traits.classes).tolist()
        lows, highs = zip(*(map(int, piece.aminmax()) for piece in pieces(images)), strict=True)
        portions.append(Portion(name, per_class, min(lows), max(highs), origin, groups))

    used = {"train": source.familiar(splits.train).sample(cap_of(options.train_size))}
    for split, objects in (used | {scene.split: scene.objects for scene in scenes}).items():
        origin = "held out from train" * splits.was_held_out(split) or splits.saved_as.get(
            split, ""
        )
        note(split, objects, origin)
    for name, entry in options.singles().items():
        if isinstance(entry, OtherSource) and not _is_ready(entry.source, folder):
            missing.append(entry.set)
        elif isinstance(entry, OtherSource | OwnShift | Unseen):
            for scene in (scene for scene in scenes if scene.split in entry.splits()):
                scored = entry.build(scene)
                note(f"{scene.split}/{name}", scored, scored.saved_as)
                warnings += scored.warnings
    warnings += copies.warnings
    names = splits.tag_names.get(DOMAIN, ())
    domains = (
        Counter(names[at] for at in sorted(used["train"].groups[DOMAIN].tolist())) if names else {}
    )
    return Survey(
        traits, portions, list(dict.fromkeys(missing)), list(dict.fromkeys(warnings)), domains
    )


def _is_ready(source: Source, folder: Path) -> bool:
    return source.published is None or source.published.is_ready(folder)
