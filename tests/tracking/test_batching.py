"""Batches store exactly what MLflow's own API stores."""

import math
import os
import random
import re
import shutil
import subprocess
import tempfile
import threading
from contextlib import suppress
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

import pytest
import sqlalchemy as sql
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from benchmarks.driver import Costs, simulate, sweep_of
from sweeper.record.workspace import open_workspace
from sweeper.runtime.beginning import begin
from sweeper.tracking import batching
from sweeper.tracking.mirror import Mirror
from sweeper.tracking.mlflow_client import SYNCED_AT, connect
from tests.support import assert_mirrored_exactly, trial_runs, wait_until

TRIALS = 10


@pytest.fixture(scope="module")
def empty_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("mlflow") / "mlflow.db"
    connect(f"sqlite:///{path}")
    return path


@pytest.fixture(scope="module")
def postgres():
    """Makes empty databases on a server that listens only on a socket in its own folder."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    user = {"user": "postgres"} if os.getuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, **user)
        initialise = [programs / "initdb", "--no-sync", "--username=postgres", "-EUTF8", "data"]
        subprocess.run(initialise, cwd=folder, check=True, capture_output=True, **user)
        serve = [programs / "postgres", "-D", "data", "-F", "-k", folder, "-h", ""]
        server = subprocess.Popen(serve, cwd=folder, stderr=subprocess.DEVNULL, **user)
        uri, names = f"postgresql+psycopg2://postgres@/{{}}?host={folder}".format, count()
        try:
            ready = [programs / "pg_isready", "--quiet", "--host", folder]
            wait_until(lambda: subprocess.run(ready).returncode == 0, "PostgreSQL answers")
            admin = sql.create_engine(uri("template1"), isolation_level="AUTOCOMMIT")
            with admin.connect() as connection:
                connect(uri("postgres"))
                connection.exec_driver_sql(
                    "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
                    "WHERE datname = 'postgres'"
                )

                def create():
                    name = f"copy{next(names)}"
                    connection.exec_driver_sql(f"CREATE DATABASE {name} TEMPLATE postgres")
                    return uri(name)

                yield create
        finally:
            server.send_signal(3)
            server.wait()


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.cluster)])
def new_database(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres")
    empty, names = request.getfixturevalue("empty_file"), count()
    return lambda: f"sqlite:///{shutil.copy(empty, tmp_path / f'{next(names)}.db')}"


@pytest.fixture
def workspace(tmp_path):
    with open_workspace(tmp_path, "bench", print) as workspace:
        begin(workspace, sweep_of(TRIALS, "random"), "simulated")
        yield workspace


def contents(uri):
    """Every row of every table, with names in place of random ids, and without the clock."""
    with sql.create_engine(uri, poolclass=sql.NullPool).connect() as connection:
        tables = {
            name: [dict(r) for r in connection.exec_driver_sql(f"SELECT * FROM {name}").mappings()]
            for name in sql.inspect(connection).get_table_names()
        }
    names = {row["run_uuid"]: row["name"] for row in tables["runs"]}
    names |= {row["dataset_uuid"]: row["name"] for row in tables["datasets"]}
    names |= {
        row["input_uuid"]: f"{names[row['source_id']]} of {names[row['destination_id']]}"
        for row in tables["inputs"]
    }
    tables["runs"] = [row for row in tables["runs"] if row["name"] != "summary"]
    tables["tags"] = [row for row in tables["tags"] if row["key"] != SYNCED_AT]
    del tables["experiments"]
    return {
        name: sorted(re.sub("[0-9a-f]{32}", lambda m: names.get(m[0], m[0]), str(r)) for r in rows)
        for name, rows in tables.items()
    }


def test_the_installed_mlflows_schema_is_batched(new_database):
    uri = new_database()
    assert isinstance(batching.batcher(connect(uri), uri), batching.DatabaseBatcher), (
        "Add MLflow's revision to SCHEMAS, and keep it there only if this file's tests pass."
    )


def test_a_mirror_stores_what_the_api_would(new_database, workspace, monkeypatch):
    batched, plain = new_database(), new_database()
    mirrors = [Mirror(workspace, batched, pytest.fail)]
    monkeypatch.setattr(batching, "SCHEMAS", set())
    mirrors.append(Mirror(workspace, plain, pytest.fail))
    calls, log_batch = [], MlflowClient.log_batch

    def counted(client, *arguments, **keywords):
        calls.append(client.tracking_uri)
        return log_batch(client, *arguments, **keywords)

    monkeypatch.setattr(MlflowClient, "log_batch", counted)

    def compare():
        for mirror in mirrors:
            list(mirror.catch_up())
        assert contents(batched) == contents(plain)

    running = simulate(workspace, 4, Costs())
    for ended in (2, 4, TRIALS):
        list(islice(running, ended))
        compare()
    for trial in list(workspace.trials.values())[:2]:
        workspace.save(replace(trial, state="failed", reason="two\nlines: 'é' 100%"))
    compare()
    assert len(contents(batched)["inputs"]) >= TRIALS
    assert calls.count(batched) < calls.count(plain) / 2


VALUES = [0.0, 1, -2.5, 1e-320, math.nan, math.inf, -math.inf, 0.1 + 0.2]
TEXTS = ["", "a", "two\nlines", "é 100% :x '\"\\", "\t", "x" * 6001, "y" * 8001]


def write_at_random(client, experiment_id, run_ids, rng, name):
    if name not in run_ids:
        run = client.create_run(experiment_id, 5, {"role": rng.choice(TEXTS[:4])}, name)
        run_ids[name] = run.info.run_id
    metrics = [
        Metric(rng.choice("ab"), rng.choice(VALUES), rng.randrange(2), rng.randrange(2))
        for _ in range(rng.randrange(5))
    ]
    # Which of two points at one step and time is the latest depends on their values alone.
    metrics = [m for m in metrics if m.value != 0.0 or m.key == "a"]
    metrics = [m for m in metrics if not math.isnan(m.value) or m.key == "b"]
    params = [Param(key, rng.choice(TEXTS)) for key in rng.sample("pq", rng.randrange(2))]
    keys = rng.choices(["t", "u", "mlflow.runName", "no=good"], [9, 9, 1, 1], k=rng.randrange(3))
    tags = [RunTag(key, f"{name}!" if "Name" in key else rng.choice(TEXTS)) for key in keys]
    try:
        client.log_batch(run_ids[name], metrics, params, tags)
    except MlflowException:
        client.log_batch(run_ids[name], tags=[RunTag("t", "refused")])
    if rng.random() < 0.3:
        client.set_terminated(run_ids[name], rng.choice(["FINISHED", "KILLED"]), rng.randint(1, 9))
    if rng.random() < 0.1:
        client.update_run(run_ids[name], "RUNNING")


def test_any_writes_store_what_the_api_would(new_database):
    batched, plain = new_database(), new_database()
    for uri in (batched, plain):
        client, rng, run_ids = connect(uri), random.Random(0), {}
        experiment_id = client.create_experiment("any", "s3://nowhere/any")
        writer = batching.batcher(client, uri) if uri == batched else batching.Batcher(client, 1)

        def step(name, given=(writer, experiment_id, run_ids, rng)):
            write_at_random(*given, name)

        for _ in range(8):
            names = [f"run {rng.randrange(12)}" for _ in range(10)]
            assert [name for done in writer.each(step, names) for name in done] == names
    assert contents(batched) == contents(plain)


class Killed(BaseException):
    pass


def test_a_kill_at_any_write_leaves_one_run_for_each_trial(new_database, workspace):
    list(simulate(workspace, 4, Costs()))
    workspace.update_header(state="interrupted")
    uri, left = new_database(), [0]

    def kill(connection, cursor, statement, *details):
        left[0] -= statement.startswith(("INSERT", "UPDATE"))
        if left[0] < 0:
            raise Killed

    sql.event.listen(sql.Engine, "before_cursor_execute", kill)
    try:
        for allowed in count():
            left[0] = allowed
            with suppress(Killed):
                list(Mirror(workspace, uri, pytest.fail).catch_up())
                break
    finally:
        sql.event.remove(sql.Engine, "before_cursor_execute", kill)
    assert allowed > 10
    assert_mirrored_exactly(uri, "bench", TRIALS)


def test_a_run_that_was_deleted_meanwhile_is_restored_and_not_written_blindly(
    new_database, workspace
):
    uri, running = new_database(), simulate(workspace, 4, Costs())
    mirror = Mirror(workspace, uri, pytest.fail)
    list(islice(running, 3))
    list(mirror.catch_up())
    run = next(run for run in trial_runs(uri, "bench")[0] if run.info.status == "RUNNING")
    MlflowClient(uri).delete_run(run.info.run_id)
    list(running)
    workspace.update_header(state="interrupted")
    with pytest.raises((LookupError, MlflowException), match="deleted"):
        list(mirror.catch_up())
    list(Mirror(workspace, uri, pytest.fail).catch_up())
    assert_mirrored_exactly(uri, "bench", TRIALS)


def test_a_server_is_written_side_by_side_and_a_failure_loses_no_other_step():
    together, done = threading.Barrier(3, timeout=60), []

    def step(key):
        together.wait()
        if key == "e":
            raise OSError(key)

    with pytest.raises(OSError, match="e"):
        for keys in batching.Batcher(None, threads=3).each(step, "abcdefghi"):
            done += keys
    assert done == [*"abcdf"]


def test_a_wave_that_got_nowhere_fails_before_its_caller_can_move_on():
    with pytest.raises(ZeroDivisionError):
        next(batching.Batcher(None, threads=2).each(lambda key: 1 / 0, "abc"))
