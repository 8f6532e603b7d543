"""Read sweeps from MLflow, with nothing but the tracking URI."""

from datetime import datetime
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Experiment

from sweeper.errors import InputError, SweeperError, suggest
from sweeper.record.disk import size_of
from sweeper.record.locations import redact
from sweeper.record.migrations import check_format
from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import Trial
from sweeper.record.workspace import stored_ids
from sweeper.spec.sweep import check_name
from sweeper.tracking import mlflow_client as mlflow
from sweeper.tracking.index import IndexReader
from sweeper.tracking.refusals import summarise

_INDEX_READS = 3


def read_sweep(name: str, uri: str) -> Snapshot:
    with mlflow.reaching(uri):
        client, experiment = find_experiment(name, uri)
        index = IndexReader()
        for attempt in range(_INDEX_READS):
            summary_id, tags = _summary(client, experiment)
            if mlflow.INDEX not in tags:
                raise SweeperError(f"{name!r} has only just begun; MLflow holds nothing of it yet.")
            try:
                store = mlflow.artifacts(uri, experiment, summary_id)
                header, trials, run_ids = index.read(store, tags[mlflow.INDEX])
                break
            except Exception as error:
                # A running sweep may have come round to rewriting the very file being read.
                if attempt == _INDEX_READS - 1:
                    raise SweeperError(
                        f"Can't read the artifacts of {name!r} ({summarise(error)}). From "
                        "another machine that takes a server started with --artifacts-destination. "
                        f"If they are lost, `sweeper sync {name}` writes them again."
                    ) from None

    def fetch(trial: Trial, file: str) -> bytes:
        with mlflow.reaching(uri):
            try:
                return mlflow.download(mlflow.artifacts(uri, experiment, run_ids[trial.key]), file)
            except Exception as error:
                missing = client.get_run(run_ids[trial.key]).data.tags.get(mlflow.MISSING, "")
                why = f"It did not take {missing}" if f"{file}:" in missing else summarise(error)
                raise SweeperError(
                    f"Can't read {file} of trial {trial.key} from MLflow. {why}\n"
                    f"`sweeper sync {name}` writes it again from the workspace."
                ) from None

    def fetch_code(path: str) -> bytes:
        with mlflow.reaching(uri):
            try:
                return mlflow.download(store, path)
            except Exception as error:
                raise SweeperError(
                    f"Can't read {path} of {name!r} from MLflow. {summarise(error)}\n"
                    f"`sweeper sync {name}` writes it again from the workspace."
                ) from None

    return Snapshot(
        header=header,
        trials=trials,
        fetch=fetch,
        run_ids=run_ids,
        synced_at=datetime.fromisoformat(tags[mlflow.SYNCED_AT]),
        tracking_uri=uri,
        summary_run_id=summary_id,
        fetch_code=fetch_code,
    ).under(header)


def list_sweeps(uri: str, home: Path | None = None) -> list[dict[str, Any]]:
    """With `home`, a sweep's `size` is that of its files on this machine, if any are here."""
    if mlflow.is_missing(uri):
        return []
    with mlflow.reaching(uri):
        client = mlflow.connect(uri)
        experiments = mlflow.find_experiments(client)
        summaries = {found.name: _summary(client, found)[1] for found in experiments}
    sizes = _sizes(uri, experiments, home) if home else {}
    return [
        {
            "name": name,
            "state": tags.get("sweep_state", "running"),
            "trials": int(tags.get("trials", 0)),
            "data": tags.get("data"),
            "synced_at": tags.get(mlflow.SYNCED_AT),
            "size": sizes.get(name),
        }
        for name, tags in sorted(summaries.items())
    ]


def _sizes(uri: str, experiments: list[Experiment], home: Path) -> dict[str, int | None]:
    ids, sizes = stored_ids(home), {}
    for each in experiments:
        own = [home / "sweeps" / name for name in ids if ids[name] == each.tags[mlflow.SWEEP_ID]]
        folders = filter(None, [*own[:1], mlflow.local_artifacts(uri, each)])
        sizes[each.name] = size_of(folder.resolve() for folder in folders) or None
    return sizes


def find_experiment(name: str, uri: str) -> tuple[MlflowClient, Experiment]:
    check_name(name, "name")
    if mlflow.is_missing(uri):
        raise InputError(
            f"No sweep {name!r}: {mlflow.sqlite_file(uri)} does not exist. Go to the folder that "
            "the sweep ran in, or set SWEEPER_HOME or MLFLOW_TRACKING_URI."
        )
    client = mlflow.connect(uri)
    experiment = client.get_experiment_by_name(name)
    if experiment is None or mlflow.SWEEP_ID not in experiment.tags:
        hint = suggest(name, [found.name for found in mlflow.find_experiments(client)])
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


def _summary(client: MlflowClient, experiment: Experiment) -> tuple[str, dict[str, str]]:
    found = mlflow.find_runs(client, experiment, "summary")
    return (found[0].info.run_id, found[0].data.tags) if found else ("", {})
