"""What the images leave in doubt: shifts that training saw, weak attacks, and unequal data."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations
from statistics import fmean
from typing import Any

from sweeper.record.evidence import Evidence
from sweeper.record.snapshot import Snapshot
from sweeper.spec.space import Choice, Space, arm_of
from sweeper.spec.sweep import Sweep
from sweeper.text import wording
from sweeper.verdict.audit import UNLESS_STUDIED, unequal_setting
from sweeper.verdict.findings import Found
from sweeper.vision.audit.training import AUGMENT, trains_on_poses
from sweeper.vision.metrics import CLEAN, GRADIENTS
from sweeper.vision.problem import problem_of
from sweeper.vision.suite import ATTACKS, Entry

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

TOLERATED = 0.02
"""The share of images that may show a sign of poor gradients unremarked."""
WELL_ABOVE_CHANCE = 2
_LARGE_EPSILON = {"linf": 0.3, "l2": 3}
"""Enough to cost several points even in a model that was trained against it."""

_SIGNS = {
    "unmoved": "{:.0f}% of the images have no gradient to follow",
    "noise_lead": "random noise of the same size lowers accuracy {:.0f} points further",
    "transfer_lead": "another arm's adversarial images lower accuracy {:.0f} points further",
}


def shifts_seen_in_training(sweep: Sweep) -> Found:
    scored = {name: entry["set"] for name, entry in problem_of(sweep).suite.entries.items()}
    seen: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, space in sweep.contestants.items():
        trained = [*_augmentations(space), *([_CANVAS_SHIFT] if sweep.data.get("shift") else [])]
        trained += [
            used.partition(":")[2] for kind, used in space.components if kind == "transform"
        ]
        trained += [_POSES] if space.kind == "model" and trains_on_poses(space) else []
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
            seen[operations, shifts].append(name)
    for (operations, shifts), names in seen.items():
        arms = wording.listed(dict.fromkeys(map(arm_of, names)))
        message = (
            f"Training has seen a scored shift: it has {operations} in {arms}, and the sweep "
            f"scores {shifts}. Such a score doesn't show robustness to an unseen shift, so say so "
            "beside it, or train without the change."
        )
        yield names, message


def shifts_seen_in_each_sweep(snapshot: Snapshot) -> Found:
    """Sweeps that are compared have in common only the least of their `data.shift`."""
    yield from shifts_seen_in_training(snapshot.sweep)
    for origin, contestants in snapshot.by_origin():
        if origin.sweep.data.get("shift") and not snapshot.sweep.data.get("shift"):
            for _, message in shifts_seen_in_training(origin.sweep):
                yield contestants, f"{origin.sweep.name}: {message}"


def _augmentations(space: Space) -> list[str]:
    """Those that any of its configs may train with."""
    offered: dict[str, list[Any]] = {}
    for key in (*space.fixed, *space.searched):
        if key.startswith(AUGMENT) and (axis := space.axis(key)):
            values = axis.values if isinstance(axis, Choice) else [axis.max]
            offered[key.removeprefix(AUGMENT)] = [value for value in values if value]
    choices, is_on = offered.pop("corruption", []), offered.pop("severity", [])
    corruptions = [n for each in choices for n in ([each] if isinstance(each, str) else each)]
    return [*(name for name, values in offered.items() if values), *(corruptions if is_on else [])]


def flawed_attacks(sweep: Sweep) -> Found:
    if names := problem_of(sweep).suite.flawed_sets():
        message = (
            f"The scores on {wording.listed(names)} come from a flawed attack. It "
            "left confident predictions alone, so capsules can look tens of points more robust "
            "than they are. Draw no conclusion from them. To attack the kept models properly, run "
            f"`sweeper score {sweep.name} '{{set: pgd, epsilon: 0.1}}'`."
        )
        yield sweep.contestants, message


def poor_gradients(snapshot: Snapshot) -> Found:
    sweep, suite = snapshot.sweep, problem_of(snapshot.sweep).suite
    attacks = {
        name: entry
        for name, entry in suite.singles.items()
        if entry["set"] in ATTACKS and not suite.is_flawed(f"val/{name}")
    }
    for evidence in snapshot.evidence.values() if attacks else ():
        signs = [*_checks(sweep, evidence, attacks), *_plateau(sweep, evidence, attacks)]
        if not signs:
            continue
        is_strong = any(entry["set"] == "pgd" for entry in attacks.values())
        cure = (
            "Raise the attack's steps and restarts, and look in the model for rounding or a hard "
            "threshold."
            if is_strong
            else "Score it with the stronger attack `pgd`."
        )
        message = (
            f"The winner of {evidence.contestant} gives attacks poor gradients, so its scores "
            f"under attack are too high: {'; '.join(signs)}. {cure}"
        )
        yield [evidence.contestant], message


def _checks(sweep: Sweep, evidence: Evidence, attacks: dict[str, Entry]) -> Iterator[str]:
    for sign, sentence in _SIGNS.items():
        shares = {
            name: evidence.scores(sweep.metric(f"{GRADIENTS}/{name}/{sign}")) for name in attacks
        }
        means = {name: fmean(values) for name, values in shares.items() if values}
        if means and means[worst := max(means, key=means.__getitem__)] > TOLERATED + 1e-9:
            yield f"on {worst}, {sentence.format(100 * means[worst])}"


def _plateau(sweep: Sweep, evidence: Evidence, attacks: dict[str, Entry]) -> Iterator[str]:
    """A larger epsilon allows all that a smaller one does, so accuracy should go on falling."""
    measured = {
        name: fmean(scores)
        for name in attacks
        if (scores := evidence.scores(sweep.metric(f"val/{name}")))
    }
    for large, high in measured.items():
        for small, low in measured.items():
            one, other = attacks[small], attacks[large]
            is_same_attack = all(one.get(key) == other.get(key) for key in ("set", "norm", "steps"))
            if not (is_same_attack and other["epsilon"] > one["epsilon"]):
                continue
            # One step is no search, so it may well leave a model near chance.
            floor = (
                WELL_ABOVE_CHANCE / problem_of(sweep).task.classes
                if other["set"] == "fgsm"
                else TOLERATED
            )
            # Tiny attacks do nothing to any model, and that is no plateau.
            has_bitten = low < fmean(evidence.scores(sweep.metric(CLEAN))) - 5 * TOLERATED
            is_large = other["epsilon"] >= _LARGE_EPSILON[other["norm"]]
            is_flat = other["epsilon"] >= 2 * one["epsilon"] and high > low - TOLERATED / 2
            if high > floor and (high > low + TOLERATED or (is_flat and (has_bitten or is_large))):
                yield (
                    f"accuracy does not fall with epsilon, being {100 * low:.0f}% on {small} and "
                    f"{100 * high:.0f}% on {large}"
                )
                return


def unequal_canvas_shifts(snapshot: Snapshot) -> Found:
    sweeps = [origin.sweep for origin, _ in snapshot.by_origin() if origin.sweep.data]
    return unequal_setting(snapshot, _CANVAS_SHIFT, {s.name: s.data.get("shift") for s in sweeps})


def unequal_training_images(snapshot: Snapshot) -> Found:
    """By what the sweeps were trained on, wherever it lay and whatever it was called."""
    for (one, its), (other, others) in combinations(snapshot.by_origin(), 2):
        both, data = (
            f"{one.sweep.name!r} and {other.sweep.name!r}",
            (one.sweep.data, other.sweep.data),
        )
        digests = [each.header.digests.get("train") for each in (one, other)]
        keys = [key for key in ("train", "train_size") if data[0].get(key) != data[1].get(key)]
        may_differ = keys or one.sweep.training_set == "own" or ":" in one.sweep.training_set
        if all(digests) and digests[0] != digests[1]:
            cause = f"their {wording.listed(f'data.{k}' for k in keys)}" if keys else "their files"
            message = f"{both} were trained on different images: see {cause}. {UNLESS_STUDIED}"
            yield [*its, *others], message
        elif not all(digests) and may_differ and one.header.fingerprint != other.header.fingerprint:
            message = (
                f"{both} may have been trained on different images: their `data` differs, and one "
                "has no record of its training images. Running a finished sweep again trains "
                "nothing, and makes that record."
            )
            yield [*its, *others], message
