"""The data of a sweep, with the images that its stored scores are of."""

from collections.abc import Sequence
from pathlib import Path

from sweeper.errors import InputError
from sweeper.record.snapshot import Header
from sweeper.spec.space import arm_of
from sweeper.spec.sweep import Sweep
from sweeper.user_code.references import references_in
from sweeper.vision import data as datasets
from sweeper.vision.data.loading import image_digests
from sweeper.vision.data.own.datasets import NORMALIZE_UNDONE
from sweeper.vision.problem import problem_of
from sweeper.vision.suite import Entry

_PRETRAINED = ("training.weights", "weights", "pretrained")
"""Sweeper's option, and the keywords of torchvision's and timm's models."""


def load_for(
    sweep: Sweep, header: Header | None, folder: Path | None, later: Sequence[Entry] = ()
) -> datasets.Data:
    """`header` is the stored one, if there are trials. `later` sets come beside the sweep's own."""
    options = datasets.DataOptions.parse(sweep.data, "data")
    data = datasets.load(
        options, folder, later, problem_of(header.sweep).unchecked_sets if header else ()
    )
    if header is None:
        _check_pretrained_models_get_their_input(sweep, data)
    elif data.fingerprint == header.fingerprint and references_in(sweep.data):
        _check_same_classes(header, data)
    return data


def _check_pretrained_models_get_their_input(sweep: Sweep, data: datasets.Data) -> None:
    undone = [warning for warning in data.warnings if warning.endswith(NORMALIZE_UNDONE)]
    for name, space in sweep.contestants.items():
        if undone and space.is_users_own and any(any(space.listed(key)) for key in _PRETRAINED):
            raise InputError(
                f"arms.{arm_of(name)}: it starts from trained weights, which may expect the "
                f"Normalize of {undone[0].removesuffix(f': {NORMALIZE_UNDONE}')}, but models get "
                "pixels from 0 to 1. Move Normalize out of the Dataset and into the model."
            )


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
