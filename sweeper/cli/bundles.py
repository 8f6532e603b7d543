"""Handing a sweep to someone else."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from sweeper.cli.common import Home, Name, TrackingUri, load_snapshot, note, say


def pack(
    name: Name,
    out: Annotated[Path | None, typer.Option(help="A new file. Default: ./NAME.zip.")] = None,
    home: Home = None,
    tracking_uri: TrackingUri = None,
) -> None:
    """Write the spec, code, record, tables and winners' weights as one zip file."""
    from sweeper.export import packing
    from sweeper.results import Results
    from sweeper.text.tables import to_csv

    snapshot = load_snapshot(name, home, tracking_uri)
    out = (out or Path()).expanduser()
    out = out / f"{snapshot.sweep.name}.zip" if out.is_dir() else out
    for sentence in packing.pack(snapshot, out, lambda packed: to_csv(Results(packed).table())):
        note(sentence)
    say(out)


def unpack(
    bundle: Annotated[Path, typer.Argument(help="A file that `sweeper pack` wrote.")],
    out: Annotated[Path | None, typer.Option(help="A new folder. Default: ./NAME.")] = None,
) -> None:
    """Open a bundle in a new folder, with a workspace of its own. None of its code is run."""
    from sweeper.export import unpacking

    name, folder = unpacking.unpack(bundle.expanduser(), out and out.expanduser(), note)
    say(folder)
    elsewhere = [key for key in ("SWEEPER_HOME", "MLFLOW_TRACKING_URI") if os.environ.get(key)]
    steps = [f"cd {shlex.quote(str(folder))}", *(f"unset {key}" for key in elsewhere)]
    note("\n  ".join(["Next:", *steps, f"sweeper compare {name}"]))
    note(f"{folder / 'README.md'} says how to run it again, and what that needs.")
