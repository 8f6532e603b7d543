"""Which objects go to which split: classes in proportion, whole groups, folds, a held-out domain.

A stored sweep makes its splits again from its files, so these rules can never change.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import AfterValidator
from torch import Tensor

from sweeper.vision.data.objects import Objects, fixed_draws, sample_rows
from sweeper.vision.task import DOMAIN, GROUP


def _as_name(value: Any) -> str | None:
    if isinstance(value, list | tuple | dict) or value is True:
        raise ValueError("should be one name")
    return None if value is None or value is False or value == "none" else str(value)


Name = Annotated[Any, AfterValidator(_as_name)]
"""Of a domain or a column. Any other option would read `NO` or `off` as nothing."""


@dataclass(frozen=True)
class Division:
    """What a `data` block asks of the splits."""

    folds: int | None = None
    fold: int = 0
    hold_out: str | None = None

    def fold_rows(self, objects: Objects) -> tuple[Tensor, Tensor]:
        """The rows of this fold, and all the others."""
        assert self.folds
        is_tested = _dealt(objects, torch.arange(len(objects)), [1] * self.folds) == self.fold
        if is_tested.all() or not is_tested.any():
            units = "groups" if GROUP in objects.groups else "images"
            raise ValueError(f"it has too few {units} for {self.folds} folds")
        return is_tested.nonzero()[:, 0], (~is_tested).nonzero()[:, 0]


def carved(objects: Objects, rows: Tensor, shares: dict[str, float]) -> dict[str, Tensor]:
    """`rows`, divided among the named splits and `train`. Shares are of all the objects."""
    if objects.groups and shares:
        sizes = [share * len(objects) for share in shares.values()]
        pile = _dealt(objects, rows, [max(1, len(rows) - sum(sizes)), *sizes])
        return {name: rows[pile == number] for number, name in enumerate(["train", *shares])}
    splits, classes = {}, len(objects.labels.unique())
    for name, share in shares.items():
        count = max(classes, round(share * len(objects)))
        splits[name] = rows[sample_rows(objects.labels[rows], count)] if len(rows) else rows
        rows = rows[~torch.isin(rows, splits[name])]
    return splits | {"train": rows}


def without_domain(
    splits: dict[str, Objects], domain: int
) -> tuple[dict[str, Objects], Objects, int]:
    """The other domains' splits, the whole of that one, and how many objects are in neither.

    Those share a group with the held-out domain, which would no longer be unseen.
    """
    is_unseen = {name: each.groups[DOMAIN] == domain for name, each in splits.items()}
    unseen = Objects.joined([splits[s].where(rows) for s, rows in is_unseen.items() if rows.any()])
    by = GROUP if GROUP in unseen.groups else DOMAIN
    is_kept = {s: ~torch.isin(each.groups[by], unseen.groups[by]) for s, each in splits.items()}
    kept = {name: splits[name].where(rows) for name, rows in is_kept.items() if rows.any()}
    if "train" not in kept or len(kept["train"].labels.unique()) < 2:
        without = "the groups of the held-out domain" if by == GROUP else "the held-out domain"
        raise ValueError(f"without {without}, it has fewer than two classes to train on")
    return kept, unseen, sum(map(len, splits.values())) - sum(map(len, [*kept.values(), unseen]))


def _dealt(objects: Objects, rows: Tensor, sizes: Sequence[float]) -> Tensor:
    """The pile of each of the rows, for piles of about those relative sizes.

    Groups are dealt from the largest down, each to the pile that is shortest of its classes.
    """
    groups = objects.groups[GROUP][rows] if GROUP in objects.groups else rows
    names, groups = groups.unique(return_inverse=True)
    strata, classes = _strata(objects, rows, groups)
    groups_left = np.bincount(strata.indices)
    held, size = np.zeros((len(sizes), strata.shape[1])), np.array(sizes)
    piles = np.empty(len(names), np.int64)
    luck = fixed_draws("deal", names, 1)[:, 0]
    for group in np.lexsort((luck.numpy(), -groups.bincount().numpy())):
        own = slice(*strata.indptr[group : group + 2])
        kinds, shares = strata.indices[own], strata.data[own]
        # How much the piles' squared distance from their sizes would grow.
        cost = ((2 * held[:, kinds] + shares) * shares).sum(axis=1) / size
        # The last groups of a class go to the piles that have none of it yet.
        lacks = held[:, kinds] == 0
        is_scarce = (kinds < classes) & (groups_left[kinds] <= lacks.sum(axis=0))
        piles[group] = np.lexsort((cost.round(15), -lacks[:, is_scarce].sum(axis=1)))[0]
        held[piles[group], kinds] += shares
        groups_left[kinds] -= 1
    return torch.from_numpy(piles)[groups]


def _strata(objects: Objects, rows: Tensor, groups: Tensor) -> tuple[Any, int]:
    """Sparse [groups, strata]: each group's share of each class, of each class within a domain,
    and of all the images. With it, the number of classes."""
    from scipy.sparse import csr_array, hstack  # slow to import

    labels = objects.labels[rows]
    classes = int(labels.max()) + 1
    cells = [labels + classes * objects.groups[DOMAIN][rows]] if DOMAIN in objects.groups else []
    blocks = [
        csr_array((1 / kind.bincount()[kind].numpy(), (groups.numpy(), kind.numpy())))
        for kind in (labels, *cells, torch.zeros_like(labels))
    ]
    return hstack(blocks, format="csr"), classes
