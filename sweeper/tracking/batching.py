"""Writing many runs at once: side by side for a server, and in one transaction for a database.

MLflow's API takes half a dozen transactions for a run, each of which loads the run again.
"""

import math
import sys
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import sqlalchemy as sql
from mlflow import MlflowClient
from mlflow.entities import (
    DatasetInput,
    Metric,
    Param,
    Run,
    RunData,
    RunInfo,
    RunTag,
)
from mlflow.utils.mlflow_tags import MLFLOW_RUN_NAME, MLFLOW_USER
from sqlalchemy.dialects import postgresql, sqlite

from sweeper.tracking.mlflow_client import is_server

SCHEMAS = {"f4a9b2c7d1e6"}
"""The revisions of MLflow's schema for which the tests compare these rows with MLflow's own."""
_THREADS, _TRANSACTION_S = 8, 0.25
_LONGEST_TEXT = 6000
_INSERTS: dict[str, Any] = {"sqlite": sqlite.insert, "postgresql": postgresql.insert}
_PRIMARY_KEYS = {"tags": ["key", "run_uuid"], "latest_metrics": ["key", "run_uuid"]}
_RECENCY = ("step", "timestamp", "value")

Row = dict[str, Any]


def batcher(client: MlflowClient, uri: str) -> "Batcher":
    if uri.startswith(tuple(_INSERTS)):
        engine = sql.create_engine(uri, poolclass=sql.NullPool)
        with engine.connect() as connection:
            if connection.scalar(sql.text("SELECT version_num FROM alembic_version")) in SCHEMAS:
                return DatabaseBatcher(client, engine)
    return Batcher(client, _THREADS if is_server(uri) else 1)


class Batcher:
    """Stands in for the client of one experiment, and runs the steps that use it in batches."""

    def __init__(self, client: MlflowClient, threads: int) -> None:
        self._client, self._threads = client, threads
        self._datasets: set[tuple[str, str]] = set()
        self._adding_dataset = threading.Lock()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    @property
    def as_client(self) -> MlflowClient:
        return cast(MlflowClient, self)

    def each(self, step: Callable[[str], None], keys: Sequence[str]) -> Iterator[list[str]]:
        """Takes a step for each key, and yields the keys whose writes MLflow now holds."""
        for start in range(0, len(keys), self._threads):
            wave = keys[start : start + self._threads]
            errors = _side_by_side(step, wave)
            if done := [key for key in wave if key not in errors]:
                yield done  # The caller may stop here, which without progress could go on for ever.
            for error in errors.values():
                raise error

    def log_inputs(self, run_id: str, datasets: list[DatasetInput]) -> None:
        # Two requests that both add a dataset to the experiment would collide.
        with self._adding_dataset:
            if not self._datasets.issuperset(map(_dataset_key, datasets)):
                self._client.log_inputs(run_id, datasets)
                return self._datasets.update(map(_dataset_key, datasets))
        self._client.log_inputs(run_id, datasets)


def _side_by_side(step: Callable[[str], None], keys: Sequence[str]) -> dict[str, Exception]:
    errors: dict[str, Exception] = {}

    def attempt(key: str) -> None:
        try:
            step(key)
        except Exception as error:
            errors[key] = error

    # Unlike an executor's, these threads don't hold up an exit while a server hangs.
    threads = [threading.Thread(target=attempt, args=[key], daemon=True) for key in keys[1:]]
    for thread in threads:
        thread.start()
    attempt(keys[0])
    for thread in threads:
        thread.join()
    return errors


