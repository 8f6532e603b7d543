"""Bring an MLflow experiment into line with a workspace.

What is already there is learned from MLflow itself, so a mirror can stop anywhere, start again,
or fill a new server. After any error it must be thrown away, and a new one made.
"""

import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from mlflow.entities import Experiment, Run

from sweeper.errors import InputError
from sweeper.record.code import code_path
from sweeper.record.snapshot import Header, Snapshot
from sweeper.record.trials import Trial
from sweeper.record.workspace import Workspace
from sweeper.spec.document import to_yaml
from sweeper.tracking import experiments, reports, runs
from sweeper.tracking import mlflow_client as mlflow
from sweeper.tracking.batching import batcher
from sweeper.tracking.front_page import FrontPage
from sweeper.tracking.index import IndexWriter
from sweeper.tracking.refusals import summarise
from sweeper.tracking.removal import finish_deleting
from sweeper.tracking.run_writer import RunWriter
from sweeper.tracking.survey import SUPERSEDED, TrialRun, survey

HEARTBEAT_S = 20
_NAMED_TRIALS = 5
_CODE = "sweeper.code"
"""The summary's tag that lists the versions of the user's code among its artifacts."""


class Mirror:
    """Raises InputError if the experiment is deleted or belongs to another sweep."""

    def __init__(
        self,
        workspace: Workspace,
        uri: str,
        notify: Callable[[str], None],
        thorough: bool = False,
    ) -> None:
        self._workspace, self._uri, self._notify = workspace, uri, notify
        self._client = mlflow.connect(uri)
        self._owner = experiments.owner_name(workspace.folder)
        self._experiment = self._claim_experiment()
        self._summary = self._claim_summary()
        self._summary_id, tags = self._summary.info.run_id, self._summary.data.tags
        # An audit that was cut short goes on under the same mark.
        self._audit = (tags.get(mlflow.AUDIT) or f":{uuid.uuid4().hex[:8]}") if thorough else ""
        self._runs: dict[str, RunWriter] = {}
        self._batcher = batcher(self._client, uri)
        self._client = self._batcher.as_client
        self._seen_saves = len(workspace.saved)
        trials = dict(workspace.all_trials)
        if mlflow.is_database(uri) and not mlflow.sqlite_file(uri):
            mlflow.follow_move(uri, self._experiment, workspace.folder.parents[1])
            self._experiment = self._client.get_experiment(self._experiment.experiment_id)
        self._summary_store = mlflow.artifacts(uri, self._experiment, self._summary_id)
        self._survey(trials)
        claim = {mlflow.ROLE: "summary", mlflow.OWNER: self._owner, mlflow.AUDIT: self._audit}
        mlflow.set_tags(self._client, self._summary_id, claim)
        self._index = IndexWriter(self._summary_store, tags.get(mlflow.INDEX), rewrite=thorough)
        experiment_id = self._experiment.experiment_id
        self._front_page = FrontPage(self._client, experiment_id, self._summary_id, notify)
        self._summarised: Header | None = None
        self._tagged_at = time.monotonic()
        # Dicts serve as ordered sets of trials' keys.
        self._unindexed = dict.fromkeys(trials)
        self._unscored = {k: None for k in trials if not (k in self._runs and self._runs[k].scored)}
        self._unfiled = {key: None for key, run in self._runs.items() if not run.filed}
        self._lacking: dict[str, None] = {}
        self._code_offered = set() if thorough else set(tags.get(_CODE, "").split())
        self._code_lacking: dict[str, str] = {}
        """Why MLflow did not take a version of the user's code."""

    @property
    def run_ids(self) -> dict[str, str]:
        return {key: run.run_id for key, run in self._runs.items()}

    @property
    def backlog(self) -> int:
        """Shrinks with every step that a new mirror would not have to repeat."""
        return len(self._unscored) + len({*self._unscored, *self._unfiled, *self._lacking})

    def catch_up(self, retry: bool = False) -> Iterator[None]:
        """Write what has changed, yielding after each step. Scores never wait long for files.

        `retry` offers MLflow again what it did not take before.
        """
        if retry:
            self._unfiled |= self._lacking
            self._code_offered -= self._code_lacking.keys()
        while True:
            # Read before the trials, so that a sweep never shows as finished without some of them.
            header = self._workspace.header
            if header is not self._summarised:
                # First, so that a verdict never stands over trials that it has not seen.
                self._front_page.withdraw_verdict(header)
                # No report can have been made before there was an index.
                if self._summarised or self._audit or mlflow.INDEX in self._summary.data.tags:
                    reports.withdraw_stale(self._summary_store, self._snapshot(header))
                if header.state == "running":
                    self._mark_winners({})
            yield from self._write_scores()
            yield from self._write_files()
            self._write_code(header)
            self._write_summary(header)
            if not self._unfiled:
                break
        if self._audit:
            self._tag_summary({mlflow.AUDIT: ""})

    def missing(self) -> str:
        """A line for each kind of thing that MLflow did not take; empty if it has everything."""
        lacking: dict[tuple[str, str], list[str]] = defaultdict(list)
        for key in self._lacking:
            for kind in self._runs[key].missing.items():
                lacking[kind].append(key)
        lines = [f"  {code_path(name)}: {why}" for name, why in self._code_lacking.items()]
        for (name, why), keys in lacking.items():
            more = f" and {len(keys) - _NAMED_TRIALS:,} more" if keys[_NAMED_TRIALS:] else ""
            lines.append(f"  {name} of {', '.join(keys[:_NAMED_TRIALS])}{more}: {why}")
        return "\n".join(lines)

    def _claim_experiment(self) -> Experiment:
        client, header = self._client, self._workspace.header
        for experiment in experiments.holding(client, self._uri, header):
            return experiments.adopt(client, self._uri, experiment, header)
        name = header.sweep.name
        if other := client.get_experiment_by_name(name):
            if other.lifecycle_stage == "deleted":
                raise mlflow.deleted_error(other)
            raise InputError(
                f"The MLflow experiment {name!r} belongs to another sweep, from another workspace "
                "or program, and two never share one. Resume that sweep from its own workspace, "
                "rename its experiment in MLflow, or start this one with `--set name=NEW`."
            )
        if self._workspace.all_trials:  # It may be missing since a deletion was cut short.
            finish_deleting(client, self._uri, name, self._notify)
        folder = mlflow.artifact_folder(self._uri, self._workspace.folder.parents[1], name)
        location = folder.as_uri() if mlflow.is_database(self._uri) else None
        tags = experiments.own_tags(header) | mlflow.NOT_GENAI
        return client.get_experiment(client.create_experiment(name, location, tags))

    def _claim_summary(self) -> Run:
        client, tags = self._client, {mlflow.ROLE: "summary", mlflow.OWNER: self._owner}
        summary = experiments.find_summary(client, self._experiment)
        summary = summary or client.create_run(
            self._experiment.experiment_id, None, tags, "summary"
        )
        owner = summary.data.tags.get(mlflow.OWNER, self._owner)
        if owner != self._owner and experiments.is_running(summary):
            raise InputError(
                f"{self._experiment.name!r} is already running from a copy of this workspace, "
                f"{owner}. Stop that one; if it has died, try again in a minute."
            )
        if summary.info.lifecycle_stage == "deleted":
            client.restore_run(summary.info.run_id)
        if mlflow.SWEEP_ID not in summary.data.params:
            client.log_param(summary.info.run_id, mlflow.SWEEP_ID, self._workspace.header.id)
        return summary

    def _survey(self, trials: dict[str, Trial]) -> None:
        found = survey(self._client, self._experiment, self._summary, self._summary_store, trials)
        self._check_not_behind([each for each in found if not each.is_known])
        for each in found:
            key, run = each.key, each.run
            if run.info.lifecycle_stage == "deleted":
                self._client.restore_run(run.info.run_id)
            if not each.is_known or key in self._runs:
                # Its record was torn, or a request that seemed to fail made it twice.
                self._supersede(run.info.run_id)
            else:
                self._runs[key] = RunWriter(self._client, run, trials[key].started, self._audit)
                self._runs[key].recognise(self._workspace.header, trials[key])

    def _check_not_behind(self, strays: list[TrialRun]) -> None:
        owner = self._summary.data.tags.get(mlflow.OWNER, self._owner)
        damage = self._workspace.damage()
        for stray in strays:
            key, ended = stray.key, (stray.run.info.end_time or 0) / 1000
            if owner != self._owner or (stray.has_ended and not damage.explains(key, ended)):
                raise InputError(
                    f"MLflow has trials of {self._experiment.name!r} that this workspace lacks, "
                    f"such as {key}: a copy of it, {owner}, ran further. Go on from that copy. "
                    "If it is lost, keep its results by renaming the experiment in MLflow and "
                    f"removing its tags {mlflow.SWEEP_ID} and {experiments.NAME_TAG}."
                )

    def _supersede(self, run_id: str) -> None:
        """MLflow's deletion keeps the run and its files until `mlflow gc`."""
        self._client.set_tag(run_id, "state", SUPERSEDED)
        self._client.set_terminated(run_id, "KILLED")
        self._client.delete_run(run_id)

    def _write_scores(self) -> Iterator[None]:
        saved = self._workspace.saved[self._seen_saves :]
        self._seen_saves += len(saved)
        self._unscored |= dict.fromkeys(saved)
        self._unindexed |= dict.fromkeys(saved)
        # Runs that wrongly show as running come first, in case time is short.
        due = sorted(self._unscored, key=lambda key: key not in self._runs)
        for keys in self._batcher.each(self._score, due):
            for key in keys:
                if not self._runs[key].filed:
                    self._unfiled[key] = None
                del self._unscored[key]
            self._keep_lease()
            yield
        for key in self._unindexed:
            run = self._runs[key]
            assert run.scored
            self._index.put(run.scored, run.run_id)
        self._unindexed.clear()

    def _score(self, key: str) -> None:
        trial = self._workspace.all_trials[key]
        run = self._run_of(trial)
        if run.scored is not trial:
            run.write_scores(self._workspace.header.as_it_was_for(trial), trial)

    def _run_of(self, trial: Trial) -> RunWriter:
        if trial.key in self._runs and self._runs[trial.key].started != trial.started:
            # It started over, and logged points can't be taken back.
            self._supersede(self._runs.pop(trial.key).run_id)
        if trial.key not in self._runs:
            created = RunWriter.create(self._client, self._experiment, trial, self._audit)
            self._runs[trial.key] = created
        return self._runs[trial.key]

    def _write_files(self) -> Iterator[None]:
        """Until newer scores are due, or a file fails, which may mean that all of them would."""
        began = time.monotonic()
        for keys in self._batcher.each(self._file, list(self._unfiled)):
            for key in keys:
                del self._unfiled[key]
                self._lacking.pop(key, None)
            failed = [key for key in keys if self._runs[key].missing]
            self._lacking |= dict.fromkeys(failed)
            yield
            if failed or time.monotonic() - began > HEARTBEAT_S:
                return

    def _file(self, key: str) -> None:
        run = self._runs[key]
        assert run.scored
        store = mlflow.artifacts(self._uri, self._experiment, run.run_id)
        run.write_files(
            store, partial(self._read, run.scored), self._workspace.folder_of(run.scored)
        )

    def _read(self, trial: Trial, name: str) -> bytes | None:
        content = self._workspace.read(trial, name)
        # A running trial's output may only have grown since this record was taken.
        listed = self._workspace.all_trials[trial.key].files
        if content is None and trial.is_over and name in listed:
            path = self._workspace.path(trial, name)
            self._notify(f"{path} is damaged or missing, so it is not mirrored.")
        return content

    def _write_code(self, header: Header) -> None:
        for name in header.code.keys() - self._code_offered:
            self._code_offered.add(name)
            self._code_lacking.pop(name, None)
            code, stored = header.code[name], self._workspace.snapshot({})
            for file in code.files:
                try:
                    content = stored.read_code(code, file)
                    mlflow.upload(self._summary_store, code_path(name, file), content)
                except Exception as error:
                    self._code_lacking[name] = summarise(error)
                    break
            # If the trouble was an outage and not a file, this fails too.
            self._tag_summary({_CODE: " ".join(self._code_offered - self._code_lacking.keys())})

    def _write_summary(self, header: Header) -> None:
        is_news, tags = header is not self._summarised, {}
        if is_news or self._index.is_stale:
            tags = {
                mlflow.INDEX: self._index.write(header),
                "trials": str(len(self._index) - sum(len(each.keys) for each in header.replaced)),
            }
        if is_news:
            mlflow.upload(
                self._summary_store, "spec.yaml", to_yaml(header.sweep.as_spec()).encode()
            )
            self._front_page.save_view(header)
            tags |= runs.sweep_tags(header) | {"sweep_state": header.state, "reason": header.reason}
            tags |= runs.code_tags(header, header.code_id, replaced=False)
        if tags:
            self._tag_summary(tags)
        if is_news:
            mlflow.set_status(self._client, self._summary_id, runs.STATUS[header.state])
        if is_news and header.state != "running":
            self._write_outcome(self._snapshot(header))
        self._summarised = header
        self._keep_lease()

    def _snapshot(self, header: Header) -> Snapshot:
        return replace(self._workspace.snapshot(self.run_ids), header=header)

    def _write_outcome(self, snapshot: Snapshot) -> None:
        self._mark_winners(runs.winner_marks(snapshot))
        if snapshot.header.state in ("finished", "out of time"):
            self._front_page.show_verdict(snapshot)

    def _mark_winners(self, marks: dict[str, str]) -> None:
        for key, run in self._runs.items():
            run.mark(marks.get(key))

    def _keep_lease(self) -> None:
        if time.monotonic() - self._tagged_at > HEARTBEAT_S:
            self._tag_summary({})

    def _tag_summary(self, tags: dict[str, str]) -> None:
        now = datetime.now(UTC).isoformat(timespec="seconds")
        mlflow.set_tags(self._client, self._summary_id, tags | {mlflow.SYNCED_AT: now})
        self._tagged_at = time.monotonic()
