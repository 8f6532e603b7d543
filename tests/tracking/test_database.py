import re
import sqlite3
from contextlib import closing

from alembic import command

from sweeper.tracking import database


def created(file):
    database.create(file)
    with closing(sqlite3.connect(file)) as connection:
        return [re.sub(r"\d{13}", "TIME", line) for line in connection.iterdump()]


def test_a_database_from_the_cache_is_as_mlflow_makes_it(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    blank = tmp_path / "cache/sweeper" / f"blank-mlflow-{database.mlflow.__version__}.db"
    blank.parent.mkdir(parents=True)
    blank.write_bytes(b"damaged")
    monkeypatch.chdir(tmp_path)
    first = created(tmp_path / "first.db")
    monkeypatch.delattr(command, "upgrade")
    assert created(tmp_path / "second.db") == first
    with closing(sqlite3.connect(blank)) as connection:
        assert str(tmp_path) not in "".join(connection.iterdump())