class DatabaseBatcher(Batcher):
    """Gathers the rows that MLflow would write, and stores them all or none of them.

    MLflow stays the judge of what is valid: a name or a dataset goes through its API the first
    time, as does any odd value. Whatever was gathered is stored first, so writes keep their order.
    """

    def __init__(self, client: MlflowClient, engine: sql.Engine) -> None:
        super().__init__(client, threads=1)
        self._engine = engine
        self._model: RunInfo | None = None
        """A run that MLflow itself created here, which shows where the next ones' artifacts go."""
        self._is_gathering = False
        self._accepted: set[tuple[type, str]] = set()
        self._dataset_ids: dict[tuple[str, str], str] = {}
        self._rows: dict[str, dict[object, Row]] = defaultdict(dict)
        """By table, and then by whatever tells its rows apart."""
        self._endings: dict[str, Row] = {}
        self._touched: set[str] = set()
        self._without_params: set[str] = set()

    def __getattr__(self, name: str) -> Any:
        self._commit()
        return getattr(self._client, name)

    def each(self, step: Callable[[str], None], keys: Sequence[str]) -> Iterator[list[str]]:
        done: list[str] = []
        due = time.monotonic() + _TRANSACTION_S
        for count, key in enumerate(keys, start=1):
            self._is_gathering = True
            try:
                step(key)
            finally:
                self._is_gathering = False
            done.append(key)
            if count == len(keys) or time.monotonic() > due:
                self._commit()
                yield done
                done, due = [], time.monotonic() + _TRANSACTION_S

    def create_run(
        self, experiment_id: str, start_time: int, tags: dict[str, str], run_name: str
    ) -> Run:
        listed = [RunTag(*tag) for tag in tags.items()]
        model = self._model
        if not (model and self._can_gather(listed)):
            self._commit()
            run = self._client.create_run(experiment_id, start_time, tags, run_name)
            self._accept(listed)
            self._model = run.info
            return run
        run_id, user = uuid.uuid4().hex, tags.get(MLFLOW_USER, "unknown")
        location = model.artifact_uri.replace(model.run_id, run_id)
        self._rows["runs"][run_id] = {
            "run_uuid": run_id,
            "name": run_name,
            "experiment_id": int(experiment_id),
            "artifact_uri": location,
            "user_id": user,
            "status": "RUNNING",
            "start_time": start_time,
            "lifecycle_stage": "active",
            "source_type": "UNKNOWN",
            **dict.fromkeys(["source_name", "source_version", "entry_point_name"], ""),
        }
        listed.append(RunTag(MLFLOW_RUN_NAME, run_name))
        self._gather_texts("tags", run_id, listed)
        self._touched.add(run_id)
        self._without_params.add(run_id)
        info = RunInfo(
            run_id, experiment_id, user, "RUNNING", start_time, None, "active", location, run_name
        )
        return Run(info, RunData(tags=listed))

    def set_terminated(self, run_id: str, status: str, end_time: int | None = None) -> None:
        if not (self._is_gathering and end_time):
            self._commit()
            return self._client.set_terminated(run_id, status, end_time)
        self._endings[run_id] = {"run": run_id, "status": status, "end_time": end_time}
        self._touched.add(run_id)

    def log_batch(
        self,
        run_id: str,
        metrics: Sequence[Metric] = (),
        params: Sequence[Param] = (),
        tags: Sequence[RunTag] = (),
    ) -> None:
        # MLflow checks that a param keeps its value, and a run's name is more than a tag.
        is_special = bool(params) and run_id not in self._without_params
        is_special |= any(tag.key == MLFLOW_RUN_NAME for tag in tags)
        if params:
            self._without_params.discard(run_id)
        entities: list[Metric | Param | RunTag] = [*metrics, *params, *tags]
        if is_special or not self._can_gather(entities):
            self._commit()
            self._client.log_batch(run_id, metrics, params, tags)
            return self._accept(entities)
        self._touched.add(run_id)
        self._gather_texts("params", run_id, params)
        self._gather_texts("tags", run_id, tags)
        points, latest = self._rows["metrics"], self._rows["latest_metrics"]
        for metric in metrics:
            row = _metric_row(run_id, metric)
            points[len(points)] = row
            last = latest.setdefault((run_id, metric.key), row)
            if [row[name] for name in _RECENCY] > [last[name] for name in _RECENCY]:
                latest[run_id, metric.key] = row

    def log_inputs(self, run_id: str, datasets: list[DatasetInput]) -> None:
        is_new = run_id in self._rows["runs"]  # so it has no inputs that aren't gathered
        if not (is_new and all(_dataset_key(each) in self._dataset_ids for each in datasets)):
            self._commit()
            self._client.log_inputs(run_id, datasets)
            query = (
                "SELECT datasets.name, digest, dataset_uuid FROM datasets "
                "JOIN runs USING (experiment_id) WHERE run_uuid = :run"
            )
            with self._engine.connect() as connection:
                rows = connection.execute(sql.text(query), {"run": run_id})
                self._dataset_ids = {(name, digest): found for name, digest, found in rows}
            return
        for dataset in datasets:
            source = self._dataset_ids[_dataset_key(dataset)]
            if (run_id, source) in self._rows["inputs"]:
                continue
            link = {"input_uuid": uuid.uuid4().hex}
            self._rows["inputs"][run_id, source] = link | {
                "source_type": "DATASET",
                "source_id": source,
                "destination_type": "RUN",
                "destination_id": run_id,
            }
            for tag in dataset.tags:
                row = link | {"name": tag.key, "value": tag.value}
                self._rows["input_tags"][run_id, source, tag.key] = row

    def _can_gather(self, entities: Sequence[Metric | Param | RunTag]) -> bool:
        return self._is_gathering and all(
            (type(each), each.key) in self._accepted
            and (_is_plain_point(each) if isinstance(each, Metric) else _is_plain(each.value))
            for each in entities
        )

    def _accept(self, entities: Sequence[Metric | Param | RunTag]) -> None:
        self._accepted.update((type(each), each.key) for each in entities)

    def _gather_texts(self, table: str, run_id: str, texts: Sequence[Param | RunTag]) -> None:
        for text in texts:
            row = {"run_uuid": run_id, "key": text.key, "value": text.value}
            self._rows[table][run_id, text.key] = row

    def _commit(self) -> None:
        if not self._touched:
            return
        with self._engine.begin() as connection:
            if connection.dialect.name == "sqlite":
                connection.exec_driver_sql("PRAGMA busy_timeout = 20000")  # as MLflow's own
            # The other tables refer to the runs.
            for name in sorted(self._rows, key=lambda name: name != "runs"):
                if rows := list(self._rows[name].values()):
                    connection.execute(_upsert(connection.dialect.name, name, rows[0]), rows)
            if self._endings:
                ending = "UPDATE runs SET status = :status, end_time = :end_time"
                ending += " WHERE run_uuid = :run"
                connection.execute(sql.text(ending), list(self._endings.values()))
            self._check_not_deleted(connection)
        for gathered in (self._rows, self._endings, self._touched):
            gathered.clear()

    def _check_not_deleted(self, connection: sql.Connection) -> None:
        query = sql.text(
            "SELECT count(*) FROM runs JOIN experiments USING (experiment_id) "
            "WHERE run_uuid IN :runs AND runs.lifecycle_stage = 'active' "
            "AND experiments.lifecycle_stage = 'active'"
        ).bindparams(sql.bindparam("runs", list(self._touched), expanding=True))
        if connection.scalar(query) != len(self._touched):
            raise LookupError("a run or its experiment was deleted in MLflow")


