"""The way into MLflow, and the names that Sweeper's experiments use there."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sweeper.errors import InputError, SweeperError
from sweeper.record.locations import redact
from sweeper.tracking.environment import environment, silenced

# MLflow decides on telemetry as it is imported.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

import sqlalchemy
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Experiment, Run, ViewType
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

SWEEP_ID, FORMAT_TAG = "sweeper.id", "sweeper.format"
ROLE, TRIAL_KEY, DIGEST = "sweeper.role", "sweeper.trial", "sweeper.digest"
INDEX, SYNCED_AT, OWNER = "sweeper.index", "sweeper.synced_at", "sweeper.owner"
VIEW = "sweeper"
"""The saved view of the runs table that `sweeper ui` opens."""

_SETTINGS = {
    # A blind retry would create a run twice, and holds a caller up for minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}


@contextmanager
def mlflow_settings() -> Iterator[None]:
    with environment(_SETTINGS), silenced("mlflow", "alembic", "urllib3"):
        yield


def is_server(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))


def is_database(uri: str) -> bool:
    return uri.startswith(("sqlite", "postgresql", "mysql", "mssql"))


def sqlite_file(uri: str) -> Path | None:
    if not uri.startswith("sqlite:///"):
        return None
    return Path(uri.removeprefix("sqlite:///").partition("?")[0]).resolve()


def check_uri(uri: str) -> None:
    if "://" not in uri.removeprefix("file://") and not uri.startswith("databricks"):
        raise InputError(
            "The tracking URI must name an MLflow server or a database, as in "
            f"http://localhost:5000 or sqlite:///mlflow.db; got {uri!r}."
        )


def connect(uri: str) -> MlflowClient:
    """A SQLite file that is missing is created."""
    check_uri(uri)
    if (file := sqlite_file(uri)) and not file.exists():
        # Made aside, because MLflow can't finish a schema whose creation was cut short.
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".new-", dir=file.parent) as folder:
            draft = Path(folder, file.name)
            MlflowClient(f"sqlite:///{draft}")
            with FileLock(file.with_name(f".{file.name}.lock")):
                if not file.exists():
                    draft.rename(file)
    elif is_database(uri) and not file:
        # MLflow retries a database that is down for minutes.
        sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool).connect().close()
    return MlflowClient(uri)


def find_runs(client: MlflowClient, experiment: Experiment, role: str) -> list[Run]:
    """Oldest first, deleted ones too."""
    runs: list[Run] = []
    token = None
    while True:
        page = client.search_runs(
            [experiment.experiment_id],
            f"tags.`{ROLE}` = '{role}'",
            ViewType.ALL,
            order_by=["attributes.start_time ASC"],
            page_token=token,
        )
        runs += page
        if not (token := page.token):
            return runs


def artifact_folder(uri: str, home: Path, name: str) -> Path:
    """Without a server to hold them, artifacts lie beside the database or in the workspace."""
    return (file.parent if (file := sqlite_file(uri)) else home) / "artifacts" / name


def artifacts(uri: str, experiment: Experiment, run_id: str) -> ArtifactRepository:
    location = experiment.artifact_location
    if (file := sqlite_file(uri)) and (
        moved := artifact_folder(uri, file, experiment.name)
    ).exists():
        # MLflow's own path is absolute, and so wrong once a workspace has been moved.
        location = moved.as_uri()
    return get_artifact_repository(f"{location}/{run_id}/artifacts", tracking_uri=uri)


def upload(store: ArtifactRepository, path: str, content: bytes) -> None:
    folder, _, name = path.rpartition("/")
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, name).write_bytes(content)
        store.log_artifact(str(Path(scratch, name)), folder or None)


def download(store: ArtifactRepository, path: str) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        return Path(store.download_artifacts(path, scratch)).read_bytes()


def deleted_error(experiment: Experiment) -> InputError:
    return InputError(
        f"The MLflow experiment {experiment.name!r} was deleted. Bring it back with `mlflow "
        f"experiments restore --experiment-id {experiment.experiment_id}` (with "
        "MLFLOW_TRACKING_URI set), or purge it with `mlflow gc` and refill it with `sweeper sync "
        f"{experiment.name}`, or start a new sweep with `--set name=NEW`."
    )


def summarise(error: Exception) -> str:
    """The root of one of MLflow's long chains of errors, without credentials."""
    root: BaseException = error
    while cause := root.__cause__ or root.__context__:
        root = cause
    return redact(f"{type(root).__name__}: {' '.join(str(root).split())}")[:300]


@contextmanager
def reaching(uri: str) -> Iterator[None]:
    """Turns what MLflow, its drivers and the network raise into one clear error."""
    with mlflow_settings():
        try:
            yield
        except SweeperError:
            raise
        except Exception as error:
            raise SweeperError(f"MLflow at {redact(uri)} failed: {summarise(error)}") from None
