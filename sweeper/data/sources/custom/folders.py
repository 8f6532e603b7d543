"""A user's images from a folder for each class, or such folders under train, val and test."""

import hashlib
import io
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from sweeper.data.downloads import reading
from sweeper.data.geometry import centre
from sweeper.data.sources.custom.pixels import (
    SPLIT_NAMES,
    UNSPLIT,
    Contents,
    Labelled,
    on_black,
    resized,
    with_channels,
)

# Every other file in a class must open as an image, so that none is dropped in silence.
_NOT_IMAGES = {".txt", ".md", ".csv", ".json", ".xml", ".yaml", ".ini", ".db"}


def read_folders(path: Path, size: int | None) -> Contents:
    splits, digest = {}, hashlib.sha256()
    for split, folder in sorted(_split_folders(path).items()):
        images, labels = [], []
        for label, file in _labelled_files(folder):
            with reading(file, "Mend it, or move it out of the folder."):
                content = file.read_bytes()
                images.append(resized(_decode(content), size))
            labels.append(label)
            digest.update(repr((split, label, len(content))).encode() + content)
        side = max(max(image.shape[2:]) for image in images)
        channels = max(image.shape[1] for image in images)
        stacked = torch.cat([centre(with_channels(image, channels), side) for image in images])
        splits[split] = Labelled(stacked, np.array(labels))
    return Contents(splits, digest.hexdigest())


def _visible(folder: Path) -> list[Path]:
    """In an order that every operating system agrees on."""
    entries = (path for path in folder.iterdir() if not path.name.startswith((".", "__")))
    return sorted(entries, key=_name)


def _name(path: Path) -> str:
    return unicodedata.normalize("NFC", path.name)


def _split_folders(path: Path) -> dict[str, Path]:
    folders = [entry for entry in _visible(path) if entry.is_dir()]
    splits = {SPLIT_NAMES.get(folder.name.lower(), UNSPLIT): folder for folder in folders}
    named = [folder for split, folder in splits.items() if split != UNSPLIT]
    # A `train` that holds images rather than classes is a class, beside `car` and `ship`.
    if not any(entry.is_dir() for folder in named for entry in _visible(folder)):
        if len(named) > 1:
            raise ValueError(f"{named[0]} needs a folder of images for each class")
        return {UNSPLIT: path}
    if UNSPLIT in splits or len(splits) < len(folders):
        names = ", ".join(folder.name for folder in folders)
        raise ValueError(f"its folders ({names}) are neither classes nor one for each split")
    return splits


def _labelled_files(folder: Path) -> Iterator[tuple[str, Path]]:
    classes = [entry for entry in _visible(folder) if entry.is_dir()]
    if not classes:
        raise ValueError(f"{folder} needs a folder of images for each class")
    for class_folder in classes:
        files = list(_image_files(class_folder))
        if not files:
            raise ValueError(f"{class_folder} holds no images")
        yield from ((_name(class_folder), file) for file in files)


def _image_files(folder: Path) -> Iterator[Path]:
    for entry in _visible(folder):
        if entry.is_dir():
            yield from _image_files(entry)
        elif entry.suffix.lower() not in _NOT_IMAGES:
            yield entry


def _decode(content: bytes) -> Tensor:
    """uint8 [1, C, H, W], upright, and with one channel if it has no colour."""
    try:
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    except UnidentifiedImageError:
        raise ValueError("it is not an image in a format that Pillow knows") from None
    except (Image.DecompressionBombError, SyntaxError) as error:
        raise ValueError(str(error)) from None
    if image.mode.startswith("I;16"):
        # Pillow's own conversion clips sixteen bits rather than scaling them.
        return torch.from_numpy(np.rint(np.array(image) / 257).astype(np.uint8))[None, None]
    if image.mode in ("I", "F"):
        raise ValueError("its 32-bit pixels have no agreed range; save it with 8 or 16 bits")
    mode = "RGBA" if image.has_transparency_data else "RGB"
    pixels = torch.from_numpy(np.array(image.convert(mode))).permute(2, 0, 1)[None]
    if mode == "RGBA":
        pixels = on_black(pixels)
    return pixels[:, :1] if (pixels == pixels[:, :1]).all() else pixels
