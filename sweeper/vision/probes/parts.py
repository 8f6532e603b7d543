"""Objects that overlap, objects cut up, and the scored images that the report shows."""

import torch
from torch import Tensor

from sweeper.vision.data.geometry import centre, overlay, place
from sweeper.vision.data.objects import fixed_draws, rows_of_other_classes
from sweeper.vision.probes.subject import Results, Subject

GRIDS = (1, 2, 3, 4)
MAX_MISSED = 400
EXAMPLES = 8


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
