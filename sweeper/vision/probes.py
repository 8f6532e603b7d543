"""Looks inside a trained model, on test objects. Results are arrays that the report draws.

Each probe skips a model that lacks what it looks at.
"""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sweeper.runtime import heartbeat
from sweeper.vision.data import Data
from sweeper.vision.data.geometry import centre, overlay, place, to_float, warped
from sweeper.vision.data.lazy import Images, pieces
from sweeper.vision.data.objects import fixed_draws, rows_of_other_classes, sample_rows
from sweeper.vision.layers.routing import largest_coupling
from sweeper.vision.models.model import Model

MAX_OBJECTS = 300
BATCH = 100

Results = dict[str, Tensor]

ROTATIONS = (-180, -150, -120, -90, -60, -45, -30, -15, 0, 15, 30, 45, 60, 90, 120, 150, 180)
SCALES = (0.4, 0.55, 0.7, 0.85, 1.0, 1.15, 1.3, 1.5, 1.75, 2.0, 2.5, 3.0, 4.0)
SHEARS = (-2.0, -1.5, -1.0, -0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0)
SHIFT_STEPS = (-8, -6, -4, -3, -2, -1, 0, 1, 2, 3, 4, 6, 8)
MAP_ROTATIONS = (-60, -45, -30, -15, 0, 15, 30, 45, 60)
MAP_SCALES = (0.6, 0.8, 1.0, 1.2, 1.4)
GRIDS = (1, 2, 3, 4)
MAX_MISSED = 400
EXAMPLES = 8
RECONSTRUCTIONS = 10
MAX_NUDGED_DIMENSIONS = 16
NUDGE = 0.25
"""The largest nudge, as a share of the vector's length."""
_ROUTED_OBJECTS = 32
_COMPACTNESS_OBJECTS = 50
_STEPS = 7
_SHIFTS = 17

COMPACTNESS_RANGES = {
    "rotation": (-20.0, 20.0),
    "shift_x": (-3.0, 3.0),
    "shift_y": (-3.0, 3.0),
    "scale": (0.8, 1.2),
    "shear_x": (-0.2, 0.2),
    "shear_y": (-0.2, 0.2),
}
"""affNIST's ranges, and shifts of whole pixels."""