def _upsert(dialect: str, name: str, sample: Row) -> sql.Insert:
    table = sql.table(name, *map(sql.column, sample))
    insert = _INSERTS[dialect](table)
    if name not in _PRIMARY_KEYS:
        return insert.on_conflict_do_nothing() if name == "metrics" else insert
    new, is_later = insert.excluded, None
    if name == "latest_metrics":
        ours, theirs = (sql.tuple_(*(row[each] for each in _RECENCY)) for row in (new, table.c))
        is_later = ours > theirs
    changes = {column: new[column] for column in sample if column not in _PRIMARY_KEYS[name]}
    return insert.on_conflict_do_update(
        index_elements=_PRIMARY_KEYS[name], set_=changes, where=is_later
    )


def _metric_row(run_id: str, metric: Metric) -> Row:
    """A database has neither NaN nor infinity."""
    is_nan, most = math.isnan(metric.value), sys.float_info.max
    return {
        "run_uuid": run_id,
        "key": metric.key,
        "value": 0.0 if is_nan else max(-most, min(float(metric.value), most)),
        "timestamp": metric.timestamp,
        "step": metric.step,
        "is_nan": is_nan,
    }


def _is_plain_point(metric: Metric) -> bool:
    is_linked = metric.model_id or metric.dataset_name
    is_number = isinstance(metric.value, float) or type(metric.value) is int
    is_placed = all(type(at) is int and 0 <= at < 2**63 for at in (metric.step, metric.timestamp))
    return is_number and is_placed and not is_linked


def _is_plain(text: object) -> bool:
    """Whether every database keeps it as it is. Neither NUL nor half a character is printable."""
    return (
        isinstance(text, str)
        and len(text) <= _LONGEST_TEXT
        and text.replace("\n", "").isprintable()
    )


def _dataset_key(dataset: DatasetInput) -> tuple[str, str]:
    return dataset.dataset.name, dataset.dataset.digest
