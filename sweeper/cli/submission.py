"""Commands that work on a Ray cluster, through its Jobs API."""

from __future__ import annotations

import shlex
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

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
from sweeper.errors import SweeperError
from sweeper.text.terminal import printable

if TYPE_CHECKING:
    from sweeper.cluster.client import Cluster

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
        _follow(cluster, job.name, address)
    else:
        commands = ("logs --follow", "status", "stop")
        note("\n  ".join(["Next:", *(_command(c, job.name, address) for c in commands)]))


def status(
    name: Annotated[str | None, typer.Argument(help="Default: every sweep.")] = None,
    address: Address = None,
    as_json: AsJson = False,
) -> None:
    """Show how the sweeps on a cluster stand."""
    cluster = _connect(address)
    jobs = [cluster.status(name)] if name else cluster.jobs()
    if as_json:
        print_json(asdict(jobs[0]) if name else [asdict(job) for job in jobs])
        return
    rows = [
        [job.name, job.state]
        + [f"{moment:%Y-%m-%d %H:%M:%S}" if moment else "" for moment in (job.submitted, job.ended)]
        + [job.id]
        for job in jobs
    ]
    print_table(["sweep", "state", "submitted (UTC)", "ended (UTC)", "job"], rows)
    for job in jobs:
        if job.reason:
            say(f"\n{job.name} failed: {job.reason}")


def logs(name: Name, address: Address = None, follow: Follow = False) -> None:
    """Print the log of a sweep on a cluster."""
    cluster = _connect(address)
    if follow:
        _follow(cluster, name, address)
    else:
        print(printable(cluster.logs(name)), end="")


def stop(name: Name, address: Address = None) -> None:
    """Interrupt a sweep on a cluster. Its trials keep their checkpoints."""
    job = _connect(address).stop(name)
    print(f"{name}: {job.state}.")
    if job.state == "stopped":
        note("To resume, run the same `sweeper submit` again.")


def _connect(address: str | None) -> Cluster:
    from sweeper.cluster.client import Cluster

    return Cluster(address)


def _follow(cluster: Cluster, name: str, address: str | None) -> None:
    try:
        for line in cluster.follow(name):
            say(line)
    except KeyboardInterrupt:
        note(f"The sweep goes on. To end it: {_command('stop', name, address)}")
        raise typer.Exit(1) from None
    if (state := cluster.status(name).state) != "succeeded":
        raise SweeperError(f"{name}: {state}.")


def _command(command: str, name: str, address: str | None) -> str:
    return f"sweeper {command} {name}{f' --address {shlex.quote(address)}' if address else ''}"
