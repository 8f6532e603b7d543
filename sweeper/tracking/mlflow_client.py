"""The way into MLflow, and the names that Sweeper's experiments use there."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import sqlalchemy
from mlflow import MlflowClient
from mlflow.entities import Experiment, RunTag, ViewType
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository
from mlflow.utils.file_utils import local_file_uri_to_path

from sweeper.errors import InputError, SweeperError
from sweeper.record.locations import check_uri, redact
from sweeper.tracking import database
from sweeper.tracking.environment import environment, silenced
from sweeper.tracking.refusals import refusal, summarise

SWEEP_ID, FORMAT_TAG = "sweeper.id", "sweeper.format"
ROLE, TRIAL_KEY, DIGEST = "sweeper.role", "sweeper.trial", "sweeper.digest"
INDEX, SYNCED_AT, OWNER = "sweeper.index", "sweeper.synced_at", "sweeper.owner"
SCORES_DIGEST, AUDIT, MISSING = "sweeper.scores_digest", "sweeper.audit", "missing"
PROGRESS_TAGS = DIGEST, SCORES_DIGEST, MISSING
WINNER = "winner"
VIEW, VIEW_NAME = "sweeper", "Best first"
"""The saved view of the runs table that `sweeper ui` opens."""
VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"
NOT_GENAI = {"mlflow.experimentKind": "custom_model_development"}

_MAX_TAG = 5000
_DEFAULTS = {
    # With MLflow's own, a server that is down holds a caller up for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_BACKOFF_JITTER": "0.2",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}


@contextmanager
def mlflow_settings() -> Iterator[None]:
    unset = {name: value for name, value in _DEFAULTS.items() if name not in os.environ}
    with environment(unset), silenced("mlflow", "alembic", "urllib3"):
        yield


def is_server(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))


def is_database(uri: str) -> bool:
    return uri.startswith(("sqlite", "postgresql", "mysql", "mssql"))


def sqlite_file(uri: str) -> Path | None:
    if not uri.startswith("sqlite:///"):
        return None
    return Path(unquote(uri.removeprefix("sqlite:///").partition("?")[0])).resolve()


def is_missing(uri: str) -> bool:
    file = sqlite_file(uri)
    return file is not None and not file.exists()


def connect(uri: str) -> MlflowClient:
    """A SQLite file that is missing is created, and a workspace's own is kept usable."""
    check_uri(uri)
    if file := sqlite_file(uri):
        return _open_file(uri, file)
    if is_database(uri):
        # MLflow retries a database that is down for minutes.
        sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool).connect().close()
    return MlflowClient(uri)


def _open_file(uri: str, file: Path) -> MlflowClient:
    if not file.exists():
        database.create(file)
    try:
        client = MlflowClient(uri)
    except Exception as error:
        is_own = file.name == "mlflow.db" and file.with_name("sweeps").is_dir()
        if not (is_own and database.has_other_schema(error)):
            raise
        database.upgrade(file)
        client = MlflowClient(uri)
    # A read-only copy can still be queried, as `artifacts` finds its files.
    with suppress(sqlalchemy.exc.OperationalError):
        for experiment in find_experiments(client, ViewType.ALL):
            follow_move(uri, experiment, file.parent)
    return client


def follow_move(uri: str, experiment: Experiment, home: Path) -> None:
    """MLflow's paths are absolute, and so wrong once a workspace has been moved or copied."""
    if folder := database.moved_folder(experiment.artifact_location, home):
        database.repoint(uri, experiment.artifact_location, folder.as_uri())


def find_experiments(client: MlflowClient, view: int = ViewType.ACTIVE_ONLY) -> list[Experiment]:
    """Those that hold sweeps."""
    found = client.search_experiments(view, 50_000, f"tags.`{SWEEP_ID}` LIKE '%'")
    return [each for each in found if not is_being_deleted(each)]


def deleted_name(name: str, experiment_id: str) -> str:
    """What `sweeper delete` calls a sweep's experiment. No sweep can have such a name."""
    return f"{name} (deleted {experiment_id})"


def is_being_deleted(experiment: Experiment) -> bool:
    return experiment.name.endswith(deleted_name("", experiment.experiment_id))


def set_tags(client: MlflowClient, run_id: str, tags: dict[str, str]) -> None:
    client.log_batch(run_id, tags=[RunTag(key, value[:_MAX_TAG]) for key, value in tags.items()])


def set_status(client: MlflowClient, run_id: str, status: str, ended: float | None = None) -> None:
    if status == "RUNNING":
        client.update_run(run_id, status)
    else:
        client.set_terminated(run_id, status, int(1000 * (ended or time.time())))


def all_pages(search: Callable[..., Any], *arguments: Any, **keywords: Any) -> list[Any]:
    found, token = [], None
    while True:
        page = search(*arguments, **keywords, page_token=token)
        found += page
        if not (token := page.token):
            return found


def artifact_folder(uri: str, home: Path, name: str) -> Path:
    """Without a server to hold them, artifacts lie beside the database or in the workspace.

    A sweep that is renamed keeps its folder, so the next one of that name gets another.
    """
    parent = (file.parent if (file := sqlite_file(uri)) else home) / "artifacts"
    folders = (parent / (f"{name}~{number}" if number > 1 else name) for number in count(1))
    return next(folder for folder in folders if not folder.exists())


def artifacts(uri: str, experiment: Experiment, run_id: str) -> ArtifactRepository:
    location = artifact_location(uri, experiment)
    return get_artifact_repository(f"{location}/{run_id}/artifacts", tracking_uri=uri)


def artifact_location(uri: str, experiment: Experiment) -> str:
    file, location = sqlite_file(uri), experiment.artifact_location
    moved = file and database.moved_folder(location, file.parent)
    return moved.as_uri() if moved else location


def local_artifacts(uri: str, experiment: Experiment) -> Path | None:
    """The experiment's folder, unless a server or a cloud store holds its files."""
    location = artifact_location(uri, experiment)
    is_local = urlsplit(location).scheme in ("", "file")
    return Path(local_file_uri_to_path(location)) if is_local else None


def link(store: ArtifactRepository, file: Path) -> bool:
    """Make the file an artifact without copying it. Returns whether the store allows that."""
    if not isinstance(store, LocalArtifactRepository):
        return False
    target = Path(store.artifact_dir, file.name)
    draft = target.with_name(f".artifact.uploading.{file.name}")  # which MLflow doesn't list
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.unlink(missing_ok=True)
        draft.hardlink_to(file)
        # MLflow hands out a local artifact's own path, and a write there would change both.
        draft.chmod(draft.stat().st_mode & ~0o222)
        draft.replace(target)
    except OSError:
        return False
    finally:
        with suppress(OSError):  # It stays if the two were one file already.
            draft.unlink()
    return True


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


@contextmanager
def reaching(uri: str) -> Iterator[None]:
    """Turns what MLflow, its drivers and the network raise into one clear error."""
    with mlflow_settings():
        try:
            yield
        except SweeperError:
            raise
        except Exception as error:
            failure = f"MLflow at {redact(uri)} failed: {summarise(error)}"
            raise SweeperError(refusal(uri, error) or failure) from None
