"""What `check` says that it understood of the data."""

from pathlib import Path

from sweeper.cli.common import print_table, say
from sweeper.spec.sweep import Sweep
from sweeper.text import wording
from sweeper.vision.data import DataOptions
from sweeper.vision.data.survey import Portion, survey

_NAMED_CLASSES = 20
_CHANNELS = {1: "grey", 3: "in colour"}


def print_data(sweep: Sweep, data_folder: Path | None) -> list[str]:
    """Returns the warnings about it."""
    options = DataOptions.parse(sweep.data, "data")
    found = survey(options, data_folder)
    traits, canvas = found.traits, options.canvas
    names = ", ".join(traits.class_names[:_NAMED_CLASSES])
    ending = ", ..." if traits.classes > _NAMED_CLASSES else "."
    say(f"\n{traits.classes:,} classes: {names}{ending}")
    colour = _CHANNELS.get(traits.channels, f"with {traits.channels} channels")
    moved = f"moved by up to {wording.counted(options.shift, 'pixel')}"
    say(
        f"Images are {traits.size}×{traits.size}, {colour}, on a canvas of {canvas}×{canvas}, and "
        f"{moved if options.shift else 'centred'}."
    )
    if found.portions:
        columns = ["split", "images", "in a class", "pixels", "saved as"]
        rows = [_row(portion) for portion in found.portions]
        shown = len(columns) - (not any(portion.origin for portion in found.portions))
        print_table(columns[:shown], [row[:shown] for row in rows])
    for name in found.missing:
        say(f"{name} is not in the data folder yet. `sweeper data {name}` downloads it.")
    return found.warnings


def _row(portion: Portion) -> list[str]:
    ends = dict.fromkeys(f"{end(portion.per_class):,}" for end in (min, max))
    pixels = f"{portion.darkest / 255:.2g} to {portion.brightest / 255:.2g}"
    return [portion.name, f"{sum(portion.per_class):,}", " to ".join(ends), pixels, portion.origin]
