"""The reports among a summary run's artifacts, none of which may outlast the record that it shows.

Each ends with a stamp that says what it was made from, and how to make it again. The mirror puts a
notice in the place of one that is out of date, since a server may forbid deleting.
"""

import hashlib
import html
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from urllib.parse import quote, unquote

from mlflow.store.artifact.artifact_repo import ArtifactRepository

from sweeper.errors import InputError, SweeperError
from sweeper.record.snapshot import Snapshot
from sweeper.tracking import mlflow_client as mlflow
from sweeper.tracking.reader import read_experiment

_STAMP = re.compile(rb"<!-- sweeper-stamp (\S+) -->\s*\Z")
_NOTICE = """\
<!doctype html><meta charset="utf-8"><title>Out of date</title>
<p style="font-family: sans-serif">The sweep has changed since this report was made, so it was
withdrawn. It is made again when the sweep ends, or at once by <code>sweeper report {}</code>.</p>
"""


@dataclass(frozen=True)
class Stamp:
    setting: str | None = None
    metric: str | None = None
    digest: str = ""
    """Of the record that the report shows; empty once it is withdrawn."""

    def on(self, page: bytes) -> bytes:
        return page + f"\n<!-- sweeper-stamp {quote(json.dumps(asdict(self)))} -->\n".encode()

    def holds_for(self, snapshot: Snapshot) -> bool:
        with suppress(InputError):  # It has no such setting any more.
            return bool(self.digest) and self.digest == _digest(snapshot.within(self.setting))
        return False


def attach(snapshot: Snapshot, file: str, page: bytes, metric: str | None) -> None:
    """Add a report to the summary run, unless the sweep has left the snapshot behind."""
    uri, run_id = snapshot.tracking_uri, snapshot.summary_run_id
    if not (uri and run_id):
        return
    stamp = Stamp(snapshot.sweep.setting or None, metric, _digest(snapshot))
    with mlflow.reaching(uri):
        client = mlflow.connect(uri)
        experiment = client.get_experiment(client.get_run(run_id).info.experiment_id)
        now = read_experiment(client, uri, experiment, snapshot.sweep.name)
        # A page that says that the sweep is running claims no last word.
        if not (stamp.holds_for(now) or snapshot.header.state == now.header.state == "running"):
            raise SweeperError("The sweep has changed since these results were loaded.")
        mlflow.upload(mlflow.artifacts(uri, experiment, run_id), file, stamp.on(page))


def withdraw_stale(store: ArtifactRepository, snapshot: Snapshot) -> None:
    for file, stamp in _attached(store):
        if stamp.digest and not stamp.holds_for(snapshot):
            notice = _NOTICE.format(html.escape(snapshot.sweep.name)).encode()
            mlflow.upload(store, file, replace(stamp, digest="").on(notice))


def to_remake(snapshot: Snapshot) -> list[Stamp]:
    """The reports that the summary run had, and that don't show this snapshot."""
    uri, run_id = snapshot.tracking_uri, snapshot.summary_run_id
    if not (uri and run_id):
        return []
    with mlflow.reaching(uri):
        client = mlflow.connect(uri)
        experiment = client.get_experiment(client.get_run(run_id).info.experiment_id)
        stamps = dict(_attached(mlflow.artifacts(uri, experiment, run_id))).values()
    return [stamp for stamp in stamps if not stamp.holds_for(snapshot)]


def _attached(store: ArtifactRepository) -> Iterator[tuple[str, Stamp]]:
    """Earlier releases left `report.html` without a stamp. Any other such page is a user's."""
    for file in (entry.path for entry in store.list_artifacts() if not entry.is_dir):
        if re.fullmatch(r"report.*\.html", file):
            if found := _STAMP.search(mlflow.download(store, file)):
                yield file, Stamp(**json.loads(unquote(found[1])))
            elif file == "report.html":
                yield file, Stamp(digest="unknown")


def _digest(snapshot: Snapshot) -> str:
    trials = sorted(snapshot.trials, key=lambda trial: trial.key)
    record = [snapshot.header.model_dump(mode="json"), *(trial.to_json() for trial in trials)]
    return hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()[:16]
