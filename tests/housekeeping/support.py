"""A small sweep to tidy away, and a way to kill a command at each of its steps."""

import os
import shutil
import signal
import sys
import tempfile
import traceback
from itertools import count
from pathlib import Path

import sqlalchemy
from mlflow import MlflowClient
from mlflow.entities import ViewType
from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore as Registry
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

import sweeper
from sweeper.record.workspace import open_stored, read_stored
from sweeper.runtime.housekeeping import start_afresh
from sweeper.spec.document import read_written
from sweeper.tracking.reader import read_sweep
from sweeper.tracking.sync import sync
from tests.support import tiny_spec, toy_arm


def spec_of(name="tiny", **search):
    plain = {"trials": 3, "confirm": 1, "sampler": "random", "pruner": "none", "keep": "all"}
    spec = tiny_spec(name, search=plain | search, arms={"a": toy_arm()})
    spec["data"]["score"], spec["training"]["epochs"] = [], 1
    return spec


def uri_of(home):
    return f"sqlite:///{home}/mlflow.db"


def experiments(uri, view=ViewType.ALL):
    return sorted({each.name for each in MlflowClient(uri).search_experiments(view)} - {"Default"})


def files_in(folder):
    """With their contents, but for the locks."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {p: p.read_bytes() for p in files if p.name not in ("lock", "holder")}


def synced(home, name="tiny", uri=None):
    with open_stored(home, name, print) as workspace:
        assert not sync(workspace, uri or uri_of(home), print, thorough=False)


def afresh(spec, home, uri=None, confirm=print):
    """What `run --fresh` does before it runs."""
    start_afresh(read_written(spec), home, uri or uri_of(home), None, None, confirm, print)


def assert_whole(home, name, uri=None):
    """MLflow has the same record as the workspace, and both have every file that it lists."""
    local, mirrored = read_stored(home, name), read_sweep(name, uri or uri_of(home))
    assert (local.header, local.trials) == (mirrored.header, mirrored.trials)
    assert local.sweep.name == name
    for trial in local.trials:
        for file in trial.files.keys() - {trial.checkpoint}:
            assert local.read(trial, file) == mirrored.read(trial, file)
    return local


_CHANGES = ("os.rename", "os.remove", "os.rmdir", "os.link", "open")
_SOURCE = str(Path(sweeper.__file__).parent)


def kills(command, home, restore):
    """Kills `command` before one step after another, and yields twice after each kill.

    It yields True and then False, both times with the workspace as the kill left it. A step
    changes a file in `home` or commits to the database. Steps that are reached through the same
    lines of this package count as one.
    """
    for fatal in count():
        restore()
        disconnect()
        if not (child := os.fork()):
            _run_until(fatal, command, home)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status != -signal.SIGKILL:
            assert status == 0 and fatal > 3
            print(f"It was killed at {fatal} steps.")
            return
        with tempfile.TemporaryDirectory() as folder:
            shutil.copytree(home, folder, dirs_exist_ok=True)
            yield True
            restore(folder)
        yield False


def disconnect():
    """A connection to SQLite survives neither a fork nor the file's replacement."""
    for engine in (*SqlAlchemyStore._engine_map.values(), *Registry._engine_map.values()):
        engine.dispose()


def _run_until(fatal, command, home):
    seen = []

    def step(kind):
        frames = [(f.f_code.co_filename, line) for f, line in traceback.walk_stack(None)]
        own = [frame for frame in frames if frame[0].startswith(_SOURCE)]
        # The mirror has tests of its own, so here only its first step of each kind is cut.
        if any(file.endswith("sync.py") for file, _ in own):
            own = [frame for frame in own if frame[0].endswith("housekeeping.py")]
        if (kind, own) not in seen:
            if len(seen) == fatal:
                os.kill(os.getpid(), signal.SIGKILL)
            seen.append((kind, own))

    def on_file(event, arguments):
        if event not in _CHANGES or (event == "open" and not arguments[2] & os.O_ACCMODE):
            return
        path = str(arguments[0])
        is_inside = path.startswith(str(home)) or (event != "open" and not path.startswith("/"))
        if is_inside and not path.endswith(("lock", "holder")):
            step(event)

    def on_statement(connection, cursor, statement, *details):
        connection.info["writes"] = connection.info.get("writes") or statement.startswith(
            ("INSERT", "UPDATE", "DELETE")
        )

    def on_commit(connection):
        if connection.info.pop("writes", False):
            step("commit")

    try:
        sys.addaudithook(on_file)
        sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", on_statement)
        sqlalchemy.event.listen(sqlalchemy.Engine, "commit", on_commit)
        command()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
