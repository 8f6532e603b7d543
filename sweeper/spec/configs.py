"""Which points of a contestant's space are distinct configs, and which of those can be built."""

import hashlib
import json
import math
import random
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from sweeper.errors import InputError, UnbuildableError
from sweeper.spec.search import SAMPLERS
from sweeper.spec.seeds import derive_seed
from sweeper.spec.space import Choice, Point, Range
from sweeper.spec.sweep import Sweep

LISTABLE = 20_000
"""Spaces up to this size are listed; larger ones are sampled."""
DRAWS = 2_000
_COMPLETIONS = 50


class Configs:
    def __init__(self, sweep: Sweep, contestant: str) -> None:
        self._sweep, self._name, self._space = sweep, contestant, sweep.contestants[contestant]
        self._trainer = self._space.trainer
        self._costs: dict[str, dict[str, float] | str] = {}

    def identify(self, point: Point) -> str:
        """An id shared by points that differ only in options without effect."""
        identity = self._trainer.identity(self._sweep, self._name, point)
        text = json.dumps(identity, sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    def costs(self, point: Point) -> dict[str, float]:
        """The `cost/` metrics known before training; raises UnbuildableError."""
        values = self._space.values(point).items()
        options = {key: value for key, value in values if not key.startswith("training.")}
        key = json.dumps(options, sort_keys=True)
        if key not in self._costs:
            try:
                self._costs[key] = self._trainer.costs(self._sweep, self._name, point)
            except InputError as error:
                # Only the words are kept: the error's frames hold a whole model.
                self._costs[key] = str(error)
                raise UnbuildableError(str(error)) from error
        costs = self._costs[key]
        if isinstance(costs, str):
            raise UnbuildableError(costs)
        return costs

    @property
    def is_listed(self) -> bool:
        """Whether `points` gives every point."""
        return self._sweep.search.runs_in_full or self._space.size <= LISTABLE

    def points(self, *purpose: int | str) -> Iterator[Point]:
        """Grid and ablation in their order; other spaces shuffled, or sampled if too large."""
        space, search = self._space, self._sweep.search
        if listing := SAMPLERS[search.sampler].listing:
            return listing(space)
        rng = random.Random(derive_seed(search.seed, self._name, *purpose))
        if self.is_listed:
            return map(space.point_at, rng.sample(range(int(space.size)), int(space.size)))
        return (
            {key: _draw(axis, rng) for key, axis in space.searched.items()} for _ in range(DRAWS)
        )

    def buildable(self) -> Iterator[Point]:
        for point in self.points():
            with suppress(UnbuildableError):
                self.identify(point)
                self.costs(point)
                yield point

    def check_first_points(self) -> None:
        """Each must be buildable with some values of the options that it leaves out."""
        for first in self._space.first_points:
            for point in islice(self.points(), _COMPLETIONS):
                try:
                    self.identify(point | first)
                    self.costs(point | first)
                    break
                except UnbuildableError as error:
                    reason = error
            else:
                raise InputError(f"search.start_from: {self._name} can't build a config: {reason}")

    def check_not_empty(self) -> None:
        ablation = self._sweep.search.sampler == "ablation"
        reason = None
        for point in self.points():
            try:
                self.identify(point)
                self.costs(point)
                return
            except UnbuildableError as error:
                reason = reason or error
            if ablation:
                raise InputError(
                    f"arms.{self._name}: the base can't be built: {reason}"
                ) from reason
        raise InputError(f"arms.{self._name}: no config can be built: {reason}") from reason


def _draw(axis: Choice | Range, rng: random.Random) -> Any:
    if isinstance(axis, Range) and axis.log:
        value = math.exp(rng.uniform(math.log(axis.min), math.log(axis.max)))
        return round(value) if axis.whole else min(max(value, axis.min), axis.max)
    if isinstance(axis, Range) and axis.count == math.inf:
        return rng.uniform(axis.min, axis.max)
    return axis.at(rng.randrange(int(axis.count)))
