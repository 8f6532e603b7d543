"""The `data` block of a spec."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    SerializeAsAny,
    ValidationInfo,
    field_serializer,
    field_validator,
    model_validator,
)

from sweeper.errors import InputError, suggest
from sweeper.spec.metrics import SPLITS
from sweeper.spec.options import Options, complaint
from sweeper.user_code import is_well_formed
from sweeper.vision.data.catalog import TRAINING_SETS, read_set
from sweeper.vision.data.downloads import Published
from sweeper.vision.data.objects import Splits
from sweeper.vision.data.score_list import read_entry, read_single, suite_of, with_members
from sweeper.vision.data.shifts.own import Unseen
from sweeper.vision.data.shifts.published import OtherSource
from sweeper.vision.data.shifts.shift import Shift
from sweeper.vision.data.sources.source import MAX_SIZE, Source, Traits
from sweeper.vision.data.splitting import Division, Name
from sweeper.vision.metrics import CALIBRATION, OVER_CLASSES, WORST, figure_name
from sweeper.vision.suite import Suite


def _training_set(entry: Any) -> Source:
    return read_set(entry, TRAINING_SETS)


def _default_shift(given: dict[str, Any]) -> int:
    traits = given["train"].known_traits()
    margin = max(0, given["canvas"] - traits.size) // 2 if traits else 0
    return min(given["train"].default_shift, margin)


def _default_score(given: dict[str, Any]) -> tuple[Shift, ...]:
    traits = given["train"].known_traits()
    usual = map(read_entry, given["train"].default_score())
    return tuple(entry for entry in usual if entry.smallest_canvas(traits.size) <= given["canvas"])


class DataOptions(Options):
    """The defaults of canvas, shift and score follow the training set and fit the canvas."""

    train: Annotated[Source, BeforeValidator(_training_set)] = _training_set("mnist")
    canvas: int = Field(
        default_factory=lambda given: given["train"].default_canvas(), ge=1, le=MAX_SIZE
    )
    shift: int = Field(default_factory=_default_shift, ge=0)
    folds: Annotated[int, Field(ge=2)] | None = None
    fold: Annotated[int, Field(ge=0)] | None = None
    """The one of the `folds` that is the test split, counted from 0."""
    hold_out: Name = None
    """The domain that is kept out of the three splits, and scored as `test/unseen`."""
    score: tuple[Annotated[SerializeAsAny[Shift], BeforeValidator(read_entry)], ...] = Field(
        default_factory=_default_score, validate_default=True
    )
    train_size: Annotated[int, Field(ge=2)] | Literal["all"] = "all"
    score_size: Annotated[int, Field(ge=1)] | Literal["all"] = "all"
    curves: tuple[str, ...] | Literal["auto", "all"] = "auto"
    """The sets that are scored at every evaluation, besides `clean` and the objective's."""
    metrics: tuple[str, ...] = ()
    """To measure besides accuracy: built-in ones, and functions as `package.module:name`."""
    probabilities: Literal["auto", "all"] = "auto"
    """Which predictions keep every class's probability. `auto` limits their size on disk."""

    def suite(self) -> Suite:
        return suite_of(self.score)

    def splits(self, folder: Path) -> Splits:
        """The training set, in this fold and without the held-out domain."""
        if self.folds and self.fold is None:
            raise InputError(
                f"data.fold: say which of the folds to load, from 0 to {self.folds - 1}."
            )
        if self.hold_out is not None and self.hold_out not in (known := self.train.domain_names()):
            hint = "Give the training set `domains: true`, or a table with a `domain` column."
            hint = suggest(self.hold_out, known) if known else hint
            raise InputError(f"data.hold_out: no domain is called {self.hold_out!r}. {hint}")
        return self.train.divided(folder, Division(self.folds, self.fold or 0, self.hold_out))

    def singles(self) -> dict[str, Shift]:
        """Each plain set and each level, by its name in a metric. `clean` is not among them."""
        singles = self.suite().singles
        return {name: read_single(entry) for name, entry in singles.items() if name != "clean"}

    def accuracies(self) -> list[str]:
        """The names of the accuracies, validation first."""
        suite, singles = self.suite(), self.singles()
        return [
            metric
            for split in SPLITS
            for name in suite.entries
            if all(split in singles[s].splits() for s in suite.singles_of(name) if s in singles)
            for metric in suite.accuracies(name, split)
        ]

    def zero_shot(self) -> list[str]:
        """The sets and groups that show more objects at once than training does."""
        suite, trained = self.suite(), self.train.labels_per_image
        crowded = {name for name, each in self.singles().items() if each.labels_per_image > trained}
        return [name for name in suite.entries if crowded.intersection(suite.singles_of(name))]

    def published(self) -> list[Published]:
        """The public files that the sets are read from."""
        readers = [
            entry.source if isinstance(entry, OtherSource) else entry
            for entry in self.singles().values()
        ]
        return [each.published for each in (self.train, *readers) if each.published]

    def local_paths(self) -> list[Path]:
        """The user's own files and folders, as the spec spells them."""
        scored = (path for each in self.singles().values() for path in each.local_paths(self.train))
        return list(dict.fromkeys([*self.train.local_paths(), *scored]))

    def misfits(self, traits: Traits | None) -> Iterator[tuple[str, str]]:
        """Each key that doesn't suit training objects with these traits, and why."""
        singles = self.singles()
        for entry in singles.values():
            if objection := entry.objection(self.train, traits):
                yield "score", objection
        if traits is None:
            return
        needs = {"the training set": traits.size}
        needs |= {name: entry.smallest_canvas(traits.size) for name, entry in singles.items()}
        for name, smallest in needs.items():
            if smallest > self.canvas:
                yield "canvas", f"{self.canvas} is too small: {name} needs {smallest} or more."
        # Small overhangs are usual: MNIST is often shifted by 2 pixels on its own 28.
        most = (self.canvas - traits.size) // 2 + traits.size // 7
        if self.shift > most:
            trouble = f"{self.shift} would push objects off a canvas of {self.canvas}"
            yield "shift", f"{trouble}; use at most {most}, or a larger canvas."

    @field_validator("score", "metrics", mode="before")
    @classmethod
    def _one_set_is_a_list_of_one(cls, score: Any) -> Any:
        return [score] if isinstance(score, str | Mapping) else score

    @field_validator("curves", mode="before")
    @classmethod
    def _one_name_is_a_list_of_one(cls, curves: Any) -> Any:
        return [curves] if isinstance(curves, str) and curves not in ("auto", "all") else curves

    @field_validator("metrics")
    @classmethod
    def _metrics_have_names_of_their_own(cls, entries: tuple[str, ...]) -> tuple[str, ...]:
        taken = {WORST, *CALIBRATION, *OVER_CLASSES}
        for entry in (entry for entry in dict.fromkeys(entries) if entry not in OVER_CLASSES):
            if not is_well_formed(entry):
                raise ValueError(
                    f"{entry!r} is not {', '.join(OVER_CLASSES)} or a function, as in "
                    "`my_metrics:recall`. Accuracy and calibration are always measured."
                )
            if figure_name(entry) in taken:
                raise ValueError(f"another metric is called {figure_name(entry)}. Rename {entry}.")
            taken.add(figure_name(entry))
        return entries

    @field_validator("score")
    @classmethod
    def _groups_have_their_members(
        cls, score: tuple[Shift, ...], info: ValidationInfo
    ) -> tuple[Shift, ...]:
        is_listed = any(isinstance(entry, Unseen) for entry in score)
        if info.data.get("hold_out") is not None and not is_listed:
            score += (read_single("unseen"),)
        return with_members(score)

    @model_validator(mode="after")
    def _can_be_divided(self) -> Self:
        if self.fold is not None and self.fold >= (self.folds or 0):
            raise complaint("fold", "needs `folds`, and runs from 0 to one less than that.")
        if self.folds and self.train.has_viewpoints:
            raise complaint("folds", f"{self.train.set} would have views of one toy in every fold.")
        if self.hold_out is None and any(isinstance(entry, Unseen) for entry in self.score):
            raise complaint("score", "`unseen` is the held-out domain, so it needs `hold_out`.")
        return self

    @model_validator(mode="after")
    def _sets_fit(self) -> Self:
        for key, hint in self.misfits(self.train.known_traits()):
            raise complaint(key, hint)
        known = [
            metric.removeprefix("val/") for metric in self.accuracies() if "val/" in metric[:4]
        ]
        for name in set(() if isinstance(self.curves, str) else self.curves) - set(known):
            raise complaint(
                "curves", f"no validation set is called {name!r}. {suggest(name, known)}"
            )
        return self

    @field_serializer("train")
    def _name_alone_where_it_says_all(self, train: Source) -> str | dict[str, Any]:
        values = train.model_dump(mode="json")
        return values if len(values) > 1 else train.set
