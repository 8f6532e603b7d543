"""Bring an MLflow experiment into line with a workspace.

What is already there is learned from MLflow itself, so a mirror can stop anywhere, start again,
or fill a new server. After any error it must be thrown away, and a new one made.
"""

import gzip
import json
import platform
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

from mlflow.entities import Experiment, Run, RunTag

from sweeper.errors import InputError
from sweeper.record.snapshot import Header
from sweeper.record.trials import FORMAT, UNFINISHED, Trial, check_format
from sweeper.record.workspace import Workspace
from sweeper.spec.document import to_yaml
from sweeper.tracking import mlflow_client as mlflow
from sweeper.tracking import runs

HEARTBEAT_S = 20
_LEASE_S = 60
_MAX_METRICS, _MAX_PARAMS = 800, 100


@dataclass
class _Mirrored:
    """What one run is known to hold."""

    run_id: str
    started: float
    trial: Trial | None = None
    points: set[tuple[str, int]] = field(default_factory=set)
    files: dict[str, int | None] = field(default_factory=dict)
    has_params: bool = False
    status: str = "RUNNING"


class Mirror:
    """Raises InputError if the experiment is deleted or belongs to another sweep."""

    def __init__(
        self, workspace: Workspace, uri: str, notify: Callable[[str], None], thorough: bool = False
    ) -> None:
        self._workspace, self._uri, self._notify = workspace, uri, notify
        self._client = mlflow.connect(uri)
        self._owner = f"{platform.node()}:{workspace.folder}"
        self._experiment = self._claim_experiment()
        self._summary = self._claim_summary()
        self._index = self._summary.data.tags.get(mlflow.INDEX)
        self._summarised: Header | None = None
        self._summarised_at, self._index_is_stale = 0.0, True
        self._runs: dict[str, _Mirrored] = {}
        self._survey(thorough)
        self._client.set_tag(self._summary.info.run_id, mlflow.OWNER, self._owner)

    @property
    def run_ids(self) -> dict[str, str]:
        return {key: run.run_id for key, run in self._runs.items()}

    def catch_up(self) -> Iterator[None]:
        """Write what has changed, yielding after each run."""
        header, trials = self._workspace.header, dict(self._workspace.trials)
        stale = [
            t for t in trials.values() if getattr(self._runs.get(t.key), "trial", None) is not t
        ]
        # Runs that wrongly show as running come first, in case time is short.
        for trial in sorted(stale, key=lambda trial: trial.key not in self._runs):
            self._write_run(header, self._workspace.trials[trial.key])
            self._index_is_stale = True
            yield
        if self._index_is_stale or header is not self._summarised:
            self._write_summary(header)
        elif time.monotonic() - self._summarised_at > HEARTBEAT_S:
            self._tag_summary({})

    def _claim_experiment(self) -> Experiment:
        client, header = self._client, self._workspace.header
        name = header.sweep.name
        tags = {
            mlflow.FORMAT_TAG: str(FORMAT),
            "mlflow.experimentKind": "custom_model_development",
            mlflow.SWEEP_ID: header.id,
        }
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            folder = mlflow.artifact_folder(self._uri, self._workspace.folder.parents[1], name)
            location = folder.as_uri() if mlflow.is_database(self._uri) else None
            return client.get_experiment(client.create_experiment(name, location, tags))
        if experiment.lifecycle_stage == "deleted":
            raise mlflow.deleted_error(experiment)
        if experiment.tags.get(mlflow.SWEEP_ID) != header.id:
            raise InputError(
                f"The MLflow experiment {name!r} belongs to another sweep, from another workspace "
                "or program, and two never share one. Resume that sweep from its own workspace, "
                "rename its experiment in MLflow, or start this one with `--set name=NEW`."
            )
        stored_format = int(experiment.tags[mlflow.FORMAT_TAG])
        check_format(stored_format, f"The MLflow experiment {name!r}")
        if stored_format < FORMAT:
            client.set_experiment_tag(experiment.experiment_id, mlflow.FORMAT_TAG, str(FORMAT))
        return experiment

    def _claim_summary(self) -> Run:
        found = mlflow.find_runs(self._client, self._experiment, "summary")
        if not found:
            tags = {mlflow.ROLE: "summary", mlflow.OWNER: self._owner}
            return self._client.create_run(self._experiment.experiment_id, None, tags, "summary")
        summary, tags = found[0], found[0].data.tags
        if tags[mlflow.OWNER] != self._owner and summary.info.status == "RUNNING":
            written = tags.get(mlflow.SYNCED_AT)
            last = datetime.fromisoformat(written).timestamp() if written else 0
            if time.time() - max(last, summary.info.start_time / 1000) < _LEASE_S:
                raise InputError(
                    f"{self._experiment.name!r} is already running from a copy of this workspace, "
                    f"{tags[mlflow.OWNER]}. Stop that one; if it has died, try again in a minute."
                )
        if summary.info.lifecycle_stage == "deleted":
            self._client.restore_run(summary.info.run_id)
        return summary

    def _survey(self, thorough: bool) -> None:
        found = mlflow.find_runs(self._client, self._experiment, "trial")
        found = [run for run in found if run.data.tags.get("state") != "superseded"]
        strays = {run.info.run_id: run for run in found if not self._is_known(run)}
        for run in strays.values():
            self._check_not_behind(run)
        for run in found:
            key = run.data.tags[mlflow.TRIAL_KEY]
            if run.info.lifecycle_stage == "deleted":
                self._client.restore_run(run.info.run_id)
            if run.info.run_id in strays or key in self._runs:
                # Its record was torn, or a request that seemed to fail made it twice.
                self._supersede(run.info.run_id)
            else:
                self._runs[key] = self._inspect(run, self._workspace.trials[key], thorough)

    def _is_known(self, run: Run) -> bool:
        """Whether the workspace has the run's trial, and has it at least as far on."""
        trial = self._workspace.trials.get(run.data.tags[mlflow.TRIAL_KEY])
        if trial is None or run.info.start_time != runs.milliseconds(trial.started):
            return False
        return trial.is_over or not _has_ended(run)

    def _check_not_behind(self, stray: Run) -> None:
        owner = self._summary.data.tags[mlflow.OWNER]
        if owner != self._owner or (_has_ended(stray) and not self._workspace.was_damaged):
            raise InputError(
                f"MLflow has trials of {self._experiment.name!r} that this workspace lacks, such "
                f"as {stray.info.run_name}: a copy of it, {owner}, ran further. Go on from that "
                "copy. If it is lost, rename the experiment in MLflow to keep its results."
            )

    def _supersede(self, run_id: str) -> None:
        """MLflow's deletion keeps the run and its files until `mlflow gc`."""
        self._client.set_tag(run_id, "state", "superseded")
        self._client.set_terminated(run_id, "KILLED")
        self._client.delete_run(run_id)

    def _inspect(self, run: Run, trial: Trial, thorough: bool) -> _Mirrored:
        run_id, status = run.info.run_id, run.info.status
        if run.data.tags.get(mlflow.DIGEST) == runs.digest(trial) and not thorough:
            points = {(point.key, point.step) for point in runs.metrics(trial)}
            return _Mirrored(run_id, trial.started, trial, points, dict(trial.files), True, status)
        history = (self._client.get_metric_history(run_id, name) for name in run.data.metrics)
        points = {(point.key, point.step) for curve in history for point in curve}
        listed = mlflow.artifacts(self._uri, self._experiment, run_id).list_artifacts()
        ours = [entry.path for entry in listed if runs.is_trial_file(entry.path)]
        return _Mirrored(run_id, trial.started, None, points, dict.fromkeys(ours), False, status)

    def _write_run(self, header: Header, trial: Trial) -> None:
        client = self._client
        if trial.key in self._runs and self._runs[trial.key].started != trial.started:
            # It started over, and logged points can't be taken back.
            self._supersede(self._runs.pop(trial.key).run_id)
        if trial.key not in self._runs:
            tags = runs.identity(trial) | runs.library_versions()
            started = runs.milliseconds(trial.started)
            created = client.create_run(self._experiment.experiment_id, started, tags, trial.key)
            self._runs[trial.key] = _Mirrored(created.info.run_id, trial.started)
        run = self._runs[trial.key]
        self._write_files(run, trial)
        if run.status != runs.STATUS[trial.state]:
            run.status = runs.STATUS[trial.state]
            self._set_status(run.run_id, run.status, trial.ended)
        points = [p for p in runs.metrics(trial) if (p.key, p.step) not in run.points]
        params = [] if run.has_params else runs.params(header, trial)
        run.points.update((point.key, point.step) for point in points)
        while len(points) > _MAX_METRICS or len(params) > _MAX_PARAMS:
            client.log_batch(run.run_id, points[:_MAX_METRICS], params[:_MAX_PARAMS])
            points, params = points[_MAX_METRICS:], params[_MAX_PARAMS:]
        # The digest is written last: it vouches for all the rest.
        tags = runs.tags(header, trial) | {mlflow.DIGEST: runs.digest(trial)}
        client.log_batch(run.run_id, points, params, [RunTag(*tag) for tag in tags.items()])
        run.trial, run.has_params = trial, True

    def _write_files(self, run: _Mirrored, trial: Trial) -> None:
        wanted = {name: crc for name, crc in trial.files.items() if name != trial.checkpoint}
        store = mlflow.artifacts(self._uri, self._experiment, run.run_id)
        for name in run.files.keys() - trial.files.keys():
            if runs.is_trial_file(name):
                store.delete_artifacts(name)
        for name, crc in wanted.items():
            if run.files.get(name) == crc:
                continue
            if (content := self._workspace.read(trial, name)) is not None:
                mlflow.upload(store, name, content)
            elif trial.is_over and name in self._workspace.trials[trial.key].files:
                # A running trial's output may only have grown since this record was taken.
                self._notify(f"{self._workspace.path(trial, name)} is damaged; it is not mirrored.")
        run.files = dict(wanted)

    def _write_summary(self, header: Header) -> None:
        """Queries read one index, since listing thousands of runs takes many seconds."""
        run_id = self._summary.info.run_id
        mirrored = [run for run in self._runs.values() if run.trial]
        index = {
            "header": header.model_dump(mode="json"),
            "trials": [run.trial.to_json() for run in mirrored if run.trial],
            "run_ids": self.run_ids,
        }
        store = mlflow.artifacts(self._uri, self._experiment, run_id)
        # Two names take turns, so the one that the tag points to is always whole.
        self._index = "index/b.json.gz" if self._index == "index/a.json.gz" else "index/a.json.gz"
        mlflow.upload(
            store, self._index, gzip.compress(json.dumps(index).encode(), compresslevel=1)
        )
        tags = {mlflow.INDEX: self._index, "trials": str(len(mirrored))}
        if header is not self._summarised:
            mlflow.upload(store, "spec.yaml", to_yaml(header.sweep.as_spec()).encode())
            view = f"mlflow.sharedViewState.{mlflow.VIEW}", runs.table_view(header.sweep)
            self._client.set_experiment_tag(self._experiment.experiment_id, *view)
            tags |= runs.sweep_tags(header) | {"sweep_state": header.state, "reason": header.reason}
        self._tag_summary(tags)
        if header is not self._summarised:
            self._set_status(run_id, runs.STATUS[header.state], None)
        self._summarised, self._index_is_stale = header, False

    def _tag_summary(self, tags: dict[str, str]) -> None:
        tags = tags | {mlflow.SYNCED_AT: datetime.now(UTC).isoformat(timespec="seconds")}
        listed = [RunTag(key, value[:5000]) for key, value in tags.items()]
        self._client.log_batch(self._summary.info.run_id, tags=listed)
        self._summarised_at = time.monotonic()

    def _set_status(self, run_id: str, status: str, ended: float | None) -> None:
        if status == "RUNNING":
            self._client.update_run(run_id, status)
        else:
            self._client.set_terminated(run_id, status, runs.milliseconds(ended or time.time()))


def _has_ended(run: Run) -> bool:
    return run.data.tags.get("state", "running") not in UNFINISHED
