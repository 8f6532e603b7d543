"""A user's images from a folder for each class, or such folders under train, val and test."""

import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from sweeper.vision.data.downloads import reading
from sweeper.vision.data.sources.custom.contents import Contents, Labelled, Reading
from sweeper.vision.data.sources.custom.image_stack import ImageStack, check_fits
from sweeper.vision.data.sources.custom.layout import find_layout
from sweeper.vision.data.sources.custom.pixel_range import SeenPixels
from sweeper.vision.data.sources.custom.pixels import from_picture, resized_shape


def read_folders(path: Path, options: Reading) -> Contents:
    layout = find_layout(path, options.merge_sub_folders)
    sides, warnings = _look_over(layout.files, options.size)
    if layout.outside:
        warnings.append(
            f"{len(layout.outside):,} of its images, such as {layout.outside[0].relative_to(path)},"
            " lie in no class's folder and were skipped. Move them into one, or out of the set."
        )
    splits, digest = {}, hashlib.sha256()
    for split, files in layout.files.items():
        stack, seen = ImageStack(len(files), options.size, sides[split]), SeenPixels()
        for label, file in files:
            with _decoding(file):
                content = file.read_bytes()
                picture = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
                stack.add(from_picture(picture, options.pixel_range, seen))
            digest.update(repr((split, label, len(content))).encode() + content)
        splits[split] = Labelled(stack.images, np.array([label for label, _ in files]), seen)
        warnings += stack.warnings()
    return Contents(splits, digest.hexdigest(), warnings)


def _look_over(
    files: dict[str, list[tuple[str, Path]]], size: int | None
) -> tuple[dict[str, int], list[str]]:
    """Each split's side, from the files' headers. Refuses what won't fit before any is decoded."""
    sides, channels, stacks = dict.fromkeys(files, 1), 1, []
    for split, labelled in files.items():
        for _, file in labelled:
            with _decoding(file), Image.open(file) as picture:
                sides[split] = max(sides[split], *resized_shape(picture.size, size))
                channels = max(channels, 1 if Image.getmodebase(picture.mode) == "L" else 3)
                # A camera's JPEG may carry its own preview as a second frame.
                if picture.format != "MPO" and getattr(picture, "is_animated", False):
                    stacks.append(file)
    check_fits(sum(map(len, files.values())), channels, max(sides.values()))
    if not stacks:
        return sides, []
    return sides, [
        f"{len(stacks):,} of its files, such as {stacks[0].name}, have several frames, and only "
        "the first was read. Save each frame that matters as a file."
    ]


@contextmanager
def _decoding(file: Path) -> Iterator[None]:
    with reading(file, "Mend it, or move it out of the folder."):
        try:
            yield
        except UnidentifiedImageError:
            raise ValueError("it is not an image in a format that Pillow knows") from None
        except (Image.DecompressionBombError, SyntaxError) as error:
            raise ValueError(str(error)) from None
