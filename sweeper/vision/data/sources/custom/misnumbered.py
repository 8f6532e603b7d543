"""Whether a set's images contradict the classes that its bare numbers were taken for."""

from collections.abc import Sequence

import numpy as np
from torch.nn import functional as F

from sweeper.vision.data.geometry import centre
from sweeper.vision.data.objects import Objects
from sweeper.vision.data.sources.custom.class_names import NAME_THEM, Numbering, are_words

_LOOKED_AT, _GRID = 3000, 12
_AS_WELL = 0.8
"""Of the accuracy on the training images themselves. A mere shift fits no numbering so well."""
_SIGMAS = 3


def check_numbers(
    numbering: Numbering | None, scored: Objects, train: Objects, names: Sequence[str]
) -> None:
    """Raises a ValueError. Numbers that are the classes' very names are taken at their word."""
    if numbering is None or numbering.names:
        return
    # An ImageFolder sorts even numbers as text, which puts 10 before 2.
    may_be_sorted_as_text = numbering.basis == "unseen" and sorted(names) != list(names)
    if (are_words(names) or may_be_sorted_as_text) and (found := _better_class(scored, train)):
        taken, better = (names[label] for label in found)
        raise ValueError(
            f"it seems to number its classes unlike the training set: the images whose label means "
            f"{taken!r} there look like {better!r}. {NAME_THEM}"
        )


def _better_class(scored: Objects, train: Objects) -> tuple[int, int] | None:
    """A class of the set, and the one that it is far more like under another numbering.

    Each image is given the class whose mean training image is nearest.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import

    side, count = train.images.shape[-1], int(max(train.labels.max(), scored.labels.max())) + 1
    train, scored = train.sample(_LOOKED_AT), scored.sample(_LOOKED_AT)
    ours, theirs = _thumbnails(train, side), _thumbnails(scored, side)
    classes = train.labels.unique().numpy()
    means = np.stack([ours[train.labels.numpy() == label].mean(axis=0) for label in classes])

    def confusion(thumbnails: np.ndarray, objects: Objects) -> np.ndarray:
        nearest = classes[(2 * thumbnails @ means.T - (means**2).sum(axis=1)).argmax(axis=1)]
        cells = objects.labels.numpy() * count + nearest
        return np.bincount(cells, minlength=count**2).reshape(count, count)

    usual, found = confusion(ours, train), confusion(theirs, scored)
    recall, sizes = usual.diagonal() / usual.sum(axis=1).clip(1), found.sum(axis=1)
    given, best = linear_sum_assignment(found, maximize=True)
    moved = (given != best) & (sizes > 0)
    given, best = given[moved], best[moved]
    before, after = found[given, given].sum(), found[given, best].sum()
    is_clear = after > 2 * before and after - before > _SIGMAS * np.sqrt(after + before)
    if not is_clear or after < _AS_WELL * (recall[best] * sizes[given]).sum():
        return None
    clearest = found[given, best].argmax()
    return int(given[clearest]), int(best[clearest])


def _thumbnails(objects: Objects, side: int) -> np.ndarray:
    parts = objects.images.split(64)
    small = [F.adaptive_avg_pool2d(centre(part, side).float(), _GRID).flatten(1) for part in parts]
    return np.concatenate(small)
