"""A job on the head node: refuse what would go wrong, then run the sweep in a lasting folder."""

import json
import os
import pickle
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sweeper.cluster.request import OBJECTS_FILE, REQUEST_FILE, Request
from sweeper.errors import InputError

if TYPE_CHECKING:
    from sweeper.record.snapshot import Snapshot


class Places(NamedTuple):
    home: Path
    data: Path | None
    tracking_uri: str


def read_request(notify: Callable[[str], None]) -> tuple[Request, Places]:
    fields = json.loads(Path(REQUEST_FILE).read_text(encoding="utf-8"))
    if fields["version"] != (installed := version("robustness-sweeper")):
        raise InputError(
            f"The cluster has Sweeper {installed}, and the job came from {fields['version']}. "
            "Install one release on both, so that a spec means the same in each place."
        )
    request = Request(**fields)

    from sweeper.cluster.destination import choose_server

    uri = choose_server(request)
    home = _lasting(request.home or os.environ.get("SWEEPER_HOME") or "sweeper-runs")
    data = request.data or os.environ.get("SWEEPER_DATA")
    notify(f"On the head node, the workspace is {home} and MLflow is at {uri}.")
    return request, Places(home, _lasting(data) if data else None, uri)


def run_request(request: Request, places: Places, started: Callable[[], None]) -> "Snapshot":
    from sweeper.record.stored_spec import read_given_or_stored
    from sweeper.runtime.driver import run_sweep
    from sweeper.spec.document import Written

    if Path(OBJECTS_FILE).exists():  # Uploaded with this very job, as its modules were.
        pickle.loads(Path(OBJECTS_FILE).read_bytes()).open()
    written, (home, data_folder, uri) = Written(request.spec, request.overrides), places
    if request.shipped:
        written = read_given_or_stored(request.shipped, request.overrides, home, trust_code=False)
    again = request.retry_failed, request.retrain_changed
    return run_sweep(written, home, uri, data_folder, None, started, *again)


def _lasting(folder: str) -> Path:
    """A job's working directory is deleted after it, so a relative path starts at home."""
    return (Path.home() / Path(folder).expanduser()).resolve()
