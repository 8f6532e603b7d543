"""Tables of trained configs, as search spaces whose true scores are known."""

import csv
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from benchmarks.search.make_tables import FOLDER, PERCENTS

_MODEL = "benchmarks.verdicts.tables:network"
_OPTIONS = "abcdefghi"


def network(channels, classes, image_size, **options):
    """Never trained. Its keywords are a config's values, or its places along a table's axes."""
    from torch import nn

    return nn.Sequential(nn.Flatten(), nn.Linear(channels * image_size**2, classes))


@dataclass(frozen=True)
class Table:
    name: str
    values: list[list[Any]]
    """Of each option."""
    curves: np.ndarray
    """[*options, seed, evaluation]; NaN where a config has fewer seeds, or has diverged."""
    is_loss: bool = False

    @property
    def is_ordered(self) -> list[bool]:
        """For each option, whether it is a number, which a spec may give a range."""
        return [not isinstance(each[0], str) for each in self.values]

    @property
    def metric(self) -> str:
        return "test/clean/log_loss" if self.is_loss else "test/clean"

    def arm(self, half: int | None = None) -> dict[str, Any]:
        """The whole table, or the half with the first or the last values of its first option."""
        values = [range(count) for count in self.curves.shape[:-2]]
        if half is not None:
            middle = len(values[0]) // 2
            values[0] = values[0][middle:] if half else values[0][:middle]
        axes = [
            {"min": each[0], "max": each[-1]} if is_ordered and len(each) > 2 else list(each)
            for each, is_ordered in zip(values, self.is_ordered, strict=True)
        ]
        return {"model": _MODEL, **dict(zip(_OPTIONS, axes, strict=False))}

    def place(self, options: dict[str, Any]) -> tuple[int, ...]:
        return tuple(options[key] for key in _OPTIONS[: len(self.values)])

    def runs_at(self, place: tuple[int, ...]) -> np.ndarray:
        """[seed, evaluation]: the runs that a config has."""
        runs = self.curves[place]
        begun = ~np.isnan(runs[:, 0])
        return runs[begun] if begun.any() else runs

    def run(self, options: dict[str, Any], seed: int) -> list[float]:
        runs = self.runs_at(self.place(options))
        return runs[seed % len(runs)].tolist()

    def truth(self, options: dict[str, Any]) -> float:
        return float(np.nan_to_num(self.runs_at(self.place(options))[:, -1]).mean())


class Listed(Table):
    """Its arm lists each option's own values, as a user would, and not their places."""

    @classmethod
    def of(cls, table: Table) -> Self:
        return cls(**vars(table))

    def arm(self) -> dict[str, Any]:
        return {"model": _MODEL, **dict(zip(_OPTIONS, self.values, strict=False))}

    def place(self, options: dict[str, Any]) -> tuple[int, ...]:
        return tuple(map(list.index, self.values, super().place(options)))


def public_table(path: Path) -> Table:
    """From an .npz with `options`, `scores` and `better`, which is `higher` or `lower`.

    `options` is JSON with each option's values. `scores` has an axis for each, then the seed.
    """
    stored = np.load(path)
    options, is_loss = json.loads(str(stored["options"])), str(stored["better"]) == "lower"
    scores = stored["scores"].astype(float)
    is_percent = not is_loss and np.nanmax(scores) > 1
    curves = scores[..., None] / (100 if is_percent else 1)
    return Table(path.stem, list(options.values()), curves, is_loss)


def own_table(name: str) -> Table:
    """One of those that `benchmarks.search.make_tables` trained, which have learning curves."""
    with (FOLDER / f"{name}.csv").open(newline="") as file:
        heading, *rows = csv.reader(file)
    width = heading.index("state")
    values = [list(dict.fromkeys(row[at] for row in rows)) for at in range(width)]
    curves = np.full(
        (*map(len, values), len(rows) // math.prod(map(len, values)), len(PERCENTS)), np.nan
    )
    for number, row in enumerate(rows):
        place = tuple(each.index(value) for each, value in zip(values, row, strict=False))
        scores = list(map(float, row[width + 1 :]))
        curves[place][number // math.prod(map(len, values)), : len(scores)] = scores
    rate = heading.index("training.lr")
    values[rate] = list(map(float, values[rate]))
    return Table(name, values, curves)
