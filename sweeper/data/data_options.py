"""The `data` block of a spec."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    SerializeAsAny,
    field_serializer,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from sweeper.data.catalog import SCORED_SETS, TRAINING_SETS
from sweeper.data.shifts.shift import Shift
from sweeper.data.sources.source import MAX_SIZE, Source, Traits
from sweeper.errors import suggest
from sweeper.options import Options


def _look_up(entry: Any, table: Mapping[str, type[Options]]) -> Any:
    """The options of the set that a name, a path, or a mapping with `set` stands for."""
    if isinstance(entry, Options):
        return entry
    if isinstance(entry, str | Path):
        is_path = isinstance(entry, Path) or "/" in entry or entry.lower().endswith(".npz")
        entry = {"path": str(entry)} if is_path else {"set": entry}
    if not isinstance(entry, Mapping):
        raise ValueError("should be the name of a set, or a mapping with `set`")
    name = entry.get("set", "own" if "path" in entry else entry.get("name"))
    if name is None:
        raise ValueError(f"needs a `set`. Choose from: {', '.join(table)}.")
    if str(name).lower() not in table:
        raise ValueError(f"unknown set {name!r}. {suggest(name, table)}")
    return table[name.lower()].model_validate({**entry, "set": name.lower()})


def _training_set(entry: Any) -> Source:
    return _look_up(entry, TRAINING_SETS)


def _scored_set(entry: Any) -> Shift:
    return _look_up(entry, SCORED_SETS)


def _default_shift(given: dict[str, Any]) -> int:
    traits = given["train"].known_traits()
    margin = max(0, given["canvas"] - traits.size) // 2 if traits else 0
    return min(given["train"].default_shift, margin)


def _default_score(given: dict[str, Any]) -> tuple[Shift, ...]:
    traits = given["train"].known_traits()
    usual = map(_scored_set, given["train"].default_score())
    return tuple(entry for entry in usual if entry.smallest_canvas(traits.size) <= given["canvas"])


class DataOptions(Options):
    """The defaults of canvas, shift and score follow the training set and fit the canvas."""

    train: Annotated[Source, BeforeValidator(_training_set)] = _training_set("mnist")
    canvas: int = Field(
        default_factory=lambda given: given["train"].default_canvas(), ge=1, le=MAX_SIZE
    )
    shift: int = Field(default_factory=_default_shift, ge=0)
    score: tuple[Annotated[SerializeAsAny[Shift], BeforeValidator(_scored_set)], ...] = Field(
        default_factory=_default_score
    )
    train_size: Annotated[int, Field(ge=2)] | Literal["all"] = "all"
    score_size: Annotated[int, Field(ge=1)] | Literal["all"] = "all"

    def metrics(self) -> list[str]:
        """The names of the accuracies, validation first."""
        return [
            f"{split}/{name}"
            for split in ("val", "test")
            for name in ("clean", *(entry.name for entry in self.score if split in entry.splits()))
        ]

    def zero_shot(self) -> list[str]:
        """The scored sets that show more objects at once than training does."""
        trained = self.train.labels_per_image
        return [entry.name for entry in self.score if entry.labels_per_image > trained]

    def local_paths(self) -> list[Path]:
        """The user's own files and folders, as the spec spells them."""
        entries: tuple[Source | Shift, ...] = (self.train, *self.score)
        return list(dict.fromkeys(path for entry in entries for path in entry.local_paths()))

    def misfits(self, traits: Traits | None) -> Iterator[tuple[str, str]]:
        """Each key that doesn't suit training objects with these traits, and why."""
        for entry in self.score:
            if objection := entry.objection(self.train, traits):
                yield "score", objection
        if traits is None:
            return
        needs = {"the training set": traits.size}
        needs |= {entry.name: entry.smallest_canvas(traits.size) for entry in self.score}
        for name, smallest in needs.items():
            if smallest > self.canvas:
                yield "canvas", f"{self.canvas} is too small: {name} needs {smallest} or more."
        # Small overhangs are usual: MNIST is often shifted by 2 pixels on its own 28.
        most = (self.canvas - traits.size) // 2 + traits.size // 7
        if self.shift > most:
            complaint = f"{self.shift} would push objects off a canvas of {self.canvas}"
            yield "shift", f"{complaint}; use at most {most}, or a larger canvas."

    @field_validator("score", mode="before")
    @classmethod
    def _one_set_is_a_list_of_one(cls, score: Any) -> Any:
        return [score] if isinstance(score, str | Mapping) else score

    @field_validator("score")
    @classmethod
    def _names_differ(cls, score: tuple[Shift, ...]) -> tuple[Shift, ...]:
        # Names become file names, which some systems compare without case.
        names = [entry.name.lower() for entry in score]
        if "clean" in names:
            raise ValueError("the name 'clean' is taken by the set that is always scored.")
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"two sets are called {name!r}; give each its own `name`.")
        return score

    @model_validator(mode="after")
    def _sets_fit(self) -> Self:
        for key, hint in self.misfits(self.train.known_traits()):
            raise PydanticCustomError("misfit", "{hint}", {"key": key, "hint": hint})
        return self

    @field_serializer("train")
    def _name_alone_where_it_says_all(self, train: Source) -> str | dict[str, Any]:
        values = train.model_dump(mode="json")
        return values if len(values) > 1 else train.set
