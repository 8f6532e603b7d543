"""MLflow's own UI, opened on a sweep's runs."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection

import requests

from sweeper.errors import InputError, SweeperError
from sweeper.record.locations import redact
from sweeper.tracking import mlflow_client as mlflow
from sweeper.tracking.experiments import find_experiment
from sweeper.tracking.reader import list_sweeps
from sweeper.tracking.server_app import APP_NAME, SCRIPT_TAG

_HOST, _USUAL_PORT, _START_LIMIT_S = "127.0.0.1", 5000, 120
SERVER_SETTINGS = {
    "DOCKER_HOST": "unix:///dev/null",  # it would ask Docker to remove other servers' containers
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
    "MLFLOW_MODEL_CATALOG_URI": "",  # a list of language models, fetched from the internet
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # gigabytes of workers that nothing here needs
}
_WHAT_TO_CLICK = f"""\
MLflow keeps its columns and layout in your browser, where a link can't set them. To keep them:
  1. Click "Override saved view" above the table, unless you have chosen columns for this sweep.
  2. Open a run and click "Model training" at the top left, once for this server.
Whenever the columns are gone, "Views" and then "{mlflow.VIEW_NAME}" brings them back.
A server that is started with `--app-name {APP_NAME}` needs none of this."""


def runs_page(name: str | None, uri: str) -> str:
    """The path of the sweep's runs table."""
    if name is None:
        sweeps = list_sweeps(uri)
        if not sweeps:
            raise InputError(f"No sweeps yet in {redact(uri)}. Try `sweeper run quick`.")
        name = max(sweeps, key=lambda sweep: sweep["synced_at"] or "")["name"]
    with mlflow.reaching(uri):
        experiment = find_experiment(name, uri)[1]
    return f"/#/experiments/{experiment.experiment_id}/runs?workflowType=machine_learning"


def link_to(address: str, page: str) -> tuple[str, str]:
    """A link that opens the page best first, and what to click so that it stays so."""
    # Where the page can't be read, the advice does no harm.
    with suppress(requests.RequestException):
        if SCRIPT_TAG in requests.get(f"{address}/", timeout=5).text:
            return address + page, ""
    return f"{address}{page}&viewStateShareKey={mlflow.VIEW}", _WHAT_TO_CLICK


@contextmanager
def serving(uri: str, port: int) -> Iterator[tuple[str, subprocess.Popen[bytes] | None]]:
    """The UI's address, and the server if one had to be started."""
    if mlflow.is_server(uri):
        yield uri.rstrip("/"), None
        return
    port = _free_port(port)
    command = [sys.executable, "-m", "mlflow", "server", "--workers", "1", "--no-serve-artifacts"]
    # The URI goes by the environment, where other users can't read its password.
    settings = os.environ | SERVER_SETTINGS | {"MLFLOW_BACKEND_STORE_URI": uri}
    with tempfile.TemporaryFile("w+") as log:
        server = subprocess.Popen(
            [*command, "--app-name", APP_NAME, "--host", _HOST, "--port", str(port)],
            env=settings,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            deadline = time.monotonic() + _START_LIMIT_S
            while not _answers(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise SweeperError(f"MLflow's server did not start:\n{log.read()[-2000:]}")
                time.sleep(0.2)
            yield f"http://{_HOST}:{port}", server
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)
            server.wait()


def _free_port(wanted: int) -> int:
    for port in [wanted] if wanted else [_USUAL_PORT, 0]:
        with suppress(OSError), socket.create_server((_HOST, port)) as probe:
            return probe.getsockname()[1]
    raise InputError(f"--port: {wanted} is in use. Choose another, or leave it out.")


def _answers(port: int) -> bool:
    with suppress(OSError), closing(HTTPConnection(_HOST, port, timeout=5)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False
