"""Which of an experiment's runs belong to which trials.

The index says so, since anyone may edit a run's tags. Those tell only of a run that is too new to
be in the index.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from mlflow import MlflowClient
from mlflow.entities import Experiment, Run, ViewType
from mlflow.store.artifact.artifact_repo import ArtifactRepository

from sweeper.record.trials import UNFINISHED, Trial
from sweeper.tracking import mlflow_client as mlflow
from sweeper.tracking import runs
from sweeper.tracking.index import IndexReader, possible_roots

SUPERSEDED = "superseded"


@dataclass(frozen=True)
class TrialRun:
    run: Run
    key: str
    has_ended: bool
    is_known: bool
    """Whether the workspace has the run's trial, and has it at least as far on."""


def survey(
    client: MlflowClient,
    experiment: Experiment,
    summary: Run,
    store: ArtifactRepository,
    trials: Mapping[str, Trial],
) -> list[TrialRun]:
    """Indexed runs come first, and then the oldest. Runs that people added are left out."""
    ids, oldest_first = [experiment.experiment_id], ["attributes.start_time ASC"]
    listed = mlflow.all_pages(client.search_runs, ids, "", ViewType.ALL, order_by=oldest_first)
    listed = [run for run in listed if run.info.run_id != summary.info.run_id]
    indexed = _indexed(store, summary) if listed else {}
    found: list[TrialRun] = []
    taken: set[str] = set()
    for run in sorted(listed, key=lambda run: run.info.run_id not in indexed):
        tags, record = run.data.tags, indexed.get(run.info.run_id)
        key = (
            record.key
            if record
            else tags.get(mlflow.ROLE) == "trial" and tags.get(mlflow.TRIAL_KEY)
        )
        if not key or _is_superseded(run, is_indexed=record is not None):
            continue
        is_as_indexed = record and runs.STATUS[record.state] == run.info.status
        state = record.state if record and is_as_indexed else tags.get("state", "running")
        has_ended, trial = state not in UNFINISHED, trials.get(key)
        is_same = trial is not None and run.info.start_time == runs.milliseconds(trial.started)
        if record:
            taken.add(key)
        elif key in taken and not is_same:  # Someone's own run, with the tags of a trial.
            continue
        is_known = bool(trial and is_same and (trial.is_over or not has_ended))
        if state == SUPERSEDED:  # An earlier mirror was cut off before it could delete the run.
            has_ended = is_known = False
        found.append(TrialRun(run, key, has_ended, is_known))
    return found


def _is_superseded(run: Run, is_indexed: bool) -> bool:
    is_gone = run.info.status == "KILLED" and run.info.lifecycle_stage == "deleted"
    return run.data.tags.get("state") == SUPERSEDED and (is_gone or not is_indexed)


def _indexed(store: ArtifactRepository, summary: Run) -> dict[str, Trial]:
    """By run id."""
    published, found = summary.data.tags.get(mlflow.INDEX), dict[str, Trial]()
    # Without the word of the tag, both roots are read, since either may be the later one.
    for roots, is_published in (([published or ""], True), (possible_roots(None), False)):
        for root in filter(None, roots):
            with suppress(Exception):
                _, trials, run_ids = IndexReader().read(store, root, is_published)
                found |= {
                    run_ids[t.key]: t for t in trials if t.is_over or run_ids[t.key] not in found
                }
        if found:
            break
    return found
