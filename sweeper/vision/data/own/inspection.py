"""What a Dataset says about itself: how it normalises, and what its labels' numbers stand for.

A wrapper or a `target_transform` may change the numbers, and nothing says whether it does. So each
Dataset with named classes is watched while the items are read.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from torch.utils.data import ConcatDataset, Dataset, Subset

from sweeper.vision.data.own.classes import MERGED, Numbering

_DEPTH = 8
_LONGEST_PIPELINE = 50


@dataclass(frozen=True)
class Normalising:
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def undone(self, pixels: np.ndarray) -> np.ndarray:
        """Of [N, C, H, W]."""
        mean, std = np.array([self.mean, self.std], np.float32)[..., None, None]
        return pixels * std + mean


def listed_classes(dataset: Any) -> tuple[str, ...]:
    classes = getattr(dataset, "classes", None)
    if not isinstance(classes, list | tuple) or not all(isinstance(name, str) for name in classes):
        return ()
    return tuple(classes) if len(set(classes)) == len(classes) else ()


def names_in_fingerprint(dataset: Any) -> tuple[str, ...]:
    """Stored fingerprints hold these in place of the labels, so the rule can't change."""
    if isinstance(dataset, Subset):
        return names_in_fingerprint(dataset.dataset)
    if isinstance(dataset, ConcatDataset):
        return max(map(names_in_fingerprint, dataset.datasets))
    return () if getattr(dataset, "target_transform", None) else listed_classes(dataset)


def normalising(dataset: Any) -> Normalising | None:
    """That of the one Normalize among its transforms, whichever library's that is."""
    found = set()
    for held in held_by(dataset):
        if type(held).__name__ == "Normalize" and hasattr(held, "mean") and hasattr(held, "std"):
            mean, std = np.broadcast_arrays(*(np.ravel(each) for each in (held.mean, held.std)))
            found.add(Normalising(tuple(mean.tolist()), tuple(std.tolist())))
    return found.pop() if len(found) == 1 else None


def held_by(holder: Any, depth: int = _DEPTH) -> Iterator[Any]:
    """The Datasets and transforms that it holds, under any name."""
    if isinstance(holder, list | tuple | Mapping):
        members = holder.values() if isinstance(holder, Mapping) else holder
        if len(holder) > _LONGEST_PIPELINE and not isinstance(next(iter(members)), Dataset):
            members = ()
    elif depth == _DEPTH or callable(holder) or hasattr(type(holder), "__getitem__"):
        yield holder
        members = getattr(holder, "__dict__", {}).values()
    else:
        return
    for member in members if depth else ():
        yield from held_by(member, depth - 1)


@dataclass(frozen=True, eq=False)
class _Table:
    names: dict[str, str]
    """By number, as text."""
    classes: frozenset[str]

    @classmethod
    def of(cls, pairs: Iterable[tuple[Any, Any]]) -> "_Table":
        """From each class's name and number. Classes that share a number become one."""
        merged = defaultdict(set)
        for name, number in pairs:
            merged[int(number)].add(str(name))
        names = {str(number): MERGED.join(sorted(merged[number])) for number in sorted(merged)}
        return cls(names, frozenset(names.values()))


class _Said(NamedTuple):
    """The label that one Dataset gave an item."""

    table: _Table
    number: str


