"""A user's images from a folder for each class, or such folders under train, val and test."""

import hashlib
import io
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from sweeper.runtime.process import allowed_cores
from sweeper.spec.options import Options
from sweeper.vision.data.downloads import reading
from sweeper.vision.data.own.contents import (
    SPLIT_NAMES,
    UNSPLIT,
    Contents,
    Labelled,
    Listing,
    Reading,
)
from sweeper.vision.data.own.decoded import ImageStack, Sizing, decoded_once, with_progress
from sweeper.vision.data.own.pixels import (
    SeenPixels,
    from_picture,
)
from sweeper.vision.task import DOMAIN

_MOST_THREADS = 8
_FILES_AT_ONCE = 32


def read_files(files_by_split: dict[str, list[tuple[str, Path]]], options: Reading) -> Contents:
    said = ((f"{s} {label}", file) for s, files in files_by_split.items() for label, file in files)
    return decoded_once(said, options, lambda: _decoded(files_by_split, options))


def _decoded(files_by_split: dict[str, list[tuple[str, Path]]], options: Reading) -> Contents:
    sizing, sides, warnings = _look_over(files_by_split, options.size)

    def decode(file: Path) -> tuple[bytes, Tensor, int, SeenPixels]:
        with _decoding(file):
            content, seen = file.read_bytes(), SeenPixels()
            picture = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
            image = sizing(from_picture(picture, options.pixel_range, seen))
        return content, image, max(picture.size), seen

    splits, digest = {}, hashlib.sha256()
    with ThreadPoolExecutor(min(_MOST_THREADS, allowed_cores())) as threads:
        for split, files in files_by_split.items():
            stack, seen = ImageStack(len(files), sizing, sides[split]), SeenPixels()
            few_at_once = (
                threads.map(decode, [file for _, file in files[at : at + _FILES_AT_ONCE]])
                for at in range(0, len(files), _FILES_AT_ONCE)
            )
            decoded = zip(files, chain.from_iterable(few_at_once), strict=True)
            shown = with_progress(decoded, len(files), f"{len(files):,} images")
            for (label, file), (content, image, side, its_pixels) in shown:
                stack.add(image, side, file.name)
                seen.include(its_pixels)
                digest.update(repr((split, label, len(content))).encode() + content)
            splits[split] = Labelled(stack.finish(), np.array([label for label, _ in files]), seen)
            warnings += stack.warnings()
    return Contents(splits, digest.hexdigest(), warnings)


def _look_over(
    files: dict[str, list[tuple[str, Path]]], size: int | None
) -> tuple[Sizing, dict[str, int], list[str]]:
    """Each split's side, from the files' headers."""
    every = [(split, file) for split, labelled in files.items() for _, file in labelled]
    saved, stacks = [], []
    for _, file in with_progress(every, len(every), "the files' headers"):
        with _decoding(file), Image.open(file) as picture:
            saved.append(max(picture.size))
            # A camera's JPEG may carry its own preview as a second frame.
            if picture.format != "MPO" and getattr(picture, "is_animated", False):
                stacks.append(file)
    sizing, sides = Sizing.of(size, saved), dict.fromkeys(files, 1)
    for (split, file), side in zip(every, saved, strict=True):
        with reading(file, way_out=""):
            sides[split] = max(sides[split], sizing.side_for(side))
    warnings = [
        f"{len(stacks):,} of its files, such as {file.name}, have several frames, and only the "
        "first was read. Save each frame that matters as a file."
        for file in stacks[:1]
    ]
    return sizing, sides, warnings


@contextmanager
def _decoding(file: Path) -> Iterator[None]:
    with reading(file, "Mend it, or move it out of the folder."):
        try:
            yield
        except UnidentifiedImageError:
            raise ValueError("it is not an image in a format that Pillow knows") from None
        except (Image.DecompressionBombError, SyntaxError) as error:
            raise ValueError(str(error)) from None


# Every other file in a class must open as an image, so that none is dropped in silence.
_NOT_IMAGES = {".txt", ".md", ".csv", ".json", ".xml", ".yaml", ".ini", ".db"}
_NOT_CLASSES = {"images", "imgs", "masks", "labels", "annotations"}
_WAY_OUT = "If the top folders really are the classes, give the set `merge_sub_folders: true`"


class Folders(Options):
    """The options of a set whose `path` is a folder."""

    domains: bool = False
    """Whether each top folder is a domain, which holds the classes."""


