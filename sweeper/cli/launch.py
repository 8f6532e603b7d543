"""Commands that work on a spec or a workspace."""

import shlex
import sys
from typing import Annotated

import typer

from sweeper.cli.common import (
    DataFolder,
    Home,
    Name,
    Overrides,
    RetrainChanged,
    RetryFailed,
    Spec,
    TrackingUri,
    TrustCode,
    Yes,
    note,
)
from sweeper.errors import InputError, SweeperError
from sweeper.record.locations import location_flags, redact, tracking_location, workspace_path


def run(
    spec: Annotated[
        str, typer.Argument(help="A YAML file, or the name of a shipped or a stored sweep.")
    ],
    overrides: Overrides = None,
    address: Annotated[
        str | None,
        typer.Option(help="A Ray cluster, as HOST:PORT. Default: $RAY_ADDRESS, or this machine."),
    ] = None,
    report: Annotated[
        bool, typer.Option("--report", help="End with the verdict and the HTML report.")
    ] = False,
    retry_failed: RetryFailed = False,
    retrain_changed: RetrainChanged = False,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Delete the sweep of that name first. It asks.")
    ] = False,
    yes: Yes = False,
    debug: Annotated[
        bool,
        typer.Option("--debug", help="Train one config of each arm here, with pdb; store nothing."),
    ] = False,
    trust_code: TrustCode = False,
    home: Home = None,
    data: DataFolder = None,
    tracking_uri: TrackingUri = None,
) -> None:
    """Run a sweep, or resume it."""
    if debug and fresh:
        raise InputError("Give --debug or --fresh, not both.")
    if debug:
        from sweeper.cli.post_mortem import run_with_debugger

        return run_with_debugger(spec, overrides or (), data)

    from sweeper import api

    try:
        results = api.run(
            spec,
            overrides=overrides or (),
            home=home,
            data=data,
            tracking_uri=tracking_uri,
            address=address,
            retry_failed=retry_failed,
            retrain_changed=retrain_changed,
            trust_code=trust_code,
            fresh=fresh,
            yes=yes,
        )
    except KeyboardInterrupt:
        resuming = [word for word in sys.argv[1:] if word not in ("--fresh", "--yes", "-y")]
        note(f"  sweeper {shlex.join(resuming)}")
        raise typer.Exit(1) from None

    from sweeper.cli.leaderboard import print_conclusion

    print_conclusion(results, report, location_flags(home, tracking_uri))


def check(
    spec: Spec,
    overrides: Overrides = None,
    time: Annotated[
        bool, typer.Option("--time", help="Estimate the duration from a few timed steps.")
    ] = False,
    retrain_changed: RetrainChanged = False,
    home: Home = None,
    data: DataFolder = None,
    trust_code: TrustCode = False,
) -> None:
    """Validate a spec, and show each arm's space, its sizes and whether the contest is fair."""
    from sweeper.record.stored_spec import read_given_or_stored

    written = read_given_or_stored(spec, overrides or (), workspace_path(home), trust_code)

    from sweeper.cli.preview import print_duration, print_preview
    from sweeper.runtime.resuming import preflight
    from sweeper.spec.resolve import reading

    with reading(written.spec):
        sweep, rehearsal = preflight(
            written, workspace_path(home), data, note, "retrain" if retrain_changed else "refuse"
        )
        print_preview(sweep, rehearsal, data)
        if time:
            print_duration(sweep, data)


def sync(name: Name, home: Home = None, tracking_uri: TrackingUri = None) -> None:
    """Bring MLflow up to date with the workspace, or fill a new server from it."""
    from sweeper.api import refresh_reports
    from sweeper.record.workspace import open_stored
    from sweeper.tracking.sync import sync as sync_workspace

    uri = tracking_location(tracking_uri, home)
    with open_stored(workspace_path(home), name, note) as workspace:
        missing = sync_workspace(workspace, uri, note, thorough=True)
    refresh_reports(name, workspace_path(home), uri)
    if missing:
        raise SweeperError(missing)
    print(f"MLflow at {redact(uri)} holds all {len(workspace.all_trials)} trials of {name}.")
