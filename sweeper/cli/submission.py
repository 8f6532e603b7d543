"""Commands that work on a Ray cluster, through its Jobs API."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sweeper.cli.common import (
    AsJson,
    Name,
    Overrides,
    RetrainChanged,
    RetryFailed,
    Spec,
    note,
    print_json,
    print_table,
    say,
)
from sweeper.cluster.request import ADDRESS_VARIABLES
from sweeper.errors import InputError, SweeperError, suggest
from sweeper.record.locations import workspace_path
from sweeper.text.terminal import printable

if TYPE_CHECKING:
    from sweeper.cluster.client import Cluster, Job
    from sweeper.record.outlook import Outlook

Address = Annotated[
    str | None,
    typer.Option(
        metavar="URL", help="The Ray dashboard. Default: $RAY_API_SERVER_ADDRESS, or $RAY_ADDRESS."
    ),
]
Follow = Annotated[
    bool,
    typer.Option("--follow", "-f", help="Print the log until the sweep ends, and fail with it."),
]


def submit(
    spec: Spec,
    overrides: Overrides = None,
    address: Address = None,
    follow: Follow = False,
    retry_failed: RetryFailed = False,
    retrain_changed: RetrainChanged = False,
    home: Annotated[
        str | None,
        typer.Option(
            help="The workspace on the head. Default: its $SWEEPER_HOME, or ~/sweeper-runs."
        ),
    ] = None,
    data: Annotated[
        str | None,
        typer.Option(help="The data folder on the head. Default: its $SWEEPER_DATA, or its cache."),
    ] = None,
    tracking_uri: Annotated[
        str | None,
        typer.Option(help="The MLflow server that you will query. Default: $MLFLOW_TRACKING_URI."),
    ] = None,
    unchecked: Annotated[
        bool, typer.Option("--no-check-tracking", help="Submit without asking that server.")
    ] = False,
) -> None:
    """Start a sweep on a cluster, or resume it there."""
    cluster = _connect(address)
    note("Waiting for the cluster to start the sweep.")
    try:
        job = cluster.submit(
            spec,
            overrides=overrides or (),
            home=home,
            data=data,
            tracking_uri=tracking_uri,
            check_tracking=not unchecked,
            retry_failed=retry_failed,
            retrain_changed=retrain_changed,
        )
    except KeyboardInterrupt:
        note("If the job was already sent, it goes on; `sweeper status` tells.")
        raise typer.Exit(1) from None
    print(f"{job.name}: {job.state}, as job {job.id}.", flush=True)
    if follow:
        follow_job(cluster, job, address)
    else:
        commands = ("logs --follow", "status", "stop")
        note("\n  ".join(["Next:", *(_command(c, job.name, address) for c in commands)]))


def status(
    name: Annotated[str | None, typer.Argument(help="Default: every sweep.")] = None,
    address: Address = None,
    home: Annotated[
        Path | None, typer.Option(help="A workspace here, to show in place of a cluster.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show each sweep's progress and the time left, on a cluster or else in the workspace."""
    if address and home:
        raise InputError("Give --address or --home, not both.")
    folders = [path.parent for path in sorted(workspace_path(home).glob("sweeps/*/journal"))]
    if address or (not home and (names_cluster() or not folders)):
        rows = list(_on_cluster(_connect(address), name))
    else:
        rows = list(_in_workspace(workspace_path(home), folders, name))
    if as_json:
        records = [fields | asdict(outlook) for fields, outlook in rows]
        print_json(records[0] if name else records)
        return
    columns = ["sweep", "state", "trials", "time left"]
    cells = [[row["name"], _state(row), outlook.trials, outlook.left] for row, outlook in rows]
    if rows and "id" in rows[0][0]:
        columns += ["submitted (UTC)", "ended (UTC)", "job"]
        for line, (row, _) in zip(cells, rows, strict=True):
            moments = (row["submitted"], row["ended"])
            line += [*(f"{each:%Y-%m-%d %H:%M:%S}" if each else "" for each in moments), row["id"]]
    print_table(columns, cells)
    for row, _ in rows:
        if row["reason"]:
            say(f"\n{row['name']} failed: {row['reason']}")


def _on_cluster(cluster: Cluster, name: str | None) -> Iterator[tuple[dict[str, Any], Outlook]]:
    from sweeper.record.outlook import Outlook

    for job in [cluster.status(name)] if name else cluster.jobs():
        log = ""
        with suppress(SweeperError):  # A job's state outlasts its log.
            log = cluster._log(job.id)
        yield asdict(job), Outlook.last_in(log, job.state == "running")


def _in_workspace(
    home: Path, folders: list[Path], name: str | None
) -> Iterator[tuple[dict[str, Any], Outlook]]:
    from sweeper.record.outlook import standing_of
    from sweeper.record.workspace import read_stored

    names = [folder.name for folder in folders]
    if name and name not in names:
        raise InputError(f"The workspace {home} has no sweep {name!r}. {suggest(name, names)}")
    for folder in folders:
        if name in (None, folder.name) and (stored := read_stored(home, folder.name)):
            state, outlook = standing_of(stored, folder)
            yield {"name": folder.name, "state": state, "reason": stored.header.reason}, outlook


def _state(row: dict[str, Any]) -> str:
    return row["state"] + " (score)" * (row.get("task") == "score")


def names_cluster() -> bool:
    """Whether the environment gives a dashboard. `run` takes an address without a scheme."""
    return any(os.environ.get(key, "").startswith("http") for key in ADDRESS_VARIABLES)


def logs(name: Name, address: Address = None, follow: Follow = False) -> None:
    """Print the log of a sweep on a cluster."""
    cluster = _connect(address)
    if follow:
        follow_job(cluster, cluster.status(name), address)
    else:
        print(printable(cluster.logs(name)), end="")


def stop(name: Name, address: Address = None) -> None:
    """Interrupt a sweep on a cluster. Its trials keep their checkpoints."""
    job = _connect(address).stop(name)
    print(f"{name}: {job.state}.")
    if job.state == "stopped":
        command = "score" if job.task == "score" else "submit"
        note(f"To resume, run the same `sweeper {command}` again.")


def _connect(address: str | None) -> Cluster:
    from sweeper.cluster.client import Cluster

    return Cluster(address)


def follow_job(cluster: Cluster, job: Job, address: str | None) -> None:
    try:
        for line in cluster._follow(job.id):
            say(line)
    except KeyboardInterrupt:
        note(f"The job goes on. To end it: {_command('stop', job.name, address)}")
        raise typer.Exit(1) from None
    if (state := cluster._now(job).state) != "succeeded":
        raise SweeperError(f"{job.name}: {state}.")


def _command(command: str, name: str, address: str | None) -> str:
    return f"sweeper {command} {name}{f' --address {shlex.quote(address)}' if address else ''}"
