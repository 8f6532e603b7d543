"""MLflow's database where no server looks after it: making it, upgrading it and moving it."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote

import mlflow
import sqlalchemy
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.db import commands

from sweeper.errors import InputError
from sweeper.record.locations import sqlite_uri, users_cache

_PATH_COLUMNS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "logged_models": ["artifact_location"],
    "model_versions": ["source", "storage_location"],
}


def create(file: Path) -> None:
    """MLflow takes seconds to replay its migrations, so the user's cache keeps their result."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with _draft_of(file) as draft:
        if file.exists():
            return
        blank = users_cache() / f"blank-mlflow-{mlflow.__version__}.db"
        try:
            copy = Path(shutil.copyfile(blank, draft.with_name("copy")))
            _revision(copy)
            MlflowClient(sqlite_uri(copy))
            draft = copy
        except Exception:  # It is missing or damaged.
            MlflowClient(sqlite_uri(draft))
            with suppress(OSError, sqlite3.Error):
                _keep_blank(draft, blank)
        draft.rename(file)


def _keep_blank(new: Path, blank: Path) -> None:
    blank.parent.mkdir(parents=True, exist_ok=True)
    with _draft_of(blank) as draft:
        _copy(new, draft)
        # The default experiment names the current folder, and MLflow makes it again.
        with closing(sqlite3.connect(draft)) as connection, connection:
            connection.execute("DELETE FROM experiments")
        draft.replace(blank)


def has_other_schema(error: BaseException) -> bool:
    return "out-of-date database schema" in str(error) or "Can't locate revision" in str(error)


def upgrade(file: Path) -> None:
    """To the installed MLflow's schema. A copy of the file as it was stays beside it."""
    with _draft_of(file) as draft:
        _copy(file, draft)
        before = _revision(draft)
        try:
            commands.main(["upgrade", sqlite_uri(draft)], standalone_mode=False)
        except Exception as error:
            raise InputError(
                f"{file} was written by another release of MLflow, and this one can't upgrade it "
                f"({error!s:.200}). Install a later MLflow, or move the file away and refill it "
                "with `sweeper sync`."
            ) from None
        if _revision(draft) != before:  # or another process has just done it
            _copy(file, file.with_name(f"{file.name}.{before}.backup"))
            _copy(draft, file)


def moved_folder(location: str, home: Path) -> Path | None:
    """Where artifacts that MLflow has at `location` are now, if they have come along to `home`."""
    *_, parent, name = ["", *location.split("/")]
    folder = home / "artifacts" / unquote(name)
    is_ours = location.startswith("file:") and parent == "artifacts"
    return folder if is_ours and folder.is_dir() and folder.as_uri() != location else None


def repoint(uri: str, old: str, new: str) -> None:
    """Change the folder in MLflow's absolute paths, for which it has no call of its own."""
    with sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool).begin() as connection:
        for name, columns in _PATH_COLUMNS.items():
            table = sqlalchemy.table(name, *map(sqlalchemy.column, columns))
            for column in table.c:
                within = (column == old) | column.startswith(f"{old}/", autoescape=True)
                moved = sqlalchemy.func.replace(column, old, new)
                connection.execute(table.update().where(within).values({column: moved}))


@contextmanager
def _draft_of(file: Path) -> Iterator[Path]:
    """Work on a schema is done aside, because MLflow can't finish it if it is cut short."""
    with (
        FileLock(file.with_name(f".{file.name}.lock")),
        tempfile.TemporaryDirectory(prefix=".new-", dir=file.parent) as folder,
    ):
        yield Path(folder, file.name)


def _copy(source: Path, target: Path) -> None:
    """In one transaction, so that others may have either file open."""
    with closing(sqlite3.connect(source)) as reader, closing(sqlite3.connect(target)) as writer:
        reader.backup(writer)


def _revision(file: Path) -> str:
    with closing(sqlite3.connect(file)) as connection:
        return connection.execute("SELECT version_num FROM alembic_version").fetchone()[0]
