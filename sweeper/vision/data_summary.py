"""What `check` says that it understood of the data."""

from pathlib import Path

from sweeper.spec.sweep import Sweep
from sweeper.text import terminal, wording
from sweeper.trainer import Rehearsal
from sweeper.vision.data import DataOptions
from sweeper.vision.data.survey import Portion, survey
from sweeper.vision.problem import problem_of

_NAMED_CLASSES = 20
_CHANNELS = {1: "grey", 3: "in colour"}


def describe_data(sweep: Sweep, data_folder: Path | None) -> Rehearsal:
    suite = problem_of(sweep).suite
    scored = ", ".join(
        sweep.metric(f"test/{name}").label.removeprefix("test/")
        + (f" ({len(suite.singles_of(name))} parts)" if name in suite.members else "")
        for name in dict.fromkeys(suite.listed_as.values())
    )
    lines = [f"{sweep.name}: trains on {sweep.training_set}; scores {scored}."]
    options = DataOptions.parse(sweep.data, "data")
    found = survey(options, data_folder)
    traits, canvas = found.traits, options.canvas
    names = ", ".join(traits.class_names[:_NAMED_CLASSES])
    ending = ", ..." if traits.classes > _NAMED_CLASSES else "."
    lines.append(f"\n{traits.classes:,} classes: {names}{ending}")
    colour = _CHANNELS.get(traits.channels, f"with {traits.channels} channels")
    moved = f"moved by up to {wording.counted(options.shift, 'pixel')}"
    lines.append(
        f"Images are {traits.size}×{traits.size}, {colour}, on a canvas of {canvas}×{canvas}, and "
        f"{moved if options.shift else 'centred'}."
    )
    lines += options.train.summary()
    if found.domains:
        counts = ", ".join(f"{name} ({count:,})" for name, count in found.domains.items())
        held_out = f" {options.hold_out} is held out." if options.hold_out else ""
        lines.append(f"The training images are of the domains {counts}.{held_out}")
    if found.portions:
        rows = [_row(portion) for portion in found.portions]
        columns = [column for column in rows[0] if any(row[column] for row in rows)]
        is_text = [column not in ("images", "groups") for column in columns]
        lines.append(terminal.table(columns, [[row[c] for c in columns] for row in rows], is_text))
    for name in found.missing:
        lines.append(f"{name} is not in the data folder yet. `sweeper data {name}` downloads it.")
    return Rehearsal(lines, found.warnings)


def _row(portion: Portion) -> dict[str, str]:
    ends = dict.fromkeys(f"{end(portion.per_class):,}" for end in (min, max))
    return {
        "split": portion.name,
        "images": f"{sum(portion.per_class):,}",
        "groups": f"{portion.groups:,}" if portion.groups else "",
        "in a class": " to ".join(ends),
        "pixels": f"{portion.darkest / 255:.2g} to {portion.brightest / 255:.2g}",
        "saved as": portion.origin,
    }
