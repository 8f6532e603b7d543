"""Read sweeps from MLflow, with nothing but the tracking URI."""

from collections import Counter
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Experiment, Run

from sweeper.errors import InputError, SweeperError
from sweeper.record.disk import size_of
from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import Trial
from sweeper.record.workspace import stored_ids
from sweeper.tracking import mlflow_client as mlflow
from sweeper.tracking.experiments import (
    NAME_TAG,
    find_experiment,
    find_summary,
    last_written,
    tagged,
)
from sweeper.tracking.index import IndexReader
from sweeper.tracking.refusals import summarise

_INDEX_READS = 3


def read_sweep(name: str, uri: str, home: Path | None = None) -> Snapshot:
    """`name` is the sweep's or its experiment's. Among namesakes, it is the one in `home`."""
    with mlflow.reaching(uri):
        client, experiment = find_experiment(name, uri, home)
        snapshot = read_experiment(client, uri, experiment, name)
    if name not in (experiment.name, own := snapshot.sweep.name):
        raise InputError(
            f"MLflow has no sweep {name!r}, only a tag that gives {own!r} that name. "
            f"`sweeper sync {own}` mends the tag."
        )
    return snapshot


def read_experiment(client: MlflowClient, uri: str, experiment: Experiment, name: str) -> Snapshot:
    index = IndexReader()
    name = experiment.tags.get(NAME_TAG, name)
    for attempt in range(_INDEX_READS):
        summary = find_summary(client, experiment)
        if summary is None or not summary.data.tags.get(mlflow.INDEX):
            raise SweeperError(
                f"MLflow has no index of the trials of {name!r}. Either it has only just begun, or "
                f"its summary run was changed, which `sweeper sync {name}` mends."
            )
        try:
            store = mlflow.artifacts(uri, experiment, summary.info.run_id)
            header, trials, run_ids = index.read(store, summary.data.tags[mlflow.INDEX])
            break
        except Exception as error:
            # A running sweep may have come round to rewriting the very file being read.
            if attempt == _INDEX_READS - 1:
                raise SweeperError(
                    f"Can't read the artifacts of {name!r} ({summarise(error)}). From "
                    "another machine that takes a server started with --artifacts-destination. "
                    f"If they are lost or a tag was edited, `sweeper sync {name}` mends that."
                ) from None
    assert summary
    name = header.sweep.name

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
        synced_at=last_written(summary),
        tracking_uri=uri,
        summary_run_id=summary.info.run_id,
        fetch_code=fetch_code,
    ).under(header)


def list_sweeps(uri: str, home: Path | None = None) -> list[dict[str, Any]]:
    """With `home`, a sweep's `size` is that of its files on this machine, if any are here."""
    if mlflow.is_missing(uri):
        return []
    with mlflow.reaching(uri):
        client = mlflow.connect(uri)
        found = [(each, find_summary(client, each)) for each in tagged(client)]
    ids = stored_ids(home) if home else {}
    uses = Counter(name for each, _ in found for name in {each.name, each.tags.get(NAME_TAG)})
    rows = []
    for experiment, summary in found:
        tags, own = summary.data.tags if summary else {}, experiment.tags.get(NAME_TAG)
        row = {
            "name": own if own and uses[own] == 1 else experiment.name,
            "state": tags.get("sweep_state", "running" if _is_open(summary) else "unknown"),
            "trials": int(count) if (count := tags.get("trials", "")).isdecimal() else 0,
            "data": tags.get("data"),
            "synced_at": last_written(summary).isoformat() if summary else None,
            "size": _size(uri, experiment, home, ids) if home else None,
        }
        rows.append(row)
    return sorted(rows, key=lambda row: str(row["name"]))


def _is_open(summary: Run | None) -> bool:
    return summary is None or summary.info.status == "RUNNING"


def _size(uri: str, experiment: Experiment, home: Path, ids: dict[str, str]) -> int | None:
    sweep_id = experiment.tags.get(mlflow.SWEEP_ID)
    own = [home / "sweeps" / name for name in ids if ids[name] == sweep_id]
    folders = filter(None, [*own[:1], mlflow.local_artifacts(uri, experiment)])
    return size_of(folder.resolve() for folder in folders) or None
