"""Where a job's results go: to an MLflow server that the submitter can query, or nowhere."""

import os
from urllib.parse import urlsplit

from sweeper.cluster.request import Request
from sweeper.errors import InputError, SweeperError
from sweeper.record.locations import redact
from sweeper.tracking import mlflow_client as mlflow

_DEFAULT_EXPERIMENT = "0"


def check_queryable(uri: str, name: str) -> str:
    """On the submitter's machine: the mark of a server from which the sweep can be read."""
    if not mlflow.is_server(uri):
        raise InputError(
            f"Queries here would read {redact(uri)}, and a cluster's results need an MLflow "
            "server. Set MLFLOW_TRACKING_URI or --tracking-uri to the one that you will query, "
            "as in http://127.0.0.1:5000."
        )
    try:
        mark = _mark(uri)
        with mlflow.reaching(uri):
            client = mlflow.connect(uri)
            own = client.get_experiment_by_name(name)
            location = (own or client.get_experiment(_DEFAULT_EXPERIMENT)).artifact_location
    except SweeperError as error:
        raise SweeperError(
            f"{error}\nSo there is no telling whether the results could be queried. "
            "--no-check-tracking submits anyway."
        ) from None
    if urlsplit(location).scheme in ("", "file"):
        raise InputError(
            f"MLflow at {redact(uri)} has each client keep artifacts on its own disk ({location}), "
            "so the results would stay on the head node. Use a server that was started with "
            "--artifacts-destination; if this one now is, pass --no-check-tracking."
        )
    return mark


def choose_server(request: Request) -> str:
    """On the head: its own URI for the submitter's server, or else the submitter's."""
    known = (os.environ.get("MLFLOW_TRACKING_URI"), request.tracking_uri)
    servers = [uri for uri in dict.fromkeys(known) if uri and mlflow.is_server(uri)]
    obstacles = []
    for uri in servers:
        try:
            if request.server_mark is None or _mark(uri) == request.server_mark:
                return uri
            obstacles.append(f"MLflow at {redact(uri)} is not the server that you query.")
        except SweeperError as error:
            obstacles.append(str(error))
    listed = "".join(f"\n  {obstacle}" for obstacle in obstacles or ["It knows of no server."])
    raise InputError(
        f"The head node can't write results where you could query them:{listed}\n"
        "Set MLFLOW_TRACKING_URI, here and on the head, to addresses of one MLflow server."
    )


def without_credentials(uri: str) -> str | None:
    """None for a database's URI, which is of no use to a cluster."""
    if not mlflow.is_server(uri):
        return None
    scheme, _, rest = uri.partition("://")
    return f"{scheme}://{rest.rpartition('@')[2].partition('?')[0]}"


def _mark(uri: str) -> str:
    """One server has many addresses, but only one millisecond at which its database was made."""
    with mlflow.reaching(uri):
        return str(mlflow.connect(uri).get_experiment(_DEFAULT_EXPERIMENT).creation_time)
