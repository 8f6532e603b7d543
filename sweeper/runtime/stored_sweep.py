"""A sweep at rest: what the workspace and MLflow hold under its name, and whose that is."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from mlflow import MlflowClient
from mlflow.entities import Experiment, Run

from sweeper.errors import InputError, SweeperError
from sweeper.record.locations import redact, sqlite_uri
from sweeper.record.snapshot import Snapshot
from sweeper.record.workspace import locked, read_stored, stored_ids, stored_names
from sweeper.spec.sweep import check_name
from sweeper.tracking import experiments
from sweeper.tracking import mlflow_client as mlflow
from sweeper.tracking.experiments import is_running, owner_name
from sweeper.tracking.removal import Contents


@dataclass(frozen=True)
class Tracked:
    """An experiment that has the sweep's id or its name."""

    uri: str
    client: MlflowClient
    experiment: Experiment
    summary: Run | None
    whose: Literal["own", "orphan", "copy", "other", "unrelated"]
    """An `orphan` was written from the sweep's folder, by a journal that is gone. A `copy` is this
    sweep as another workspace wrote it, and `other` is another workspace's sweep. What is
    `unrelated` is no sweep, or is one that this workspace has under another name."""

    @property
    def owner(self) -> str:
        return self.summary.data.tags.get(mlflow.OWNER, "") if self.summary else ""

    @cached_property
    def contents(self) -> Contents:
        with mlflow.reaching(self.uri):
            return Contents(self.client, self.uri, self.experiment)

    def __str__(self) -> str:
        return f"the experiment {self.experiment.name!r} in MLflow at {redact(self.uri)}"

    def why_not_own(self, name: str) -> str:
        if self.whose == "copy":
            return (
                f"{self} was last written from {self.owner}. If this workspace has taken that "
                f"one's place, run `sweeper sync {name}` first."
            )
        source = f", from {self.owner}" if self.owner else ""
        return f"{self} belongs to another sweep or program{source}."


class StoredSweep:
    def __init__(self, home: Path, name: str, uri: str) -> None:
        self.home, self.name, self.folder = home, name, home / "sweeps" / name
        self.uri = uri
        own = sqlite_uri(home / "mlflow.db")
        uris = [uri] if mlflow.sqlite_file(uri) == mlflow.sqlite_file(own) else [uri, own]
        self.uris = [each for each in uris if not mlflow.is_missing(each)]
        """The workspace's own MLflow may hold it too, from before there was a server."""
        self.exists = name in stored_names(home)
        self.snapshot = _readable(home, name)
        self._neighbours = {other: id for other, id in stored_ids(home).items() if other != name}
        header = self.snapshot.header if self.snapshot else None
        is_copy = header and self._neighbours.get(header.sweep.name) == header.id
        self.original = header.sweep.name if header and is_copy else None
        """The sweep that its folder is a copy of, within this workspace."""
        self.tracked = self.look_in_mlflow()

    def look_in_mlflow(self) -> list[Tracked]:
        """Raises if the sweep is being written from elsewhere."""
        found: list[Tracked] = []
        for uri in self.uris:
            try:
                with mlflow.reaching(uri):
                    found += self._look_in(uri)
            except InputError:
                raise
            except SweeperError as error:
                raise SweeperError(f"{error}\nNothing was changed.") from None
        for each in found:
            is_this = each.whose == "copy" or (each.whose == "other" and not self.exists)
            if is_this and each.summary and is_running(each.summary):
                raise InputError(
                    f"{self.name!r} is running from {each.owner}. Stop it, as with `sweeper stop "
                    f"{self.name}`; if it has died, try again in a minute."
                )
        return found

    def _look_in(self, uri: str) -> Iterator[Tracked]:
        client = mlflow.connect(uri)
        header = self.snapshot.header if self.snapshot and not self.original else None
        held = experiments.holding(client, uri, header) if header else []
        found = {each.experiment_id: each for each in held}
        if named := client.get_experiment_by_name(self.name):
            found[named.experiment_id] = named
        is_inside = (file := mlflow.sqlite_file(uri)) is not None and file.parent == self.home
        names = [self.name, *(header.names if header else ())]
        owners = ["", *(owner_name(self.folder.with_name(name)) for name in names)]
        for experiment in found.values():
            summary = experiments.find_summary(client, experiment)
            owner = summary.data.tags.get(mlflow.OWNER) if summary else ""
            sweep_id = experiments.sweep_id(client, uri, experiment)
            # This folder may be a backup from before the sweep was renamed.
            keeper = self._neighbours.get(experiment.tags.get(experiments.NAME_TAG, ""))
            if header and keeper != sweep_id == header.id:
                whose = "own" if is_inside or owner in owners else "copy"
            elif sweep_id is None or sweep_id in self._neighbours.values():
                whose = "unrelated"
            else:
                whose = "orphan" if owner == owner_name(self.folder) else "other"
            yield Tracked(uri, client, experiment, summary, whose)  # type: ignore[arg-type]


@contextmanager
def at_rest(home: Path, name: str, uri: str) -> Iterator[StoredSweep]:
    """With the lock of its folder, if it has one. Nothing is written, not even a repair."""
    folder = home / "sweeps" / check_name(name, "name")
    if folder.is_symlink():
        raise InputError(
            f"{folder} is a link to {os.path.realpath(folder)}, and Sweeper removes or renames "
            "nothing through a link. Remove the link yourself, or go to the workspace it leads to."
        )
    mlflow.check_uri(uri)
    with ExitStack() as stack:
        if folder.is_dir():
            stack.enter_context(locked(folder))
        try:
            yield StoredSweep(home, name, uri)
        except OSError as error:
            raise SweeperError(
                f"Can't change {error.filename or folder}: {error.strerror}. Once that is mended, "
                "run the command again."
            ) from error


def _readable(home: Path, name: str) -> Snapshot | None:
    """A sweep whose journal is ruined can still be deleted."""
    with suppress(SweeperError):
        return read_stored(home, name)
    return None
