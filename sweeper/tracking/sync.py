"""Bring MLflow up to date with a sweep that is not running."""

from collections.abc import Callable
from math import inf

from sweeper.record.workspace import Workspace
from sweeper.tracking.description import Conclude
from sweeper.tracking.mirror import Mirror
from sweeper.tracking.mlflow_client import reaching


def sync(
    workspace: Workspace,
    uri: str,
    notify: Callable[[str], None],
    thorough: bool,
    conclude: Conclude | None = None,
) -> str:
    """Returns a message about what MLflow did not take, if there was anything.

    `thorough` checks every run's metrics and writes its files again, trusting no earlier digest.
    After an error it starts a new mirror, for as long as each gets further than the last.
    """
    backlog = inf
    with reaching(uri):
        while True:
            mirror = Mirror(workspace, uri, notify, thorough, conclude)
            try:
                for _ in mirror.catch_up():
                    pass
                return describe_missing(mirror, workspace)
            except Exception:
                if mirror.backlog >= backlog:
                    raise
                backlog = mirror.backlog


def describe_missing(mirror: Mirror, workspace: Workspace) -> str:
    missing = mirror.missing()
    return missing and (
        f"MLflow has every trial, but it did not take:\n{missing}\nThe workspace has these. Once "
        f"the cause is mended, `sweeper sync {workspace.header.sweep.name}` sends them."
    )
