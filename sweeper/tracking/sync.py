"""Bring MLflow up to date with a sweep that is not running."""

from collections.abc import Callable

from sweeper.record.workspace import Workspace
from sweeper.tracking.mirror import Mirror
from sweeper.tracking.mlflow_client import reaching


def sync(workspace: Workspace, uri: str, notify: Callable[[str], None], thorough: bool) -> None:
    """`thorough` checks every run's metrics and writes its files again, trusting no digest."""
    with reaching(uri):
        for _ in Mirror(workspace, uri, notify, thorough).catch_up():
            pass
