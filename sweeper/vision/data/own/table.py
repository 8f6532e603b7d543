"""A user's images from a CSV table, which has a row for each."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

import charset_normalizer

from sweeper.errors import suggest
from sweeper.spec.options import Options
from sweeper.text.wording import counted, listed
from sweeper.vision.data.own.contents import SPLIT_NAMES, UNSPLIT, Listing
from sweeper.vision.data.splitting import Name
from sweeper.vision.task import DOMAIN, GROUP, TAGS

_USUAL_NAMES = {
    "image": ("image", "file", "filename", "file_name", "path", "filepath", "image_path"),
    "label": ("label", "class", "target"),
    GROUP: (GROUP,),
    DOMAIN: (DOMAIN,),
    "split": ("split",),
}
_NEEDED = ("image", "label")
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SEPARATORS = ",;\t|"
_FIRST_ROWS = 50
_PATIENT = re.compile("(patient|subject|participant|lesion|study|case)[ _-]?(id|no|number)?", re.I)
_MISSING = {"na", "n/a", "#n/a", "#ref!", "#value!", "#div/0!", "nan", "null", "?", "-"}


class Columns(Options):
    """The options of a set whose `path` is a table. A column that isn't given has a usual name."""

    image: Name = None
    label: Name = None
    group: Name = None
    domain: Name = None
    split: Name = None
    root: str | None = None
    """The folder that the images' paths start from."""
    suffix: str = ""
    """Added to each of those paths."""


def is_table(path: str) -> bool:
    return path.lower().endswith((".csv", ".tsv", ".txt"))


