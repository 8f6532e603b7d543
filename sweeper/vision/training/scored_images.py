"""The very images that a set was scored on, made again and checked against the record."""

from pathlib import Path

import torch
from torch import Tensor

from sweeper.errors import InputError
from sweeper.record.snapshot import Snapshot
from sweeper.user_code.references import check_trusted, references_in
from sweeper.vision.data.loading import image_digests
from sweeper.vision.data.shifts.own import shift_traces
from sweeper.vision.models.model import Model
from sweeper.vision.problem import problem_of
from sweeper.vision.training.scoring import in_batches_that_fit
from sweeper.vision.training.sweep_data import load_for


def scored_images(
    snapshot: Snapshot, metric: str, folder: Path | None, trust_code: bool, attacked: Model | None
) -> tuple[Tensor, Tensor]:
    """float32 images [N, C, H, W], and labels [N] or, for pairs, [N, K]."""
    header, sweep = snapshot.header, snapshot.sweep
    later = [] if metric in problem_of(sweep).accuracies else problem_of(sweep).later_sets
    check_trusted(references_in([sweep.data, *later]), trust_code)
    data = load_for(sweep, header, folder, later)
    scored = data.scored[metric]
    changed = header.changed_data(image_digests(data), shift_traces({metric: scored}))
    if data.fingerprint != header.fingerprint or metric in changed:
        raise InputError(
            f"data: these files don't give the images that {sweep.name!r} was scored on for "
            f"{metric}. Give the folder that the sweep read as `data`, and undo any edit to the "
            "code that makes them."
        )
    with torch.no_grad():
        images = in_batches_that_fit(
            lambda size: torch.cat(list(scored.batches(size, attacked))), torch.device("cpu")
        )
    return images, scored.labels.squeeze(1)
