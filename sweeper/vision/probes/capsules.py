"""Probes of class vectors, decoders, routing and poses. Each skips a model that lacks its part."""

from itertools import product

import torch
from torch import Tensor

from sweeper.vision.data.geometry import centre, to_float
from sweeper.vision.layers.routing import largest_coupling
from sweeper.vision.probes.subject import Results, Subject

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