def list_folders(path: Path, options: Folders, merge_sub_folders: bool) -> Listing:
    tops = _domains(path) if options.domains else [path]
    splits = [
        (top, *each) for top in tops for each in _split_folders(top, merge_sub_folders).items()
    ]
    is_split = any(split != UNSPLIT for _, split, _ in splits)
    listing = Listing()
    for top, split, folder in sorted(splits, key=lambda each: each[1]):
        classes = _folders(folder)
        if not classes:
            raise ValueError(f"{folder} needs a folder of images for each class")
        if not merge_sub_folders:
            _check_are_classes(classes)
        tags = {DOMAIN: _name(top)} if options.domains else {}
        for label, file in _labelled_files(classes):
            listing.add("train" if is_split and split == UNSPLIT else split, label, file, tags)
    above = dict.fromkeys([path, *tops, *(folder for *_, folder in splits)])
    if outside := [file for folder in above for file in _files(folder)]:
        listing.warnings.append(
            f"{len(outside):,} of its images, such as {outside[0].relative_to(path)},"
            " lie in no class's folder and were skipped. Move them into one, or out of the set."
        )
    return listing


def _domains(path: Path) -> list[Path]:
    folders = _folders(path)
    if all(_name(folder).lower() in SPLIT_NAMES for folder in folders):
        raise ValueError("`domains` needs folders such as DOMAIN/CLASS or DOMAIN/train/CLASS")
    return folders


def _split_folders(path: Path, merge_sub_folders: bool) -> dict[str, Path]:
    folders = _folders(path)
    splits = {_split_named(_name(each), merge_sub_folders): each for each in folders}
    named = [folder for split, folder in splits.items() if split != UNSPLIT]
    # A `train` that holds images rather than classes is a class, beside `car` and `ship`.
    if not any(map(_folders, named)):
        if len(named) > 1:
            raise ValueError(f"{named[0]} needs a folder of images for each class")
        return {UNSPLIT: path}
    if UNSPLIT in splits or len(splits) < len(folders):
        raise ValueError(
            f"its folders ({_listed(folders)}) are neither classes nor one for each split. Keep "
            "one each for train, val and test, and move the others out"
            + ("" if merge_sub_folders or path / "train" in folders else f". {_WAY_OUT}")
        )
    return splits


def _split_named(name: str, only_exactly: bool) -> str:
    """Of names such as `training_set`, `TestData`, `valset` and `train2017`."""
    if only_exactly or name.lower() in SPLIT_NAMES:
        return SPLIT_NAMES.get(name.lower(), UNSPLIT)
    words = (word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))
    stems = (re.sub("(set|data|images)$", "", word) for word in words)
    splits = {SPLIT_NAMES[stem] for stem in stems if stem in SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else UNSPLIT


def _check_are_classes(classes: list[Path]) -> None:
    below = Counter(_name(each) for folder in classes for each in _folders(folder))
    shared = [name for name, count in below.items() if count > 1]
    if len(shared) > 1:
        raise ValueError(
            f"its folders ({_listed(classes)}) hold folders of the same names "
            f"({', '.join(shared[:6])}), so either could be the classes. Name the top ones train, "
            f"val and test, or give the path of one of them. If the top ones are domains, give "
            f"the set `domains: true`. {_WAY_OUT}"
        )
    if len(classes) > 1 and any(_name(each).lower() in _NOT_CLASSES for each in classes):
        raise ValueError(f"its folders ({_listed(classes)}) don't look like classes. {_WAY_OUT}")


def _labelled_files(classes: list[Path]) -> Iterator[tuple[str, Path]]:
    for folder in classes:
        files = list(_files_below(folder))
        if not files:
            raise ValueError(f"{folder} holds no images")
        yield from ((_name(folder), file) for file in files)


def _files_below(folder: Path) -> Iterator[Path]:
    for entry in _visible(folder):
        if entry.is_dir():
            yield from _files_below(Path(entry))
        elif Path(entry).suffix.lower() not in _NOT_IMAGES:
            yield Path(entry)


def _files(folder: Path) -> list[Path]:
    files = (Path(entry) for entry in _visible(folder) if not entry.is_dir())
    return [file for file in files if file.suffix.lower() in Image.registered_extensions()]


def _folders(folder: Path) -> list[Path]:
    return [Path(entry) for entry in _visible(folder) if entry.is_dir()]


def _visible(folder: Path) -> list[os.DirEntry[str]]:
    """In an order that every operating system agrees on."""
    entries = (entry for entry in os.scandir(folder) if not entry.name.startswith((".", "__")))
    return sorted(entries, key=_name)


def _name(path: Path | os.DirEntry[str]) -> str:
    return unicodedata.normalize("NFC", path.name)


def _listed(folders: list[Path]) -> str:
    return ", ".join(map(_name, folders[:8])) + ", ..." * (len(folders) > 8)
