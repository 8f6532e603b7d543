"""Read sweeps from MLflow, with nothing but the tracking URI."""

import gzip
import json
from datetime import datetime
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Experiment, ViewType

from sweeper.errors import InputError, SweeperError, suggest
from sweeper.record.locations import redact
from sweeper.record.snapshot import Header, Snapshot
from sweeper.record.trials import Trial, check_format
from sweeper.spec.sweep import check_name
from sweeper.tracking import mlflow_client as mlflow

_INDEX_READS = 3


def read_sweep(name: str, uri: str) -> Snapshot:
    with mlflow.reaching(uri):
        client, experiment = find_experiment(name, uri)
        for attempt in range(_INDEX_READS):
            summary_id, tags = _summary(client, experiment)
            if mlflow.INDEX not in tags:
                raise SweeperError(f"{name!r} has only just begun; MLflow holds nothing of it yet.")
            try:
                store = mlflow.artifacts(uri, experiment, summary_id)
                index = json.loads(gzip.decompress(mlflow.download(store, tags[mlflow.INDEX])))
                break
            except Exception as error:
                # A running sweep may have come round to rewriting the very file being read.
                if attempt == _INDEX_READS - 1:
                    raise SweeperError(
                        f"Can't read the artifacts of {name!r} ({mlflow.summarise(error)}). From "
                        "another machine that takes a server started with --artifacts-destination. "
                        f"If they are lost, `sweeper sync {name}` writes them again."
                    ) from None

    def fetch(trial: Trial, file: str) -> bytes:
        with mlflow.reaching(uri):
            store = mlflow.artifacts(uri, experiment, index["run_ids"][trial.key])
            return mlflow.download(store, file)

    return Snapshot(
        header=Header.from_json(index["header"]),
        trials=[Trial.from_json(trial) for trial in index["trials"]],
        fetch=fetch,
        run_ids=index["run_ids"],
        synced_at=datetime.fromisoformat(tags[mlflow.SYNCED_AT]),
        tracking_uri=uri,
        summary_run_id=summary_id,
    )


def list_sweeps(uri: str) -> list[dict[str, Any]]:
    if _is_missing(uri):
        return []
    with mlflow.reaching(uri):
        client = mlflow.connect(uri)
        summaries = {found.name: _summary(client, found)[1] for found in _experiments(client)}
    return [
        {
            "name": name,
            "state": tags.get("sweep_state", "running"),
            "trials": int(tags.get("trials", 0)),
            "data": tags.get("data"),
            "synced_at": tags.get(mlflow.SYNCED_AT),
        }
        for name, tags in sorted(summaries.items())
    ]


def find_experiment(name: str, uri: str) -> tuple[MlflowClient, Experiment]:
    check_name(name, "name")
    if _is_missing(uri):
        raise InputError(
            f"No sweep {name!r}: {mlflow.sqlite_file(uri)} does not exist. Go to the folder that "
            "the sweep ran in, or set SWEEPER_HOME or MLFLOW_TRACKING_URI."
        )
    client = mlflow.connect(uri)
    experiment = client.get_experiment_by_name(name)
    if experiment is None or mlflow.SWEEP_ID not in experiment.tags:
        hint = suggest(name, [found.name for found in _experiments(client)])
        raise InputError(f"MLflow at {redact(uri)} has no sweep {name!r}. {hint}")
    if experiment.lifecycle_stage == "deleted":
        raise mlflow.deleted_error(experiment)
    check_format(int(experiment.tags[mlflow.FORMAT_TAG]), f"The MLflow experiment {name!r}")
    return client, experiment


def attach(snapshot: Snapshot, name: str, content: bytes) -> None:
    """Add a file to the sweep's summary run."""
    uri, run_id = snapshot.tracking_uri, snapshot.summary_run_id
    if uri and run_id:
        with mlflow.reaching(uri):
            experiment = find_experiment(snapshot.sweep.name, uri)[1]
            mlflow.upload(mlflow.artifacts(uri, experiment, run_id), name, content)


def _is_missing(uri: str) -> bool:
    file = mlflow.sqlite_file(uri)
    return file is not None and not file.exists()


def _experiments(client: MlflowClient) -> list[Experiment]:
    ours = f"tags.`{mlflow.SWEEP_ID}` LIKE '%'"
    return list(client.search_experiments(ViewType.ACTIVE_ONLY, 50_000, ours))


def _summary(client: MlflowClient, experiment: Experiment) -> tuple[str, dict[str, str]]:
    found = mlflow.find_runs(client, experiment, "summary")
    return (found[0].info.run_id, found[0].data.tags) if found else ("", {})
