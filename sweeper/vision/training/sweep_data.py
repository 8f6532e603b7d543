"""The data of a sweep, with the images that its stored scores are of."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from sweeper.errors import InputError
from sweeper.record.snapshot import Header, Snapshot
from sweeper.spec.sweep import Sweep
from sweeper.user_code.references import check_trusted, references_in
from sweeper.vision import data as datasets
from sweeper.vision.data.loading import image_digests
from sweeper.vision.data.own.decoded import old_reading
from sweeper.vision.data.shifts.own import shift_traces
from sweeper.vision.models.model import Model
from sweeper.vision.problem import problem_of
from sweeper.vision.suite import Entry
from sweeper.vision.training.scoring import in_batches_that_fit


def load_for(
    sweep: Sweep, header: Header | None, folder: Path | None, later: Sequence[Entry] = ()
) -> datasets.Data:
    """`header` is the stored one, if there are trials. `later` sets come beside the sweep's own."""
    options = datasets.DataOptions.parse(sweep.data, "data")
    problem = problem_of(header.sweep) if header else None
    token = old_reading.set(bool(problem and problem.old_reading))
    try:
        data = datasets.load(options, folder, later, problem.unchecked_sets if problem else ())
    finally:
        old_reading.reset(token)
    if header and data.fingerprint == header.fingerprint and references_in(sweep.data):
        _check_same_classes(header, data)
    return data


def _check_same_classes(header: Header, data: datasets.Data) -> None:
    """The fingerprint has the numbers that a Dataset gives, and not always what they mean."""
    digests = image_digests(data)
    for metric, scored in data.scored.items():
        is_read = scored.saved_as or metric.endswith("/clean")
        if is_read and header.digests.get(metric, digests[metric]) != digests[metric]:
            raise InputError(
                f"The images or labels of {metric} have changed since models of "
                f"{header.sweep.name!r} were scored on them. Give the set a new name, or start a "
                "new sweep with `--set name=NEW`."
            )


def scored_images(
    snapshot: Snapshot, metric: str, folder: Path | None, trust_code: bool, attacked: Model | None
) -> tuple[Tensor, Tensor]:
    """The very images that a set was scored on, made again and checked against the record.

    They are float32 [N, C, H, W], with labels [N] or, for pairs, [N, K].
    """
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
