"""Which experiment holds a sweep, and which of its runs is the summary.

In MLflow's UI anyone may change a name or a tag, so those only lead to candidates. What decides is
a param or an artifact, which the UI can't change.
"""

import platform
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Experiment, Run, ViewType

from sweeper.errors import InputError, suggest
from sweeper.record.locations import redact
from sweeper.record.migrations import FORMAT, check_format
from sweeper.record.snapshot import Header
from sweeper.record.workspace import stored_ids
from sweeper.tracking import mlflow_client as mlflow
from sweeper.tracking.index import IndexReader, possible_roots

NAME_TAG = "sweeper.name"
"""The sweep's own name, which outlasts a renaming of its experiment."""
_LEASE_S = 60
# A summary of format 1 or 2 has no param, nor has one that was only just created.
_SUMMARY_SIGNS = (
    f"params.`{mlflow.SWEEP_ID}` LIKE '%'",
    f"tags.`{mlflow.INDEX}` LIKE 'index/%'",
    f"tags.`{mlflow.ROLE}` = 'summary'",
)


def tagged(client: MlflowClient, view: int = ViewType.ACTIVE_ONLY) -> list[Experiment]:
    """The experiments that have a sweep's id or name among their tags."""
    found = mlflow.find_experiments(client, view)
    found += client.search_experiments(view, 50_000, f"tags.`{NAME_TAG}` LIKE '%'")
    return _each_once([each for each in found if not mlflow.is_being_deleted(each)])


def find_summary(client: MlflowClient, experiment: Experiment) -> Run | None:
    """Even if it was deleted."""
    ids, oldest_first = [experiment.experiment_id], ["attributes.start_time ASC"]
    for sign in _SUMMARY_SIGNS:
        if found := client.search_runs(ids, sign, ViewType.ALL, 1, oldest_first):
            return found[0]
    return None


def sweep_id(client: MlflowClient, uri: str, experiment: Experiment) -> str | None:
    """Of the sweep that the experiment holds, if it holds one."""
    summary = find_summary(client, experiment)
    if summary and mlflow.SWEEP_ID in summary.data.params:
        return summary.data.params[mlflow.SWEEP_ID]
    header = _indexed_header(uri, experiment, summary)
    return header.id if header else experiment.tags.get(mlflow.SWEEP_ID)


def holding(client: MlflowClient, uri: str, header: Header) -> list[Experiment]:
    """The sweep's experiments, whatever they are called. The one to write to comes first."""
    name = header.sweep.name
    named = client.get_experiment_by_name(name)
    led_to = [
        each
        for each in tagged(client, ViewType.ALL)
        if each.tags.get(mlflow.SWEEP_ID) == header.id or each.tags.get(NAME_TAG) == name
    ]
    found = [e for e in _each_once([named, *led_to]) if sweep_id(client, uri, e) == header.id]
    return sorted(found, key=_is_deleted)


def own_tags(header: Header) -> dict[str, str]:
    return {
        mlflow.FORMAT_TAG: str(FORMAT),
        mlflow.SWEEP_ID: header.id,
        NAME_TAG: header.sweep.name,
    }


def adopt(client: MlflowClient, uri: str, experiment: Experiment, header: Header) -> Experiment:
    """Make the sweep's experiment fit to be written to. A name that a user gave it stays."""
    if _is_deleted(experiment):
        raise mlflow.deleted_error(experiment)
    # A later Sweeper would have left an index that this one can't read, and not just the tag.
    is_later = _format_of(experiment) > FORMAT
    if is_later and not _indexed_header(uri, experiment, find_summary(client, experiment)):
        check_format(_format_of(experiment), f"The MLflow experiment {experiment.name!r}")
    name, experiment_id = header.sweep.name, experiment.experiment_id
    if experiment.name in set(header.names) - {name} and not client.get_experiment_by_name(name):
        client.rename_experiment(experiment_id, name)
    for key, value in own_tags(header).items():
        if experiment.tags.get(key) != value:
            client.set_experiment_tag(experiment_id, key, value)
    return client.get_experiment(experiment_id)


