"""The tables of training sets and scored sets, and the state of their files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sweeper.spec.components import Registry
from sweeper.spec.options import Options
from sweeper.user_code import is_well_formed
from sweeper.vision.data.downloads import data_folder
from sweeper.vision.data.operations import CORRUPTIONS
from sweeper.vision.data.own.source import OwnDataset, OwnImages
from sweeper.vision.data.shifts import attacks, generated, groups, published
from sweeper.vision.data.shifts.own import OwnFunction, OwnShift, Unseen
from sweeper.vision.data.shifts.shift import Shift
from sweeper.vision.data.sources import cifar, mnist, smallnorb, usps
from sweeper.vision.data.sources.source import Source

_TRAINING_SETS: dict[str, type[Source]] = {
    "mnist": mnist.Mnist,
    "mnist-sample": mnist.MnistSample,
    "multimnist": mnist.MnistPairs,
    "multimnist-sample": mnist.MnistSamplePairs,
    "fashion-mnist": mnist.FashionMnist,
    "cifar10": cifar.Cifar10,
    "smallnorb": smallnorb.SmallNorb,
    "usps": usps.Usps,
    "own": OwnImages,
}
TRAINING_SETS = Registry("set", _TRAINING_SETS, own=lambda _: OwnDataset)

_SCORED_SETS: dict[str, type[Shift]] = {
    "affnist": generated.Affnist,
    "affnist-official": published.AffnistOfficial,
    "multimnist": generated.Multimnist,
    "rotated": generated.Rotated,
    "mnist-c": published.MnistC,
    "fgsm": attacks.Fgsm,
    "bim": attacks.Bim,
    "pgd": attacks.Pgd,
    "corruptions": groups.CorruptionGroup,
    **dict.fromkeys(CORRUPTIONS, generated.Corrupted),
    "novel-azimuths": generated.NovelViewpoints,
    "novel-elevations": generated.NovelViewpoints,
    "own": OwnShift,
    "unseen": Unseen,
    **published.OTHER_SOURCES,
}
SCORED_SETS = Registry("set", _SCORED_SETS, own=lambda _: OwnFunction)


def read_set(entry: Any, sets: Registry) -> Any:
    """The options of the set that a name, a path, or a mapping with `set` stands for."""
    if isinstance(entry, Options):
        return entry
    if isinstance(entry, str | Path):
        is_path = (
            isinstance(entry, Path)
            or "/" in entry
            or entry.lower().endswith((".npz", ".csv", ".tsv"))
        )
        entry = {"path": str(entry)} if is_path and not is_well_formed(entry) else {"set": entry}
    if not isinstance(entry, Mapping):
        raise ValueError("should be the name of a set, or a mapping with `set`")
    written = entry.get("set", "own" if "path" in entry else entry.get("name"))
    if written is None:
        raise ValueError(f"needs a `set`. Choose from: {', '.join(sets)}.")
    name, options = sets.find(written)
    return options.model_validate({**entry, "set": name})


def inventory(folder: Path | None = None) -> list[dict[str, str | None]]:
    """A row for each set: name, kind, status, and the folder and source of any files it needs.

    Files are looked for, not read or downloaded.
    """
    folder = data_folder(folder)
    tables: dict[str, dict] = {"training": TRAINING_SETS, "scored": SCORED_SETS}
    rows: list[dict[str, str | None]] = []
    for kind, table in tables.items():
        for name, entry in table.items():
            if issubclass(entry, published.OtherSource):
                continue  # it has its row as a training set
            files = entry.published
            if files:
                status = "ready" if files.is_ready(folder) else "missing"
            elif "path" in entry.model_fields or entry is Unseen:
                status = "your files"
            else:
                status = "shipped" if kind == "training" else "generated"
            where = {"folder": files and str(folder / files.name), "url": files and files.url}
            rows.append({"name": name, "kind": kind, "status": status, **where})
    return rows


def fetch(name: str, folder: Path | None = None) -> list[Path]:
    """The paths of a set's published files, after downloading those that are missing."""
    sets: Registry = Registry("set", {**SCORED_SETS, **TRAINING_SETS})
    files = sets.find(name)[1].published
    return [files.get(key, data_folder(folder)) for key in files.files] if files else []