class LabelWatch:
    def __init__(self, dataset: Any, label_of: Callable[[Any], str | None]) -> None:
        """`label_of` finds the number in an item."""
        tables = ((held, _declared(held)) for held in held_by(dataset))
        self._named = {id(held): (held, table) for held, table in tables if table.names}
        self._label_of = label_of
        self._idle_hooks: list[Callable[[Any], Any]] = []
        self._said: list[_Said] = []
        self._items: list[list[_Said]] = []

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as stack:
            for held, table in self._named.values():
                own = getattr(held, "__dict__", {})
                folders = _of_folders(own, table)
                if "target_transform" in own and (folders or own["target_transform"]):
                    hook = self._hook(folders or table, own["target_transform"])
                    stack.enter_context(patch.object(held, "target_transform", hook))
            for kind in {type(held) for held, _ in self._named.values()}:
                stack.enter_context(patch.object(kind, "__getitem__", self._getter(kind)))
            yield

    def end_item(self) -> None:
        self._items.append(self._said)
        self._said = []

    def numbering(self, labels: Sequence[str]) -> Numbering:
        """For the labels that the items ended with."""
        found = []
        for pick in (_first_of_these_classes, operator.itemgetter(-1)):
            pairs = [(pick(said), n) for said, n in zip(self._items, labels, strict=True) if said]
            if (each := _observed(pairs)) and each.names.keys() >= set(labels):
                found.append(each)
        if found:
            # The outermost Dataset's word counts where the innermost bears it out.
            return found[-1] if found[0].names.items() <= found[-1].names.items() else found[0]
        tables = [table.names for _, table in self._named.values()]
        is_one = bool(tables) and all(names == tables[0] for names in tables)
        return Numbering(tables[0] if is_one else {}, "unseen")

    def _hook(self, table: _Table, transform: Callable[[Any], Any] | None) -> Callable[[Any], Any]:
        def hook(label: Any) -> Any:
            self._note(table, (None, label))
            return transform(label) if transform else label

        self._idle_hooks += [] if transform else [hook]
        return hook

    def _getter(self, kind: Any) -> Callable[[Any, Any], Any]:
        original = kind.__getitem__

        def getter(dataset: Any, row: Any) -> Any:
            item = original(dataset, row)
            if type(dataset) is kind and id(dataset) in self._named:
                transform = getattr(dataset, "target_transform", None)
                # Its table is of the labels before any transform.
                if not transform or transform in self._idle_hooks:
                    self._note(self._named[id(dataset)][1], item)
            return item

        return getter

    def _note(self, table: _Table, item: Any) -> None:
        if (number := self._label_of(item)) is not None and number in table.names:
            self._said.append(_Said(table, number))


def _declared(dataset: Any) -> _Table:
    if not hasattr(type(dataset), "__getitem__"):
        return _Table.of(())
    table = getattr(dataset, "class_to_idx", None)
    with suppress(TypeError, ValueError):
        if isinstance(table, Mapping) and table:
            return _Table.of(table.items())
    return _Table.of((name, number) for number, name in enumerate(listed_classes(dataset)))


def _of_folders(attributes: Mapping[str, Any], declared: _Table) -> _Table | None:
    """An ImageFolder's labels are fixed when it is made, whatever its `class_to_idx` says later."""
    if not {"samples", "root", "loader"} <= attributes.keys():
        return None
    try:
        root, samples = attributes["root"], attributes["samples"]
        pairs = {(Path(path).relative_to(root).parts[0], int(number)) for path, number in samples}
    except (TypeError, ValueError):
        return None
    found, names = _Table.of(pairs), {name for name, _ in pairs}
    if len(names) < len(pairs) or not names <= {*MERGED.join(declared.classes).split(MERGED)}:
        return None
    is_as_declared = all(name in declared.names.get(str(n), "").split(MERGED) for name, n in pairs)
    return declared if is_as_declared else found


def _first_of_these_classes(said: Sequence[_Said]) -> _Said:
    """A wrapper often copies the classes of what it wraps, and not the way they are numbered."""
    classes = said[-1].table.classes
    return next(each for each in said if classes <= each.table.classes)


def _observed(pairs: Sequence[tuple[_Said, str]]) -> Numbering | None:
    """From what a Dataset said of each item, and the label that the item ended with."""
    unchanged = sum(said.number == label for said, label in pairs)
    outcomes = {(said.table.names[said.number], label) for said, label in pairs}
    if unchanged < len(pairs) and len(dict(outcomes)) == len(outcomes):
        return Numbering(_Table.of(outcomes).names, "relabelled")
    # Where the images of one class end with several labels, noise was added to them.
    if 2 * unchanged <= len(pairs):
        return None
    known = {pair for table in {said.table for said, _ in pairs} for pair in table.names.items()}
    if not len(known) == len(dict(known)) == len({name for _, name in known}):
        raise ValueError(
            "it joins Datasets whose `classes` differ, or whose `class_to_idx` does, so a label "
            "would have two meanings. Give them one `class_to_idx`"
        )
    return Numbering(_Table.of((name, number) for number, name in known).names, "declared")
