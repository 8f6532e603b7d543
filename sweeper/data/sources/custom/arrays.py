"""A user's images from an .npz, under the names, layouts and types that people give them."""

import hashlib
import math
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sweeper.data.sources.custom.pixels import (
    SPLIT_NAMES,
    UNSPLIT,
    Contents,
    Labelled,
    on_black,
    resized,
)

_ROLES = {
    **dict.fromkeys(["images", "image", "imgs", "x", "data"], "images"),
    **dict.fromkeys(["labels", "label", "y", "targets", "target"], "labels"),
}
_MAX_CHANNELS = 4


def read_arrays(path: Path, size: int | None) -> Contents:
    if not zipfile.is_zipfile(path):
        raise ValueError("it is neither a whole .npz file nor a folder")
    with np.load(path) as file:
        arrays = {
            split: (_array(file, keys["images"]), _array(file, keys["labels"]))
            for split, keys in _keys_by_split(file.files).items()
        }
    scale = _scale_to_bytes([pixels for pixels, _ in arrays.values()])
    splits, digest = {}, hashlib.sha256()
    for split, (pixels, given_labels) in sorted(arrays.items()):
        images, labels = _images(pixels, scale), _labels(given_labels)
        if len(images) != len(labels):
            raise ValueError(f"it has {len(images)} images for {len(labels)} labels")
        digest.update(repr((split, tuple(images.shape), labels.tolist())).encode())
        digest.update(images.numpy().data)
        splits[split] = Labelled(resized(images, size), labels)
    return Contents(splits, digest.hexdigest())


def _keys_by_split(keys: Iterable[str]) -> dict[str, dict[str, str]]:
    """Reads names such as `images`, `train_images`, `x_test` and `Y-val`; ignores the rest."""
    found: dict[str, dict[str, str]] = {}
    for key in keys:
        words = re.split("[_-]", key.lower())
        splits = [SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES]
        roles = [_ROLES[word] for word in words if word in _ROLES]
        if len(roles) == 1 and len(splits) == len(words) - 1 <= 1:
            known = found.setdefault(splits[0] if splits else UNSPLIT, {})
            if known.setdefault(roles[0], key) != key:
                raise ValueError(f"both {known[roles[0]]!r} and {key!r} could be its {roles[0]}")
    if not found or any(len(pair) < 2 for pair in found.values()):
        raise ValueError(
            "it needs arrays called images and labels, or train_images, train_labels, "
            f"test_images and so on, and has {', '.join(keys) or 'none'}"
        )
    if UNSPLIT in found and len(found) > 1:
        raise ValueError(f"{found[UNSPLIT]['images']!r} names no split, though other arrays do")
    return found


def _array(file: np.lib.npyio.NpzFile, key: str) -> np.ndarray:
    try:
        array = np.asarray(file[key])
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        raise ValueError(
            f"{key!r} holds Python objects, which are never unpickled; "
            "save it as numbers, or as text with .astype(str)"
        ) from None
    if not array.ndim or not array.size:
        raise ValueError(f"{key!r} has no rows")
    return array


def _scale_to_bytes(arrays: list[np.ndarray]) -> int:
    """255 for pixels in 0..1, and 1 for pixels in 0..255: one answer for the whole file."""
    if any(array.dtype.kind not in "buif" or not np.isfinite(array).all() for array in arrays):
        raise ValueError("its pixels are not all finite numbers")
    low = min(float(array.min()) for array in arrays)
    high = max(float(array.max()) for array in arrays)
    if low > -1e-3 and high < 1 + 1e-3:
        return 255
    # A maximum just above 1 is overshoot or standardising, and would load as black.
    if low >= 0 and 8 <= high <= 255:
        return 1
    raise ValueError(f"its pixels run from {low:g} to {high:g}, not from 0 to 1 or from 0 to 255")


def _images(pixels: np.ndarray, scale: int) -> Tensor:
    if pixels.dtype != np.uint8 or scale != 1:
        pixels = np.rint(pixels.astype(np.float32) * scale)
    images = torch.from_numpy(np.ascontiguousarray(_channels_first(pixels), np.uint8))
    return on_black(images) if images.shape[1] == 4 else images


def _channels_first(pixels: np.ndarray) -> np.ndarray:
    match pixels.shape[1:]:
        case (length,) if math.isqrt(length) ** 2 == length:
            return pixels.reshape(-1, 1, math.isqrt(length), math.isqrt(length))
        case (height, width) if min(height, width) > _MAX_CHANNELS:
            return pixels[:, None]
        case (channels, height, width) if channels <= _MAX_CHANNELS < min(height, width):
            return pixels
        case (height, width, channels) if channels <= _MAX_CHANNELS < min(height, width):
            return pixels.transpose(0, 3, 1, 2)
    raise ValueError(
        f"images of shape {pixels.shape} are not [N, H, W], [N, H, W, C] or [N, C, H, W] "
        f"with up to {_MAX_CHANNELS} channels"
    )


def _labels(labels: np.ndarray) -> np.ndarray:
    if labels.shape[1:] == (1,):
        labels = labels[:, 0]
    is_numeric = labels.dtype.kind in "buif"
    if labels.ndim == 2 and is_numeric and _is_one_hot(labels):
        labels = labels.argmax(axis=1)
    if labels.ndim != 1:
        raise ValueError(f"labels of shape {labels.shape} are not one class for each image")
    if labels.dtype.kind == "S":
        return np.char.decode(labels, "utf-8")
    if not is_numeric:
        return labels.astype(str)
    if not np.isfinite(labels).all() or (labels % 1).any():
        raise ValueError("its labels are not all whole numbers or names")
    return labels.astype(np.int64).astype(str)


def _is_one_hot(labels: np.ndarray) -> bool:
    return bool(np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all())
