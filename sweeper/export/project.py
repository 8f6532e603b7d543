"""The folder from which a bundle reruns: the user's code in it, and the files that it lacks."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from sweeper.record.code import Code
from sweeper.record.snapshot import Snapshot
from sweeper.text import wording
from sweeper.user_code import scripts
from sweeper.user_code.importing import SESSION, is_well_formed
from sweeper.user_code.reach import CONTENTS, settings_digest
from sweeper.user_code.session_code import SESSION_FILE

PROJECT = "project"
"""Apart from the workspace, so that no Python that starts there can import the sender's code."""
_PATH_KEYS = ("path", "val_path", "root", "weights")
_LARGEST_SETTINGS = 2**16
_PRIVATE = re.compile(r"(?i)secret|credential|password|token(?!iz)|(?<![a-z])(?:auth|keys?)\b")


def project_files(snapshot: Snapshot) -> dict[Path, bytes]:
    """By their place from the folder that the sweep ran in."""
    files: dict[Path, bytes] = {}
    for code in _versions(snapshot):
        kept = {file: snapshot.read_code(code, file) for file in code.files}
        kept = {file: text for file, text in kept.items() if not text.startswith(scripts.TOO_LARGE)}
        files |= {_place(file): text for file, text in kept.items()}
        for places, digest in _settings(code):
            for place in places:
                with suppress(OSError):
                    if settings_digest(text := place.read_bytes()) == digest:
                        if _is_for_others(place, text):
                            files[place] = text
                        break
    return files


def working_folder(files: Iterable[Path]) -> Path:
    """Deep enough that a script such as `../train.py` is within the project."""
    return Path(PROJECT, *["here"] * max((place.parts.count("..") for place in files), default=0))


def relative_data(header: dict[str, Any]) -> dict[str, Any]:
    """With `data/scans` for `/home/ada/scans`. Data is known by its contents, wherever it lies.

    Any other path stays, since the data's fingerprint covers it, or seeds derive from it.
    """
    sweep, places = header["sweep"], dict[str, str]()
    blocks = [sweep["data"], *(each["data"] for each in sweep["settings"].values())]
    sets = [each for data in blocks if data for each in (data["train"], *data["score"])]
    fixed = set().union(*map(_texts_besides_places, [*sets, *sweep["facts"].get("later_sets", ())]))

    def moved(text: str) -> str:
        if not _is_absolute(text) or text in fixed or any(text in s for s in sweep["settings"]):
            return text
        place = f"data/{Path(text).name}"
        is_taken = place in places.values() or place in relative
        return places.setdefault(
            os.path.normpath(text), f"data/{len(places)}/{Path(text).name}" if is_taken else place
        )

    def within(block: dict[str, Any], *keys: str) -> dict[str, Any]:
        return block | {key: mapped(block[key], moved) for key in keys if key in block}

    relative = {text for _, text in _texts([sweep["data"], sweep["varied_data"]])}
    changed = within(sweep, "data", "varied_data", "settings")
    changed["facts"] = within(sweep["facts"], "later_sets")
    return header | {"sweep": changed, "written": within(header["written"], "data")}


def lacking(snapshot: Snapshot, files: Mapping[Path, bytes]) -> Iterator[str]:
    """What whoever runs the sweep again must supply."""
    sweep, folder = snapshot.sweep, working_folder(files)
    texts = list(_texts(sweep.as_spec()))
    words = (w for key, text in texts if key == "command" for w in text.replace("=", " ").split())
    paths = {t for key, t in texts if key in _PATH_KEYS and t and not is_well_formed(t)}
    paths |= set(filter(_is_absolute, [*words, *(text for key, text in texts if key != "command")]))
    for code in _versions(snapshot):
        paths |= {str(place) for place in map(_place, code.files) if place not in files}
        paths |= {str(each[0]) for each, _ in _settings(code) if each and not files.keys() & each}
    if relative := sorted(path for path in paths if not _is_absolute(path)):
        table = " A table needs its images too." * any(
            p.endswith((".csv", ".tsv")) for p in relative
        )
        yield f"To run it, put or link these in {folder}: {', '.join(relative)}.{table}"
    if absolute := sorted(filter(_is_absolute, paths)):
        yield (
            f"The spec names {wording.listed(absolute)}. Only with the files at the same place can "
            "the sweep be extended, or give the same scores. If you change the spec instead, it "
            "runs from scratch, and confirmations may get other seeds."
        )
    if any(space.kind != "model" for space in sweep.contestants.values()):
        yield f"Files that your program opens by itself must be put in {folder} as well."
    if unnamed := sorted(name for name in sweep.user_code if name.startswith(f"{SESSION}:")):
        yield (
            f"{wording.listed(unnamed)} came from a notebook or a script. {SESSION_FILE} has the "
            "text, but to run the sweep you must define that again and call `sweeper.run`."
        )
    if sweep.user_code and not snapshot.header.code:
        yield f"The sweep kept no code, so send {wording.listed(sorted(sweep.user_code))} as well."


def mapped(value: Any, change: Callable[[str], str]) -> Any:
    """JSON with each of its texts changed."""
    if isinstance(value, dict):
        return {change(key): mapped(inner, change) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [mapped(inner, change) for inner in value]
    return change(value) if isinstance(value, str) else value


def _texts_besides_places(entry: Any) -> set[str]:
    """A table's `root` is a place, but for the user's own code it is a keyword like any other."""
    if not isinstance(entry, dict):
        return set()
    is_read_by_sweeper = entry["set"] == "own" and not is_well_formed(entry["path"])
    places = ["path", "val_path", *["root"] * is_read_by_sweeper]
    return {text for _, text in _texts({k: v for k, v in entry.items() if k not in places})}


def _versions(snapshot: Snapshot) -> list[Code]:
    """That of the latest run comes last, after any that `score` has kept since."""
    header = snapshot.header
    names = list(header.code)
    since = names.index(header.code_id) + 1 if header.code_id else 0
    return [header.code[name] for name in filter(None, [*names[since:], header.code_id])]


def _place(file: str) -> Path:
    """A script with an absolute path keeps the name that it is stored under."""
    place = scripts.path_of(file, Path())
    return Path(file) if place.is_absolute() else place


def _settings(code: Code) -> Iterator[tuple[list[Path], str]]:
    """Where each file of settings that a module reads may be. A sweep keeps only its digest."""
    for reference, definitions in code.definitions.items():
        folders = dict.fromkeys([Path(), *(Path(file).parent for file in code.imports[reference])])
        for key, digest in () if scripts.is_script(reference) else definitions.items():
            file, _, name = key.rpartition(":")
            if name == CONTENTS:
                places = (Path(os.path.normpath(folder / file)) for folder in folders)
                yield [place for place in places if not place.is_absolute()], digest


def _is_for_others(place: Path, text: bytes) -> bool:
    """A module reads its data and its secrets just as it reads its settings."""
    is_records = place.suffix == ".json" and text.lstrip().startswith(b"[")
    return not (is_records or len(text) > _LARGEST_SETTINGS or _PRIVATE.search(str(place)))


def _texts(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _texts(inner, key if name in ("vary", "value") else name.rpartition(".")[2])
    elif isinstance(value, list):
        for inner in value:
            yield from _texts(inner, key)
    elif isinstance(value, str):
        yield key, value


def _is_absolute(text: str) -> bool:
    return text.startswith(("/", "~/")) and text.strip("~/") != ""