def find_experiment(
    name: str, uri: str, home: Path | None = None
) -> tuple[MlflowClient, Experiment]:
    """By the sweep's name or by the experiment's. Among namesakes, `home` has the last word."""
    if mlflow.is_missing(uri):
        raise InputError(
            f"No sweep {name!r}: {mlflow.sqlite_file(uri)} does not exist. Go to the folder that "
            "the sweep ran in, or set SWEEPER_HOME or MLFLOW_TRACKING_URI."
        )
    client = mlflow.connect(uri)
    named = client.get_experiment_by_name(name) if name else None
    known = tagged(client, ViewType.ALL)
    if named and (
        mlflow.is_being_deleted(named)
        or not (mlflow.SWEEP_ID in named.tags or find_summary(client, named))
    ):
        named = None
    found = _each_once([named, *(each for each in known if each.tags.get(NAME_TAG) == name)])
    if not found:
        hint = suggest(name, [each.name for each in known if not _is_deleted(each)])
        if home and name in stored_ids(home):
            hint = f"The workspace has it, and `sweeper sync {name}` brings MLflow up to date."
        raise InputError(f"MLflow at {redact(uri)} has no sweep {name!r}. {hint}")
    if found[1:] and home and (wanted := stored_ids(home).get(name)):
        found = [each for each in found if sweep_id(client, uri, each) == wanted] or found
    found = [each for each in found if not _is_deleted(each)] or found[:1]
    if found[1:] and not (found[0] is named and named.tags.get(NAME_TAG, name) == name):
        names = ", ".join(f"{e.tags.get(NAME_TAG, e.name)!r} in {e.name!r}" for e in found)
        raise InputError(
            f"{name!r} could mean any of these sweeps and experiments: {names}. Give a name that "
            "only one of them has, or rename an experiment in MLflow."
        )
    if _is_deleted(experiment := found[0]):
        raise mlflow.deleted_error(experiment)
    try:
        check_format(_format_of(experiment), f"The MLflow experiment {name!r}")
    except Exception as error:
        cure = f"If its tag {mlflow.FORMAT_TAG} was edited, `sweeper sync {name}` mends it."
        raise type(error)(f"{error} {cure}") from None
    return client, experiment


def owner_name(folder: Path) -> str:
    """How a summary run says which of a sweep's folders it was last written from."""
    return f"{platform.node()}:{folder}"


def last_written(summary: Run) -> datetime:
    with suppress(KeyError, ValueError, OverflowError):
        return datetime.fromisoformat(summary.data.tags[mlflow.SYNCED_AT]).astimezone(UTC)
    return datetime.fromtimestamp((summary.info.end_time or summary.info.start_time) // 1000, UTC)


def is_running(summary: Run) -> bool:
    """A sweep that has fallen silent is taken for dead."""
    silence = time.time() - last_written(summary).timestamp()
    return summary.info.status == "RUNNING" and silence < _LEASE_S


def _indexed_header(uri: str, experiment: Experiment, summary: Run | None) -> Header | None:
    if summary:
        store = mlflow.artifacts(uri, experiment, summary.info.run_id)
        for root in possible_roots(summary.data.tags.get(mlflow.INDEX)):
            with suppress(Exception):
                return IndexReader().read(store, root, is_published=False)[0]
    return None


def _format_of(experiment: Experiment) -> int:
    written = experiment.tags.get(mlflow.FORMAT_TAG, "")
    return int(written) if written.isdecimal() else FORMAT


def _is_deleted(experiment: Experiment) -> bool:
    return experiment.lifecycle_stage == "deleted"


def _each_once(experiments: list[Experiment | None] | list[Experiment]) -> list[Experiment]:
    found: dict[str, Experiment] = {}
    for experiment in filter(None, experiments):
        found.setdefault(experiment.experiment_id, experiment)
    return list(found.values())