@dataclass(frozen=True)
class Subject:
    model: Model
    data: Data
    seed: int
    objects: Tensor
    """uint8 [N, C, size, size]: single test objects, with the classes in proportion."""
    labels: Tensor
    """int64 [N]."""
    has_blank_background: bool

    @classmethod
    def of(cls, model: Model, data: Data, seed: int) -> Self:
        images, labels = data.originals.images, data.originals.labels[:, 0]
        count = min(MAX_OBJECTS, math.ceil(len(data.scored["test/clean"]) / 2))
        rows = sample_rows(labels.cpu(), count).to(labels.device)
        corners = torch.cat([piece[:, :, [0, -1]][..., [0, -1]] for piece in pieces(images)])
        return cls(model, data, seed, images[rows], labels[rows], bool(corners.median() == 0))

    @property
    def size(self) -> int:
        return self.objects.shape[-1]

    @property
    def canvas(self) -> int:
        return self.data.task.image_size

    @property
    def margin(self) -> int:
        """How far an object can move and stay nearly whole."""
        return max((self.canvas - self.size) // 2, self.size // 7, 1)

    def few(self, count: int) -> tuple[Tensor, Tensor]:
        """Up to `count` objects and their labels, with the classes in proportion."""
        rows = sample_rows(self.labels.cpu(), count).to(self.labels.device)
        return self.objects[rows], self.labels[rows]

    def transformed(self, objects: Tensor, **factors: Any) -> Tensor:
        """uint8 images on the canvas, changed by the factors that `warped` takes."""
        if self.has_blank_background:
            # An odd margin would blur every image by half a pixel.
            frame = self.canvas + (self.canvas - self.size) % 2
            return warped(objects, frame, **factors)[..., -self.canvas :, -self.canvas :]
        # A photograph is mirrored at its edges, or black corners would be the shift measured.
        mirrored = F.pad(objects.float(), [self.size - 1] * 4, mode="reflect")
        return centre(warped(mirrored, self.size, **factors), self.canvas)

    def predict(self, images: Images, count: int = 1) -> Tensor:
        """[N, count]: the top classes of uint8 images."""
        scores = []
        for start in range(0, len(images), BATCH):
            heartbeat.beat("running the probes")
            scores.append(self.model(to_float(images[start : start + BATCH])))
        return torch.cat(scores).topk(count).indices

    def is_right(self, images: Images, labels: Tensor) -> Tensor:
        """[N], for labels [N] or [N, K]."""
        labels = labels.view(len(labels), -1)
        return (self.predict(images, labels.shape[1]).sort().values == labels.sort().values).all(1)

    def accuracy(self, images: Tensor, labels: Tensor) -> Tensor:
        return self.is_right(images, labels).float().mean()


@torch.no_grad()
def run_probes(model: Model, data: Data, seed: int) -> dict[str, np.ndarray]:
    """The results, as `PROBE/NAME`, of each probe that applies. Pictures are uint8 [..., C, H, W].

    Every model is shown the same objects. `seed` decides only how patches are shuffled.
    """
    subject = Subject.of(model, data, seed)
    arrays = {"class_names": np.array(data.class_names), "objects": np.array(len(subject.labels))}
    for probe in _PROBES:
        arrays |= {name: result.cpu().numpy() for name, result in probe(subject).items()}
    return arrays


def curves(subject: Subject) -> Results:
    """For each factor: its values, the accuracy at each, and one object at each."""
    step = max(1, subject.margin // 2)
    factors = {
        "rotation": ("rotation", ROTATIONS),
        "shift": ("shift_x", [step * steps for steps in SHIFT_STEPS]),
        "scale": ("scale", SCALES),
        "shear": ("shear_x", SHEARS),
    }
    results = {}
    for name, (keyword, values) in factors.items():
        accuracies, pictures = [], []
        for value in values:
            images = subject.transformed(subject.objects, **{keyword: value})
            accuracies.append(subject.accuracy(images, subject.labels))
            pictures.append(images[0].clone())
        results[f"{name}/x"] = torch.tensor(values, dtype=torch.float64)
        results[f"{name}/accuracy"] = torch.stack(accuracies)
        results[f"{name}/pictures"] = torch.stack(pictures)
    return results


def rotation_by_scale(subject: Subject) -> Results:
    """Accuracy [scales, rotations], on half of the objects: the map has many cells."""
    objects, labels = subject.few((len(subject.labels) + 1) // 2)
    cells = [
        subject.accuracy(subject.transformed(objects, rotation=rotation, scale=scale), labels)
        for scale in MAP_SCALES
        for rotation in MAP_ROTATIONS
    ]
    return {
        "map/rotation": torch.tensor(MAP_ROTATIONS),
        "map/scale": torch.tensor(MAP_SCALES, dtype=torch.float64),
        "map/accuracy": torch.stack(cells).view(len(MAP_SCALES), -1),
    }


def overlap(subject: Subject) -> Results:
    """How often both objects of a pair are named, against the overlap of their frames."""
    labels, count = subject.labels.cpu(), len(subject.labels)
    if not subject.has_blank_background or len(labels.unique()) < 2:
        return {}
    draws = fixed_draws("probe/overlap", torch.arange(count), 3)
    device = subject.labels.device
    partners = rows_of_other_classes(labels, labels, draws[:, 0]).to(device)
    diagonals = torch.where(draws[:, 1:] < 0.5, -1, 1).to(device)
    both = torch.stack([subject.labels, subject.labels[partners]], dim=1)
    moves = torch.linspace(0, min(subject.margin, subject.size // 2), 7).round().long().unique()
    accuracies, pictures = [], []
    for move in moves.flip(0).tolist():
        images = overlay(
            place(subject.objects, subject.canvas, move * diagonals, move),
            place(subject.objects[partners], subject.canvas, -move * diagonals, move),
        )
        accuracies.append(subject.accuracy(images, both))
        pictures.append(images[0])
    return {
        "overlap/x": 100 * (1 - 2 * moves.flip(0) / subject.size) ** 2,
        "overlap/accuracy": torch.stack(accuracies),
        "overlap/pictures": torch.stack(pictures),
    }


def shuffled_patches(subject: Subject) -> Results:
    """The part-whole test: how often an object keeps its label once no patch is in its place."""
    generator = torch.Generator().manual_seed(subject.seed)
    grids = [grid for grid in GRIDS if grid <= subject.size]
    sets = [centre(shuffle(subject.objects, grid, generator), subject.canvas) for grid in grids]
    return {
        "shuffle/x": torch.tensor(grids),
        "shuffle/accuracy": torch.stack([subject.accuracy(each, subject.labels) for each in sets]),
        "shuffle/pictures": torch.stack([each[0] for each in sets]),
    }


def shuffle(objects: Tensor, grid: int, generator: torch.Generator) -> Tensor:
    """The objects, cropped to a multiple of `grid`, with all their grid × grid patches moved."""
    count, channels, side = len(objects), objects.shape[1], objects.shape[-1] // grid
    patches = centre(objects, grid * side).reshape(count, channels, grid, side, grid, side)
    patches = patches.permute(0, 2, 4, 1, 3, 5).flatten(1, 2)
    # Each patch takes the place of the next in a random cycle, so that none stays.
    cycle = torch.rand(count, grid**2, generator=generator).argsort(1).to(objects.device)
    rows = torch.arange(count, device=objects.device)[:, None]
    moved = torch.empty_like(patches)
    moved[rows, cycle.roll(1, 1)] = patches[rows, cycle]
    return moved.unflatten(1, (grid, grid)).permute(0, 3, 1, 4, 2, 5).flatten(4).flatten(2, 3)


def scored_images(subject: Subject) -> Results:
    """Examples of each test set, and the first clean test images that this model gets wrong."""
    results = {}
    for metric, scored in subject.data.scored.items():
        # An attack's images depend on the model; the stored ones are the clean set again.
        if metric.startswith("test/") and scored.attack is None:
            count = EXAMPLES if metric.count("/") == 1 else 1  # a level shows the first alone
            rows = torch.linspace(0, len(scored) - 1, min(count, len(scored))).long()
            images = torch.cat([scored.cut(slice(row, row + 1)) for row in rows.tolist()])
            results[f"examples/{metric}"] = (255 * images).round().byte()
    clean = subject.data.scored["test/clean"]
    rows = (~subject.is_right(clean.images, clean.labels)).nonzero()[:MAX_MISSED, 0]
    return results | {"missed/rows": rows, "missed/pictures": clean.images[rows]}


def reconstructions(subject: Subject) -> Results:
    """Objects as the decoder draws them, and the first with each dimension nudged in turn."""
    objects, labels = subject.few(RECONSTRUCTIONS)
    images = centre(objects, subject.canvas)
    vectors = subject.model.class_vectors(to_float(images))
    drawn = None if vectors is None else subject.model.reconstruct(vectors, labels)
    if vectors is None or drawn is None:
        return {}
    first, label = vectors[0], labels[0]
    directions = torch.eye(first.shape[1], device=first.device)[:MAX_NUDGED_DIMENSIONS]
    amounts = torch.linspace(-NUDGE, NUDGE, _STEPS, device=first.device) * first[label].norm()
    nudged = first.repeat(len(directions) * _STEPS, 1, 1)
    nudged[:, label] += (amounts[:, None, None] * directions).flatten(0, 1)
    redrawn = subject.model.reconstruct(nudged, label.expand(len(nudged)))
    assert redrawn is not None
    return {
        "reconstruction/pictures": torch.stack(
            [images, _as_pictures(centre(drawn, subject.canvas))]
        ),
        "nudge/pictures": _as_pictures(redrawn).unflatten(0, (_STEPS, -1)),
    }


def polarisation(subject: Subject) -> Results:
    """How decided the routing is after each iteration."""
    objects, _ = subject.few(_ROUTED_OBJECTS)
    couplings = subject.model.couplings(to_float(centre(objects, subject.canvas)))
    if not couplings:
        return {}
    return {"couplings/largest": torch.stack([largest_coupling(each) for each in couplings])}


def compactness(subject: Subject) -> Results:
    """Gu, Tresp and Hu's score for each factor: whether it moves few dimensions of the vector."""
    objects, labels = subject.few(min(_COMPACTNESS_OBJECTS, (len(subject.labels) + 1) // 2))
    rows = torch.arange(len(labels), device=labels.device)
    results = {}
    for factor, (low, high) in COMPACTNESS_RANGES.items():
        versions = []
        for value in torch.linspace(low, high, _STEPS).tolist():
            images = to_float(subject.transformed(objects, **{factor: value}))
            vectors = subject.model.class_vectors(images)
            if vectors is None:
                return {}
            versions.append(vectors[rows, labels])
        results[f"compactness/{factor}"] = compactness_score(torch.stack(versions))
    return results | {"compactness/d": torch.tensor(versions[0].shape[1])}


def compactness_score(vectors: Tensor) -> Tensor:
    """For [versions, objects, D]: the mean divergence, in nats, of the dimensions' shares of the
    variance from equal shares. From 0 to ln D; a vector that doesn't move scores 0."""
    variances = vectors.double().var(0) + 1e-30
    shares = variances / variances.sum(1, keepdim=True)
    return torch.xlogy(shares, shares * shares.shape[1]).sum(1).mean()


def pose_against_shift(subject: Subject) -> Results:
    """How far each capsule's position moves along the axis that the objects are shifted on.

    `capsules` [2, shifts, capsules] has each capsule's mean over the objects. `mean` and `sd`
    [2, shifts] are over objects and capsules. All are weighted by presence, and x precedes y.
    """
    before = subject.model.part_positions(to_float(subject.transformed(subject.objects)))
    if before is None:
        return {}
    shifts = (2 * subject.margin * torch.linspace(-1, 1, _SHIFTS)).round().unique()
    by_capsule, means, spreads = [], [], []
    for (axis, factor), shift in product(enumerate(("shift_x", "shift_y")), shifts.tolist()):
        images = subject.transformed(subject.objects, **{factor: shift})
        after = subject.model.part_positions(to_float(images))
        assert after is not None
        moved = (after[0] - before[0])[..., axis]
        weights = (before[1] * after[1])[..., 0].clamp(min=1e-30)
        shares = weights / weights.sum()
        by_capsule.append((weights * moved).sum(0) / weights.sum(0))
        means.append((shares * moved).sum())
        spreads.append((shares * (moved - means[-1]).square()).sum().sqrt())
    return {
        "pose/shift": shifts,
        "pose/capsules": torch.stack(by_capsule).unflatten(0, (2, -1)),
        "pose/mean": torch.stack(means).view(2, -1),
        "pose/sd": torch.stack(spreads).view(2, -1),
    }


def _as_pictures(images: Tensor) -> Tensor:
    return (255 * images.clamp(0, 1)).round().to(torch.uint8)


_PROBES = (
    curves,
    rotation_by_scale,
    overlap,
    shuffled_patches,
    scored_images,
    reconstructions,
    polarisation,
    compactness,
    pose_against_shift,
)
