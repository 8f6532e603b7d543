"""The package's top-level functions. Each keyword wins over its environment variable."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sweeper.errors import InputError
from sweeper.record.locations import PathLike, tracking_location, workspace_path

if TYPE_CHECKING:
    from sweeper.results import Results
    from sweeper.spec.document import Source
    from sweeper.verdict.comparison import Comparison


def run(
    spec: Source,
    *,
    overrides: Iterable[str] = (),
    home: PathLike | None = None,
    data: PathLike | None = None,
    tracking_uri: str | None = None,
    address: str | None = None,
    retry_failed: bool = False,
    retrain_changed: bool = False,
    trust_code: bool = False,
) -> Results:
    """Run a sweep to its end, resuming it if it has run before.

    `spec` is a path, a dict, or the name of a shipped or a stored sweep. `overrides` are like
    `search.trials=50`. A stored sweep that names code of yours takes `trust_code=True`.
    `retrain_changed` trains those arms again whose code you have edited since they trained.
    """
    from sweeper.record.stored_spec import read_given_or_stored

    written = read_given_or_stored(spec, overrides, workspace_path(home), trust_code)

    from sweeper.runtime.driver import run_sweep

    uri = tracking_location(tracking_uri, home)
    folder = Path(data) if data else None
    snapshot = run_sweep(
        written,
        workspace_path(home),
        uri,
        folder,
        address,
        retries=retry_failed,
        retrains=retrain_changed,
    )

    from sweeper.results import Results

    return Results(snapshot, home)


def debug(spec: Source, *, overrides: Iterable[str] = (), data: PathLike | None = None) -> None:
    """Train one config of each arm in this process, where a debugger works, and store nothing."""
    from sweeper.spec.document import read_spec

    written = read_spec(spec, overrides)

    from sweeper.runtime.debugging import debug_sweep

    debug_sweep(written, Path(data) if data else None, lambda text: print(text, file=sys.stderr))


def load(name: str, *, home: PathLike | None = None, tracking_uri: str | None = None) -> Results:
    """A sweep's results as MLflow has them now."""
    from sweeper.results import Results
    from sweeper.tracking.reader import read_sweep

    return Results(read_sweep(name, tracking_location(tracking_uri, home)), home)


def compare(
    *names: str,
    metric: str | None = None,
    where: Mapping[str, Any] | None = None,
    arms: Sequence[str] = (),
    home: PathLike | None = None,
    tracking_uri: str | None = None,
) -> Comparison:
    """The winners of several sweeps in one verdict. An arm is then called `SWEEP/ARM`.

    The sweeps must have been scored on the same images for `metric`.
    """
    from sweeper.results import Results
    from sweeper.tracking.reader import read_sweep
    from sweeper.verdict.across_sweeps import combine

    if not names:
        raise InputError("Name the sweeps to compare.")
    uri = tracking_location(tracking_uri, home)
    snapshot, metric = combine([read_sweep(name, uri) for name in names], metric)
    return Results(snapshot, home).compare(metric, where=where, arms=arms)
