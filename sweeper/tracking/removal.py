"""Taking a sweep out of MLflow.

MLflow's own deletion keeps the name taken and the files on disk. So the experiment is first given
a name that marks it as deleted, and whoever finds it so can do the rest.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Experiment, Run, ViewType
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from sweeper.tracking import mlflow_client as mlflow
from sweeper.tracking.refusals import summarise


class Contents:
    """All that an experiment holds, whoever wrote it."""

    def __init__(self, client: MlflowClient, uri: str, experiment: Experiment) -> None:
        self._client, self._uri, self._experiment = client, uri, experiment
        ids = [experiment.experiment_id]
        self.runs: list[Run] = mlflow.all_pages(client.search_runs, ids, "", ViewType.ALL)
        self._models = mlflow.all_pages(client.search_logged_models, ids)
        # Never the experiment's whole folder, which another experiment may share.
        self._folders = [run.info.run_id for run in self.runs]
        self._folders += [f"models/{model.model_id}" for model in self._models]

    def local_paths(self) -> list[Path]:
        folder = mlflow.local_artifacts(self._uri, self._experiment)
        return [folder / name for name in self._folders] if folder else []

    def registered_versions(self) -> list[str]:
        """The `models:/` URIs that would lead nowhere without it."""
        own = {name.removeprefix("models/") for name in self._folders}
        found = []
        for registry in dict.fromkeys([self._uri, os.environ.get("MLFLOW_REGISTRY_URI")]):
            if registry and not mlflow.is_missing(registry):
                client = MlflowClient(self._uri, registry_uri=registry)
                found += [
                    f"models:/{each.name}/{each.version}"
                    for each in mlflow.all_pages(client.search_model_versions)
                    if own & {each.run_id, *(each.source or "").split("/")}
                ]
        return list(dict.fromkeys(found))

    def delete_files(self) -> None:
        folder, file = (
            mlflow.local_artifacts(self._uri, self._experiment),
            mlflow.sqlite_file(self._uri),
        )
        if folder and file and folder.exists() and not folder.is_relative_to(file.parent):
            # A workspace that was copied without its artifacts still names the original's.
            raise PermissionError("they are outside the workspace, so they may be another's.")
        location = mlflow.artifact_location(self._uri, self._experiment)
        store = get_artifact_repository(location, tracking_uri=self._uri)
        for name in self._folders:
            store.delete_artifacts(name)
        for empty in (folder / "models", folder) if folder else ():
            with suppress(OSError):
                empty.rmdir()

    def purge(self) -> None:
        """As `mlflow gc` does, which can't be kept from purging every other deleted run too."""
        store = self._client._tracking_client.store
        with suppress(MlflowException, AttributeError):  # it then stays among the deleted ones
            for model in self._models:
                store._hard_delete_logged_model(model.model_id)
            for run in self.runs:
                store._hard_delete_run(run.info.run_id)
            store._hard_delete_experiment(self._experiment.experiment_id)


def mark_as_deleted(client: MlflowClient, experiment: Experiment, name: str) -> None:
    """After this no command finds it, and its name is free."""
    if experiment.lifecycle_stage == "deleted":  # Only an active one can be renamed.
        client.restore_experiment(experiment.experiment_id)
    client.rename_experiment(
        experiment.experiment_id, mlflow.deleted_name(name, experiment.experiment_id)
    )


def finish_deleting(
    client: MlflowClient, uri: str, name: str, notify: Callable[[str], None]
) -> bool:
    """Remove what was marked as deleted under this name. Returns whether there was anything."""
    is_purged = mlflow.sqlite_file(uri) is not None
    view = ViewType.ALL if is_purged else ViewType.ACTIVE_ONLY
    found = mlflow.all_pages(client.search_experiments, view, 1000, f"name LIKE '{name} (%'")
    marked = [each for each in found if each.name == mlflow.deleted_name(name, each.experiment_id)]
    for experiment in marked:
        contents = Contents(client, uri, experiment)
        try:
            contents.delete_files()
        except Exception as error:
            client.get_experiment(experiment.experiment_id)  # If it was an outage, this fails too.
            notify(
                f"Warning: MLflow keeps the files in {experiment.artifact_location}, since they "
                f"could not be removed. {summarise(error)}"
            )
        if experiment.lifecycle_stage != "deleted":
            client.delete_experiment(experiment.experiment_id)
        if is_purged:
            contents.purge()
    return bool(marked)
