"""Calling the function that gives a user's Datasets."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from sweeper.errors import InputError
from sweeper.spec.seeds import derive_seed
from sweeper.user_code import Keywords, describe_error, import_reference
from sweeper.vision.data.sources.custom.contents import SPLIT_NAMES, UNSPLIT
from sweeper.vision.generators import forked_generators
from sweeper.vision.switches import kept_apart

_WANTED = "a Dataset of (image, label), or a dict of them under train, val and test"


def keywords_of(reference: str) -> Keywords:
    target = import_reference(reference)
    return Keywords(target if _is_maker(target) else lambda: None)


def open_datasets(reference: str, keywords: Mapping[str, Any], path: str = "") -> dict[str, Any]:
    """By split. `path` is where the spec has the keywords."""
    found, signature = import_reference(reference), keywords_of(reference)
    arguments = signature.arguments(signature.check(keywords, path))
    if _is_maker(found):
        # Seeded, so that a `random_split` falls the same way each time the sweep is run.
        with seeded("open"), blaming(reference):
            found = found(**arguments)
    if not isinstance(found, Mapping):
        return {UNSPLIT: _checked(found, reference)}
    splits = {SPLIT_NAMES.get(str(key).lower(), UNSPLIT): each for key, each in found.items()}
    if UNSPLIT in splits or len(splits) != max(1, len(found)):
        keys = ", ".join(map(str, found)) or "nothing"
        raise InputError(f"{reference} gave a dict of {keys:.80}. It should give {_WANTED}.")
    return {split: _checked(splits[split], reference) for split in sorted(splits)}


def _is_maker(target: Any) -> bool:
    return isinstance(target, type) or (callable(target) and not hasattr(target, "__getitem__"))


def _checked(dataset: Any, reference: str) -> Any:
    has_items = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    if isinstance(dataset, DataLoader):
        fault = "a DataLoader. Give its Dataset, or a Subset of it, since Sweeper makes the batches"
    elif isinstance(dataset, IterableDataset | Iterator):
        fault = "items that can only be iterated. Give `list(...)` of them"
    elif not has_items or isinstance(dataset, tuple | str | Tensor | np.ndarray):
        fault = f"{kind_of(dataset)}. It should give {_WANTED}"
    elif not len(dataset):
        fault = "an empty Dataset"
    else:
        return dataset
    raise InputError(f"{reference} gave {fault}.")


def kind_of(value: Any) -> str:
    length = f" of {len(value)}" if isinstance(value, tuple | list) else ""
    return "None" if value is None else f"a {type(value).__name__}{length}"


@contextmanager
def seeded(*purpose: str) -> Iterator[None]:
    """Standard output is kept for the command's own, which may be JSON."""
    seed = derive_seed("dataset", *purpose)
    with forked_generators(seed), kept_apart(), redirect_stdout(sys.stderr):
        yield


@contextmanager
def blaming(what: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise InputError(f"{what} raised {describe_error(error)}") from error
