"""Accuracy as one affine factor, or two, grows."""

import torch

from sweeper.vision.probes.subject import Results, Subject

ROTATIONS = (-180, -150, -120, -90, -60, -45, -30, -15, 0, 15, 30, 45, 60, 90, 120, 150, 180)
SCALES = (0.4, 0.55, 0.7, 0.85, 1.0, 1.15, 1.3, 1.5, 1.75, 2.0, 2.5, 3.0, 4.0)
SHEARS = (-2.0, -1.5, -1.0, -0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0)
SHIFT_STEPS = (-8, -6, -4, -3, -2, -1, 0, 1, 2, 3, 4, 6, 8)
MAP_ROTATIONS = (-60, -45, -30, -15, 0, 15, 30, 45, 60)
MAP_SCALES = (0.6, 0.8, 1.0, 1.2, 1.4)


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
