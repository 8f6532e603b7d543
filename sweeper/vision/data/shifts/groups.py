"""Entries of `data.score` that stand for several sets: levels and groups."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import Field, field_validator

from sweeper.spec.options import OpenOptions, complaint, one_is_a_list
from sweeper.vision.data.operations import CORRUPTIONS, SUITE
from sweeper.vision.data.shifts.shift import Shift
from sweeper.vision.metrics import CALIBRATION, WORST
from sweeper.vision.suite import Entry, level_name, listed_options

_LEVEL = re.compile(r"(?!.*\.\.)[\w-]([\w.-]{0,62}[\w-])?", re.ASCII)
_Names = Annotated[tuple[str, ...], one_is_a_list(str)]


class Levels(Shift, OpenOptions):
    """A set with a list in one option. `sweeper.vision.suite` takes it apart."""

    @classmethod
    def read(cls, entry: Entry, single: Callable[[Entry], Shift]) -> Self:
        option, *others = listed_options(entry)
        if others:
            raise complaint(
                others[0],
                f"only one option of a set can hold a list, and {option} does. Write a set for "
                "each value, and join them in a group with `of`.",
            )
        if option == "name":
            raise complaint(option, "a set has one name. Its levels are named by their values.")
        values = list(entry[option])
        levels = [single({**entry, option: value}).model_dump(mode="json") for value in values]
        if not levels:
            raise complaint(option, "list at least one level.")
        names = [level_name(value) for value in values]
        for name, level in zip(names, levels, strict=True):
            if not _LEVEL.fullmatch(name) or name in (WORST, *CALIBRATION):
                raise complaint(
                    option,
                    f"a level is named by its value, and {name!r:.80} can't be a name. Write a "
                    "set for each value, and join them in a group with `of`.",
                )
            if levels.count(level) > 1 or [n.lower() for n in names].count(name.lower()) > 1:
                raise complaint(option, f"{name} is listed twice.")
        # A default that follows the level, as a step follows epsilon, can't be written out.
        shared = {
            key: values if key == option else value
            for key, value in levels[0].items()
            if key == option or all(level[key] == value for level in levels)
        }
        return cls.model_validate(shared)


class Group(Shift):
    name: str
    of: _Names = Field(min_length=1)

    @field_validator("of")
    @classmethod
    def _each_once(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"{name} is listed twice.")
        return names


class CorruptionGroup(Group):
    """The shipped group, which brings its members with it."""

    name: str = "corruptions"
    of: _Names = Field(SUITE, min_length=1)
    severity: Any = Field(default_factory=lambda: [1, 2, 3, 4, 5])

    @field_validator("of")
    @classmethod
    def _all_corruptions(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return cls._each_once(tuple(CORRUPTIONS.find(name)[0] for name in names))

    @field_validator("severity")
    @classmethod
    def _from_one_to_five(cls, severity: Any) -> Any:
        each = list(severity) if isinstance(severity, list | tuple) else [severity]
        is_valid = all(type(value) is int and 1 <= value <= 5 for value in each)
        if not (each and is_valid and len(set(each)) == len(each)):
            raise ValueError("should be a whole number from 1 to 5, or a list of different ones")
        return severity
