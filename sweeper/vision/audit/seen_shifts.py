"""Warnings about the data: shifts that training has seen, and doubts from reading the images."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from sweeper.record.snapshot import Snapshot
from sweeper.spec.space import Choice, Space, arm_of
from sweeper.spec.sweep import Sweep
from sweeper.text import wording
from sweeper.vision.audit.arm_priors import trains_on_poses
from sweeper.vision.problem import problem_of

_AUGMENT = "training.augment."
_CANVAS_SHIFT = "data.shift"
_POSES = "priors.pool_in_training"
# Training with one of a row makes the scored sets of that row less new to a model. affNIST's
# benchmark trains on moved digits, so it is not in the row of translation.
ALIKE = (
    {"gaussian-noise", "shot-noise", "impulse-noise", "mnist-c"},
    {"gaussian-blur", "motion-blur", "glass-blur", "pixelate", "mnist-c"},
    {"jitter", "brightness", "fog", "mnist-c"},
    {"jitter", "contrast", "fog"},
    {"erasure", "occlusion", "spatter"},
    {"spatter", "mnist-c"},
    {"rotation", _POSES, "rotate", "rotated", "affnist", "affnist-official", "mnist-c"},
    {"shear", "affnist", "affnist-official", "mnist-c"},
    {"width", "scale", "affnist", "affnist-official", "mnist-c"},
    {"shift", "pad_crop", "translate", "mnist-c"},
    {_CANVAS_SHIFT, "translate"},
    {"dotted-line", "zigzag", "mnist-c"},
    {"stripe", "mnist-c"},
    {"edges", "mnist-c"},
)
_TORCHVISION = {
    "RandomAffine": "rotation",
    "RandomRotation": "rotation",
    "ColorJitter": "jitter",
    "RandomErasing": "erasure",
    "GaussianBlur": "gaussian-blur",
    "GaussianNoise": "gaussian-noise",
}
"""What those of its transforms do, as `training.transform`."""


def shifts_seen_in_training(sweep: Sweep) -> Iterator[str]:
    scored = {name: entry["set"] for name, entry in problem_of(sweep).suite.entries.items()}
    seen: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for name, space in sweep.contestants.items():
        trained = [*_augmentations(space), *([_CANVAS_SHIFT] if sweep.data.get("shift") else [])]
        trained += [part.partition(":")[2] for kind, part in space.parts if kind == "transform"]
        trained += [_POSES] if trains_on_poses(space) else []
        pairs = [
            (operation, shift)
            for operation in trained
            for shift, kind in scored.items()
            if any(_TORCHVISION.get(operation, operation) in row and kind in row for row in ALIKE)
        ]
        if pairs:
            operations, shifts = (
                wording.listed(dict.fromkeys(each)) for each in zip(*pairs, strict=True)
            )
            seen[operations, shifts][arm_of(name)] = None
    for (operations, shifts), arms in seen.items():
        yield (
            f"Training has seen a scored shift: it has {operations} in {wording.listed(arms)}, and "
            f"the sweep scores {shifts}. Such a score doesn't show robustness to an unseen shift, "
            "so say so beside it, or train without the change."
        )


def doubts_about_images(snapshot: Snapshot) -> Iterator[str]:
    yield from snapshot.header.data_warnings


def _augmentations(space: Space) -> list[str]:
    """Those that any of its configs may train with."""
    offered: dict[str, list[Any]] = {}
    for key in (*space.fixed, *space.searched):
        if key.startswith(_AUGMENT) and (axis := space.axis(key)):
            values = axis.values if isinstance(axis, Choice) else [axis.max]
            offered[key.removeprefix(_AUGMENT)] = [value for value in values if value]
    choices, is_on = offered.pop("corruption", []), offered.pop("severity", [])
    corruptions = [n for each in choices for n in ([each] if isinstance(each, str) else each)]
    return [*(name for name, values in offered.items() if values), *(corruptions if is_on else [])]
