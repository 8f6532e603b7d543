"""The package's top-level functions. Each keyword wins over its environment variable."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sweeper.errors import InputError, SweeperError
from sweeper.record.locations import PathLike, redact, tracking_location, workspace_path
from sweeper.text import terminal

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
    fresh: bool = False,
    yes: bool = False,
) -> Results:
    """Run a sweep to its end, resuming it if it has run before.

    `spec` is a path, a dict, or the name of a shipped or a stored sweep. `overrides` are like
    `search.trials=50`. A stored sweep that names code of yours takes `trust_code=True`.
    `retrain_changed` trains those arms again whose code you have edited since they trained.
    `fresh` first deletes the sweep of that name, for which it asks unless `yes` is set.
    """
    from sweeper.record.stored_spec import read_given_or_stored

    written = read_given_or_stored(spec, overrides, workspace_path(home), trust_code)

    from sweeper.runtime.driver import run_sweep

    uri = tracking_location(tracking_uri, home)
    folder = Path(data) if data else None
    if fresh:
        from sweeper.runtime.housekeeping import start_afresh

        start_afresh(written, workspace_path(home), uri, folder, address, _asking(yes), _tell)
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

    results = Results(snapshot, home)
    results._refresh_reports()
    return results


def debug(spec: Source, *, overrides: Iterable[str] = (), data: PathLike | None = None) -> None:
    """Train one config of each arm in this process, where a debugger works, and store nothing."""
    from sweeper.spec.document import read_spec

    written = read_spec(spec, overrides)

    from sweeper.runtime.debugging import debug_sweep

    debug_sweep(written, Path(data) if data else None, _tell)


def load(name: str, *, home: PathLike | None = None, tracking_uri: str | None = None) -> Results:
    """A sweep's results as MLflow has them now."""
    from sweeper.results import Results
    from sweeper.tracking.reader import read_sweep

    return Results(
        read_sweep(name, tracking_location(tracking_uri, home), workspace_path(home)), home
    )


def compare(
    *names: str,
    metric: str | None = None,
    where: Mapping[str, Any] | None = None,
    arms: Sequence[str] = (),
    chosen_by: str | None = None,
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
    snapshot, metric = combine(
        [read_sweep(name, uri, workspace_path(home)) for name in names], metric
    )
    return Results(snapshot, home).compare(metric, where=where, arms=arms, chosen_by=chosen_by)


def delete(
    name: str,
    *,
    yes: bool = False,
    any_owner: bool = False,
    home: PathLike | None = None,
    tracking_uri: str | None = None,
) -> None:
    """Remove a sweep from the workspace and from MLflow. It asks first, unless `yes` is set.

    `any_owner` removes it from MLflow even if another workspace wrote it there.
    """
    from sweeper.runtime import housekeeping

    uri = tracking_location(tracking_uri, home)
    housekeeping.delete(name, workspace_path(home), uri, any_owner, _asking(yes), _tell)


def rename(
    name: str,
    new_name: str,
    *,
    yes: bool = False,
    home: PathLike | None = None,
    tracking_uri: str | None = None,
) -> None:
    """Give a sweep another name, also in MLflow. It asks first, unless `yes` is set."""
    from sweeper.runtime import housekeeping

    uri = tracking_location(tracking_uri, home)
    housekeeping.rename(name, new_name, workspace_path(home), uri, _asking(yes), _tell)
    refresh_reports(new_name, workspace_path(home), uri)


def prune(
    name: str, *, yes: bool = False, home: PathLike | None = None, tracking_uri: str | None = None
) -> None:
    """Drop the weights of all but a sweep's winners. It asks first, unless `yes` is set."""
    from sweeper.runtime import housekeeping

    uri = tracking_location(tracking_uri, home)
    housekeeping.prune(name, workspace_path(home), uri, _asking(yes), _tell)
    refresh_reports(name, workspace_path(home), uri)


def refresh_reports(name: str, home: Path, uri: str) -> None:
    """After a sweep at rest was changed and mirrored. It is not among the public names."""
    from sweeper.results import Results
    from sweeper.tracking.reader import read_sweep
    from sweeper.tracking.reports import to_remake

    with suppress(SweeperError):  # An MLflow that doesn't hold the sweep has no report of it.
        if to_remake(snapshot := read_sweep(name, uri, home)):
            Results(snapshot, home)._refresh_reports()


def _tell(text: str) -> None:
    print(terminal.printable(redact(text)), file=sys.stderr)


def _asking(yes: bool) -> Callable[[str], None]:
    def confirm(plan: str) -> None:
        _tell(plan)
        if yes:
            return
        if (agrees := terminal.ask("Go on?")) is None:
            raise InputError(
                "Nothing was changed, since there is no terminal to ask in. To go on without "
                "being asked, add --yes, or pass yes=True."
            )
        if not agrees:
            raise SweeperError("Nothing was changed.")

    return confirm
