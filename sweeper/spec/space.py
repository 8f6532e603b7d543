"""The values that an arm's options may take. Keys are flat, as in `training.lr`."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any, Self

from pydantic import BaseModel, model_validator

from sweeper.spec.components import component_of
from sweeper.spec.options import Frozen, Options
from sweeper.trainer import Trainer, trainer_for
from sweeper.user_code import is_well_formed

Point = dict[str, Any]
"""One value for each searched option."""


class Choice(BaseModel, frozen=True):
    values: list[Any]

    @property
    def count(self) -> float:
        return len(self.values)

    def at(self, position: int) -> Any:
        return self.values[position]

    def as_spec(self) -> Any:
        return list(self.values)

    def holds(self, value: Any) -> bool:
        return repr(value) in map(repr, self.values)


class Varied(Choice, frozen=True):
    """Values that are studied, not tuned: each gets a contestant. The first is the base."""

    def as_spec(self) -> Any:
        return {"vary": list(self.values)}


class Range(Options):
    """Inclusive. Whole numbers where `min` is an int."""

    min: int | float
    max: int | float
    log: bool = False
    step: int | float | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min > self.max:
            raise ValueError(f"min ({self.min}) is above max ({self.max}). Swap them.")
        if self.log and self.min <= 0:
            raise ValueError(f"a log range can't reach {self.min}. Raise min above 0, or drop log.")
        if self.step is not None and self.step <= 0:
            raise ValueError(f"step must be above 0; got {self.step}.")
        if self.log and self.step is not None:
            raise ValueError("a range takes log or step, not both. List the values instead.")
        return self

    @property
    def whole(self) -> bool:
        return isinstance(self.min, int)

    @property
    def count(self) -> float:
        """How many values there are; infinite for a continuous range."""
        if self.step is None and not self.whole:
            return math.inf
        return int((_exact(self.max) - _exact(self.min)) / _exact(self.step or 1)) + 1

    def at(self, position: int) -> int | float:
        value = _exact(self.min) + position * _exact(self.step or 1)
        return int(value) if self.whole else float(value)

    def as_spec(self) -> Any:
        return self.model_dump(exclude_defaults=True)

    def holds(self, value: Any) -> bool:
        if type(value) not in (int, float) or not self.min <= value <= self.max:
            return False
        if self.count == math.inf:
            return True
        return (_exact(value) - _exact(self.min)) % _exact(self.step or 1) == 0


def _exact(number: float) -> Decimal:
    """The number as typed, so that 0.1 + 0.2 is 0.3."""
    return Decimal(str(number))


class Space(Frozen):
    """The options of an arm or of one of its contestants, with every default written out."""

    kind: str = "model"
    """The key of the arm that says which trainer runs it."""
    target: str
    """That key's value: what is trained."""
    family: str
    """Within one family, options of one name mean the same thing."""
    fixed: dict[str, Any]
    searched: dict[str, Choice | Range]
    first_points: list[Point] = []
    """To try before any other. Each may leave some of the searched options to the sampler."""

    @property
    def trainer(self) -> Trainer:
        return trainer_for(self.kind)

    def axis(self, key: str) -> Choice | Range | None:
        """The values of an option, fixed or searched; None where the arm has no such option."""
        return Choice(values=[self.fixed[key]]) if key in self.fixed else self.searched.get(key)

    @property
    def size(self) -> float:
        """How many points the space has, before equivalent ones are merged."""
        return math.prod(axis.count for axis in self.searched.values())

    def point_at(self, index: int) -> Point:
        """The `index`th point of a finite space; the last option changes fastest."""
        positions = {}
        for key, axis in reversed(self.searched.items()):
            index, positions[key] = divmod(index, int(axis.count))
        return {key: axis.at(positions[key]) for key, axis in self.searched.items()}

    def grid(self) -> Iterator[Point]:
        return map(self.point_at, range(int(self.size)))

    def ablations(self) -> Iterator[Point]:
        """The base, made of each option's first value, and then one change at a time."""
        base = {key: axis.at(0) for key, axis in self.searched.items()}
        yield base
        for key, axis in self.searched.items():
            for position in range(1, int(axis.count)):
                yield {**base, key: axis.at(position)}

    def values(self, point: Point) -> dict[str, Any]:
        """Every option's value at a point."""
        return spelled_out({**point, **self.fixed}, self.trainer.components)

    @property
    def components(self) -> list[tuple[str, str]]:
        """Each that the arm may use: the last word of its key, such as `loss`, and its name."""
        return [
            (key.rpartition(".")[2], name)
            for key in self.trainer.components
            for name in _names(self.listed(key))
        ]

    def listed(self, key: str) -> list[Any]:
        """An option's values, or the ends of its range; none where the arm lacks the option."""
        axis = self.axis(key)
        return [axis.min, axis.max] if isinstance(axis, Range) else axis.values if axis else []

    def body(self, point: Point | None = None) -> dict[str, Any]:
        """The arm as a spec writes it: fixed at `point`, or else with its whole space."""
        flat = self.as_written(point)
        return {self.kind: self.target, **(nest(flat) if self.trainer.components else flat)}

    def as_written(self, point: Point | None = None) -> dict[str, Any]:
        """The same under flat keys."""
        flat = {key: as_fixed(value) for key, value in self.values(point or {}).items()}
        if point is None:
            searched = {key: axis.as_spec() for key, axis in self.searched.items()}
            flat = searched | flat | searched
        return flat

    @property
    def user_code(self) -> set[str]:
        """The `package.module:Name` of its target and of its components, and its scripts."""
        names = filter(is_well_formed, [self.target, *(name for _, name in self.components)])
        return {*names, *self.trainer.scripts(self)}

    @property
    def is_users_own(self) -> bool:
        return is_well_formed(self.target)


def arm_of(contestant: str) -> str:
    """`capsules` for `capsules[routing=uniform]`: the arm as the spec names it."""
    return contestant.partition("[")[0]


def as_fixed(value: Any) -> Any:
    return {"value": value} if isinstance(value, list | dict) else value


def spelled_out(values: Mapping[str, Any], components: Iterable[str]) -> dict[str, Any]:
    """With each whole component as its name and keywords, of which open ones take a first value."""
    flat = dict(values)
    for key in components:
        if isinstance(flat.get(key), dict):
            flat[key], keywords = component_of(flat[key])
            for name, written in keywords.items():
                first = written[0] if isinstance(written, list) else written
                if isinstance(written, dict):
                    first = written.get("value", written.get("min"))
                flat.setdefault(f"{key}.{name}", first)
    return flat


def _names(written: Any) -> Iterator[str]:
    """Wherever reading a spec would find the name of a component, however oddly it was stored."""
    if isinstance(written, dict):
        written = [written.get(key) for key in ("use", "vary", "value")]
    if isinstance(written, list):
        yield from (name for each in written for name in _names(each))
    elif isinstance(written, str):
        yield written


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    """A key that has others below it is a component's, and its value goes under `use`."""
    nested: dict[str, Any] = {}
    branches = {key[:end] for key in flat for end, letter in enumerate(key) if letter == "."}
    for key, value in flat.items():
        *groups, name = (f"{key}.use" if key in branches else key).split(".")
        place = nested
        for group in groups:
            place = place.setdefault(group, {})
        place[name] = value
    return nested


def distinct(values: Sequence[Any]) -> list[Any]:
    """Without repeats. Unlike a set, it takes lists and tells True from 1."""
    return list({repr(value): value for value in values}.values())
