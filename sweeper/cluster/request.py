"""What a submitter and its job tell each other: a file in its folder, and lines of its log."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

ADDRESS_VARIABLES = ("RAY_API_SERVER_ADDRESS", "RAY_ADDRESS")
ENTRYPOINT = "exec python -m sweeper.cli.job"
"""The same for every job, so nothing that a user writes ever meets a shell."""
REQUEST_FILE = "sweeper-request.json"
OBJECTS_FILE = "sweeper-objects.pickle"
"""What the submitter's notebook or script defined, if the spec uses any of it."""
STARTED = "The sweep has started."
SCORING = "Scoring has started."
ERROR = "error: "
REFUSED = 2
"""The exit status of a job whose sweep was refused before it started."""


@dataclass(frozen=True)
class Request:
    version: str
    """Of the submitter's Sweeper. Every release reads this field before any other."""
    spec: dict[str, Any]
    home: str | None
    data: str | None
    tracking_uri: str | None
    """Without credentials, since every node gets a copy of the request."""
    server_mark: str | None
    """Of the MLflow server that the submitter queries; None if it was not asked."""
    overrides: Sequence[str] = ()
    """Already applied to `spec`."""
    shipped: str | None = None
    retry_failed: bool = False
    retrain_changed: bool = False
    scoring: dict[str, Any] | None = None
    """The arguments of `score`, if that is the job's task. `spec` then has only the name."""