@dataclass(frozen=True)
class Table:
    """Every cell stays text, so that `007`, `NA` and `1.0` are names like any other."""

    path: Path
    options: Columns
    like: Mapping[str, Any]
    """The training table's options, whose columns a scored one has unless it says otherwise."""

    def listing(self) -> Listing:
        """Raises a ValueError that names the first row at fault."""
        cells, files = self.cells, self.files()
        splits = self._splits()
        if missing := [at for at, file in enumerate(files) if not file.is_file()]:
            raise ValueError(self._missing(missing, files[missing[0]]))
        self._check_agree("the image", list(map(str, files)), cells["label"], "label")
        if GROUP in cells:
            self._check_agree("the group", cells[GROUP], splits, "split")
        self._check_classes_are_trained(splits)
        listing = Listing(warnings=list(self._doubts()))
        for at in sorted(range(len(files)), key=splits.__getitem__):
            tags = {tag: cells[tag][at] for tag in TAGS if tag in cells}
            listing.add(splits[at], cells["label"][at], files[at], tags)
        return listing

    def files(self) -> list[Path]:
        """All start from one folder: the first of those that they might where some are found."""
        paths = [cell.replace("\\", "/") + self.options.suffix for cell in self.cells["image"]]
        root = self.options.root
        folders = [Path(root).expanduser()] if root else [self.path.parent, Path()]
        # Whole paths from another machine are sought without the first of their shared folders.
        is_whole = all(re.match("/|[A-Za-z]:/", path) for path in paths)
        steps = zip(*(path.split("/")[:-1] for path in paths if is_whole), strict=False)
        shared = list(takewhile(lambda names: len(set(names)) == 1, steps))
        starts = [(folder, cut) for cut in range(len(shared) + 1) for folder in folders]

        def found(paths: list[str], folder: Path, cut: int) -> list[Path]:
            return [folder / path.split("/", cut)[-1] for path in paths]

        some = paths[:: 1 + len(paths) // _FIRST_ROWS]
        fitting = (start for start in starts if any(map(Path.is_file, found(some, *start))))
        return found(paths, *next(fitting, starts[0]))

    @cached_property
    def columns(self) -> dict[str, int]:
        """By option, the position of each column that is used."""
        found = {role: self._column(role, self._grid[0]) for role in _USUAL_NAMES}
        return {role: at for role, at in found.items() if at is not None}

    def summary(self) -> str:
        header, rows = self._grid
        uses = listed(f"{header[at]!r} is the {role}" for role, at in self.columns.items())
        first = f"Its first image is {self.files()[0]}."
        return f"{self.path} has {counted(len(rows), 'row')}, in which {uses}. {first}"

    @cached_property
    def cells(self) -> dict[str, list[str]]:
        """By option, the column's cells."""
        header, rows = self._grid
        for number, row in rows.items():
            if any(row[len(header) :]):
                raise ValueError(
                    f"row {number} has more cells than the header. Put a cell that holds the "
                    "separator in quotes"
                )
            for role, at in self.columns.items():
                if not row[at]:
                    raise ValueError(f"row {number} has no {role}: its {header[at]!r} is empty")
        cells = {role: [row[at] for row in rows.values()] for role, at in self.columns.items()}
        # An accent can be saved in two ways. A path has to stay as its file is spelled.
        return {
            role: own if role == "image" else [unicodedata.normalize("NFC", cell) for cell in own]
            for role, own in cells.items()
        }

    @cached_property
    def _grid(self) -> tuple[list[str], dict[int, list[str]]]:
        """The header, and each row below it by the number that a spreadsheet shows."""
        text = charset_normalizer.from_path(self.path, cp_isolation=_ENCODINGS, threshold=1).best()
        if text is None:
            raise ValueError("it is not text. Save it as CSV, in UTF-8")

        def read(separator: str, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
            lines, number = io.StringIO(str(text), newline=""), 0
            reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
            try:
                for number, row in enumerate(reader, 1):
                    if any(cells := [cell.strip() for cell in row]):
                        yield number, cells
            except csv.Error as error:
                if strict:
                    raise ValueError(f"row {number + 1} has a stray quote ({error})") from None

        def likeness(row: list[str]) -> tuple[int, int]:
            return sum(bool(self._matches(role, row)) for role in _NEEDED), sum(map(bool, row))

        tops = [(sep, *row) for sep in _SEPARATORS for row in islice(read(sep), _FIRST_ROWS)]
        if not tops:
            raise ValueError("it is empty")
        separator, top, header = max(tops, key=lambda each: likeness(each[2]))
        below = ((number, row) for number, row in read(separator, strict=True) if number > top)
        if not (rows := {number: row + [""] * (len(header) - len(row)) for number, row in below}):
            raise ValueError("it has no rows below its header")
        return header, rows

    def _matches(self, role: str, header: list[str]) -> list[int]:
        if role in self.options.model_fields_set:
            tries = [[name] for name in [getattr(self.options, role)] if name]
        else:
            tries = [[str(self.like.get(role, role))], [role], list(_USUAL_NAMES[role])]
        for names in tries:
            for form in (str, _plain):
                if found := [at for at, c in enumerate(header) if form(c) in map(form, names)]:
                    return found
        return []

    def _column(self, role: str, header: list[str]) -> int | None:
        found, name = self._matches(role, header), getattr(self.options, role)
        names = [cell for cell in header if cell]
        if len(found) > 1:
            rivals = " and ".join(repr(header[at]) for at in found)
            raise ValueError(f"its columns {rivals} could each be the {role}. Name one in `{role}`")
        if not found and name:
            raise ValueError(f"it has no column {name!r}, for `{role}`. {suggest(name, names)}")
        if not found and role in _NEEDED:
            raise ValueError(
                f"say which column holds the {role}, as in `{role}: NAME`. Its header is "
                f"{', '.join(names):.200}"
            )
        return found[0] if found else None

    def _row(self, at: int) -> int:
        return list(self._grid[1])[at]

    def _splits(self) -> list[str]:
        written = self.cells.get("split", [])
        for at, name in enumerate(written):
            if name.lower() not in SPLIT_NAMES:
                raise ValueError(
                    f"row {self._row(at)} has the split {name!r}. Write train, val or test, or "
                    "give the set `split: none` to have Sweeper split it"
                )
        return [SPLIT_NAMES[name.lower()] for name in written] or [UNSPLIT] * len(self._grid[1])

    def _missing(self, missing: list[int], file: Path) -> str:
        complaint = f"the image of row {self._row(missing[0])}, {file}, does not exist"
        if len(missing) < len(self._grid[1]):
            return complaint + f", and nor do {len(missing) - 1:,} more" * (len(missing) > 1)
        return (
            f"{complaint}, and nor does any other. Give the set the images' folder as `root`, and "
            "any ending that the table leaves out as in `suffix: .jpg`"
        )

    def _check_agree(self, noun: str, keys: list[str], values: list[str], role: str) -> None:
        first: dict[str, int] = {}
        for at, key in enumerate(keys):
            if values[before := first.setdefault(key, at)] != values[at]:
                raise ValueError(
                    f"{noun} {key!r} has the {role} {values[before]!r} in row {self._row(before)}, "
                    f"and {values[at]!r} in row {self._row(at)}. Give it one {role}"
                    + ", or give the set `split: none` to have Sweeper split it"
                    * (role == "split")
                )

    def _check_classes_are_trained(self, splits: list[str]) -> None:
        labels = self.cells["label"]
        trained = {label for label, split in zip(labels, splits, strict=True) if split == "train"}
        for at, label in enumerate(labels if trained else ()):
            if label not in trained:
                raise ValueError(
                    f"row {self._row(at)} has the label {label!r}, and no training image has. "
                    f"{suggest(label, trained)}"
                )

    def _doubts(self) -> Iterator[str]:
        for role in (role for role in ("label", *TAGS) if role in self.cells):
            cells, spelling = self.cells[role], dict[str | Decimal, str]()
            names = dict.fromkeys(cells)
            if twins := [n for n in names if spelling.setdefault(_meaning(n), n) != n]:
                pair = spelling[_meaning(twins[0])], twins[0]
                one, other = (f"{name!r} (row {self._row(cells.index(name))})" for name in pair)
                yield f"{one} and {other} count as two {role}s. If they are one, spell them alike."
            for name in (name for name in names if name.lower() in _MISSING):
                yield (
                    f"{name!r} (row {self._row(cells.index(name))}) counts as a {role} like any "
                    "other. If it means that the value is missing, take those rows out."
                )
        header, rows = self._grid
        if GROUP not in self.cells and GROUP not in self.options.model_fields_set:
            for at, name in enumerate(header):
                if _PATIENT.fullmatch(name) and len({row[at] for row in rows.values()}) < len(rows):
                    yield (
                        f"several images have the same {name!r}, and may lie in different splits, "
                        f"which flatters every score. Give the set `group: {name}`, or else "
                        "`group: none`."
                    )


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name.casefold())


def _meaning(name: str) -> str | Decimal:
    """The same for `007`, `7` and `7.0`, and for `Benign` and `benign`."""
    name = unicodedata.normalize("NFKC", name).rstrip(".")
    is_number = re.fullmatch(r"-?[0-9]+(\.[0-9]*)?", name)
    return Decimal(name) if is_number else " ".join(name.casefold().split())
