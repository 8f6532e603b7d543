"""Writing one trial's run: its scores, and later its files.

Each of the two ends with a digest of the trial, by which a later mirror knows that it is done.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Self

from mlflow import MlflowClient
from mlflow.entities import Experiment, Run, RunTag
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.utils.mlflow_tags import MLFLOW_RUN_NAME

from sweeper.record.snapshot import Header
from sweeper.record.trials import MODEL_FILES, Trial
from sweeper.tracking import mlflow_client as mlflow
from sweeper.tracking import runs
from sweeper.tracking.refusals import is_rejection, summarise

_MAX_METRICS, _MAX_PARAMS = 800, 100
_SCORES, _DATASET = "scores", "dataset"
STAND_IN = "trial.json"
"""For a run that has no other file, since MLflow's Compare page breaks on one without any."""


class RunWriter:
    def __init__(self, client: MlflowClient, run: Run, started: float, audit: str) -> None:
        """During an `audit`, only digests that were written in that audit are believed."""
        self._client, self._audit = client, audit
        self.run_id, self.started, self._status = run.info.run_id, started, run.info.status
        self._tags = {key: run.data.tags.get(key, "") for key in mlflow.PROGRESS_TAGS}
        self._curve_names = list(run.data.metrics)
        self._files: dict[str, int | None] | None = None
        """The checksum of each file that the run holds, once they have been listed."""
        self._has_params = False
        self._has_dataset = bool(run.inputs and run.inputs.dataset_inputs)
        self._mark = run.data.tags.get(mlflow.WINNER)
        self._is_replaced = run.data.tags.get("replaced") == "true"
        self.scored: Trial | None = None
        self.filed: Trial | None = None
        self.missing: dict[str, str] = {}
        """What MLflow did not take, and why."""

    @classmethod
    def create(cls, client: MlflowClient, experiment: Experiment, trial: Trial, audit: str) -> Self:
        tags, started = runs.identity(trial), runs.milliseconds(trial.started)
        tags |= runs.library_versions()
        run = client.create_run(experiment.experiment_id, started, tags, trial.key)
        writer = cls(client, run, trial.started, audit)
        writer._files = {}
        return writer

    def recognise(self, header: Header, trial: Trial) -> None:
        """Take note of how much of the trial an earlier mirror wrote."""
        if self._lacks_dataset(header):
            return
        digest = self._digest(trial)
        if self._tags[mlflow.DIGEST].startswith(digest):
            self.scored = self.filed = trial
            self._files = dict(_lasting_files(trial))
        elif self._tags[mlflow.SCORES_DIGEST].startswith(digest):
            self.scored = trial
        if self.scored:
            self._points = {
                (point.key, point.step)
                for point in runs.metrics(header.as_it_was_for(trial), trial)
            }
            self._has_params = True

    def write_scores(self, header: Header, trial: Trial) -> None:
        if self._status != runs.STATUS[trial.state]:
            self._status = runs.STATUS[trial.state]
            mlflow.set_status(self._client, self.run_id, self._status, trial.ended)
        if self._is_replaced != trial.replaced:
            self._is_replaced = trial.replaced
            self._tag({MLFLOW_RUN_NAME: trial.key + " (replaced)" * trial.replaced})
        if self._lacks_dataset(header):
            with self._noting_rejection(_DATASET):
                self._client.log_inputs(self.run_id, [runs.training_data(header)])
                self._has_dataset = True
        tags = runs.tags(header, trial) | (runs.identity(trial) if self._audit else {})
        # With no file to write, this saves a request.
        is_all = self._holds_just(_lasting_files(trial)) and not self._tags[mlflow.MISSING]
        is_all &= not self._lacks_dataset(header)
        digests = [mlflow.SCORES_DIGEST, mlflow.DIGEST] if is_all else [mlflow.SCORES_DIGEST]
        with self._noting_rejection(_SCORES):
            self._log(header, trial, tags | dict.fromkeys(digests, self._digest(trial)))
        if _SCORES in self.missing:
            is_all = False
            self._tag(tags)
        self.scored, self.filed = trial, trial if is_all else None

    def _holds_just(self, files: dict[str, int]) -> bool:
        return self._files in (files, files | {STAND_IN: 0})

    def _lacks_dataset(self, header: Header) -> bool:
        return bool(header.sweep.data) and not self._has_dataset

    def write_files(
        self, store: ArtifactRepository, read: Callable[[str], bytes | None], folder: Path
    ) -> None:
        """Those of the trial whose scores were last written. One that fails is left out.

        `folder` holds them in the workspace, so that the large ones can be stored only once.
        """
        trial = self.scored
        assert trial
        if self._files is None:
            listed = [entry.path for entry in store.list_artifacts()]
            self._files = dict.fromkeys(filter(runs.is_trial_file, listed))
        self.missing = {
            name: why for name, why in self.missing.items() if name in (_SCORES, _DATASET)
        }
        for name in self._files.keys() - trial.files.keys() - {STAND_IN}:
            if runs.is_trial_file(name):
                with suppress(Exception):  # a store that forbids deleting just keeps the file
                    store.delete_artifacts(name)
            del self._files[name]
        for name, crc in _lasting_files(trial).items():
            if self._files.get(name) == crc:
                continue
            if (content := _stand_in(trial) if name == STAND_IN else read(name)) is not None:
                try:
                    if not (name in MODEL_FILES and mlflow.link(store, folder / name)):
                        mlflow.upload(store, name, content)
                    self._files[name] = crc
                except Exception as error:
                    self.missing[name] = summarise(error)
        # If the trouble was an outage and not a file, this fails too.
        said = "\n".join(f"{name}: {why}" for name, why in self.missing.items())
        news = {mlflow.MISSING: said} if said != self._tags[mlflow.MISSING] else {}
        self._tag(news | {mlflow.DIGEST: "" if said else self._digest(trial)})
        self._tags |= news
        self.filed = trial

    def mark(self, part: str | None) -> None:
        """Say what part the run plays in a winning config, or that it plays none."""
        if part and part != self._mark:
            self._tag({mlflow.WINNER: part})
        elif self._mark and not part:
            self._tag({mlflow.WINNER: self._mark})  # MLflow can't delete one that a user removed.
            self._client.delete_tag(self.run_id, mlflow.WINNER)
        self._mark = part

    @contextmanager
    def _noting_rejection(self, what: str) -> Iterator[None]:
        try:
            yield
            self.missing.pop(what, None)
        except Exception as error:
            if not is_rejection(error):
                raise
            self.missing[what] = summarise(error)

    @cached_property
    def _points(self) -> set[tuple[str, int]]:
        curves = (self._client.get_metric_history(self.run_id, name) for name in self._curve_names)
        return {(point.key, point.step) for curve in curves for point in curve}

    def _log(self, header: Header, trial: Trial, tags: dict[str, str]) -> None:
        points = [p for p in runs.metrics(header, trial) if (p.key, p.step) not in self._points]
        params = [] if self._has_params else runs.params(header, trial)
        while True:
            is_last = len(points) <= _MAX_METRICS and len(params) <= _MAX_PARAMS
            # The tags come last, as the digest among them vouches for all the rest.
            listed = [RunTag(*tag) for tag in tags.items()] if is_last else []
            self._client.log_batch(self.run_id, points[:_MAX_METRICS], params[:_MAX_PARAMS], listed)
            self._points.update((point.key, point.step) for point in points[:_MAX_METRICS])
            points, params = points[_MAX_METRICS:], params[_MAX_PARAMS:]
            if is_last:
                self._has_params = True
                return

    def _tag(self, tags: dict[str, str]) -> None:
        mlflow.set_tags(self._client, self.run_id, tags)

    def _digest(self, trial: Trial) -> str:
        return runs.digest(trial) + self._audit


def _lasting_files(trial: Trial) -> dict[str, int]:
    files = {name: crc for name, crc in trial.files.items() if name != trial.checkpoint}
    return files or {STAND_IN: 0}


def _stand_in(trial: Trial) -> bytes:
    known = {"contestant": trial.contestant, "seed": trial.seed, "searched": trial.point}
    return json.dumps(known, indent=2).encode()
