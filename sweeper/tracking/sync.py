"""Running the mirror: to its end for a sweep at rest, or on a thread beside one that trains."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from math import inf
from typing import Self

from sweeper.errors import InputError, SweeperError
from sweeper.record.locations import check_uri
from sweeper.record.snapshot import Snapshot
from sweeper.record.workspace import Workspace
from sweeper.tracking.mirror import Mirror
from sweeper.tracking.mlflow_client import mlflow_settings, reaching, sqlite_file
from sweeper.tracking.reader import read_sweep
from sweeper.tracking.refusals import refusal, summarise


def sync(
    workspace: Workspace,
    uri: str,
    notify: Callable[[str], None],
    thorough: bool,
) -> str:
    """Returns a message about what MLflow did not take, if there was anything.

    `thorough` checks every run's metrics and writes its files again, trusting no earlier digest.
    After an error it starts a new mirror, for as long as each gets further than the last.
    """
    backlog = inf
    with reaching(uri):
        while True:
            mirror = Mirror(workspace, uri, notify, thorough)
            try:
                for _ in mirror.catch_up():
                    pass
                return describe_missing(mirror, workspace)
            except Exception:
                if mirror.backlog >= backlog:
                    raise
                backlog = mirror.backlog


def describe_missing(mirror: Mirror, workspace: Workspace) -> str:
    missing = mirror.missing()
    return missing and (
        f"MLflow has every trial, but it did not take:\n{missing}\nThe workspace has these. Once "
        f"the cause is mended, `sweeper sync {workspace.header.sweep.name}` sends them."
    )


_PAUSE_S, _RETRY_S = 2.0, 3.0
_ADMISSION_WAIT_S = 5


class BackgroundMirror:
    """The mirror on a thread of its own, so that training never waits for MLflow."""

    def __init__(
        self,
        workspace: Workspace,
        uri: str,
        notify: Callable[[str], None],
    ) -> None:
        check_uri(uri)
        self._workspace, self._uri, self._notify = workspace, uri, notify
        self._mirror: Mirror | None = None
        self._error: Exception | None = None
        self._answered, self._finishing = threading.Event(), threading.Event()
        if (file := sqlite_file(uri)) and not file.exists():
            self._answered.set()  # It takes seconds to make, and will hold no rival.
        self._is_finished = False
        self._admitted = self._abandoned = self._caught_up = self._told_of_missing = False
        self._backlog = inf
        """What was left to write at the latest error; infinite if MLflow wasn't even reached."""
        self._thread = threading.Thread(target=self._follow, name="mlflow-mirror", daemon=True)
        self._settings = ExitStack()

    def __enter__(self) -> Self:
        self._settings.enter_context(mlflow_settings())
        self._thread.start()
        return self

    def __exit__(self, *details: object) -> None:
        self._abandoned = True
        self._finishing.set()
        self._settings.close()

    def await_admission(self, check: Callable[[], None]) -> None:
        """Raise if MLflow refuses this sweep. One that is down or slow is not waited for."""
        deadline = time.monotonic() + _ADMISSION_WAIT_S
        while not self._answered.wait(0.1) and time.monotonic() < deadline:
            check()
        self._admitted = True
        if isinstance(self._error, SweeperError):
            self._admitted = False
            raise self._error

    def wind_up(self) -> None:
        """Nothing more will be saved, so the last writes can begin while the caller tidies up."""
        self._finishing.set()

    def finish(self, timeout: float | None = None) -> None:
        """Write what remains. Gives up when it gets no further, or after `timeout` seconds."""
        if self._is_finished and not self._thread.is_alive():
            return
        self._is_finished = True
        self.wind_up()
        self._thread.join(timeout)
        if self._caught_up:
            assert self._mirror
            if missing := describe_missing(self._mirror, self._workspace):
                self._notify(f"Warning: {missing}")
        elif self._admitted or not isinstance(self._error, SweeperError):
            self._notify(
                f"MLflow at {self._uri} is behind the workspace, which has every trial. "
                f"`sweeper sync {self._workspace.header.sweep.name}` brings it up to date."
            )

    def results(self) -> Snapshot:
        """From MLflow, or from the workspace if MLflow is out of reach."""
        self.finish()
        if isinstance(self._error, SweeperError):
            raise self._error
        stored = self._workspace.snapshot(self._mirror.run_ids if self._mirror else {})
        if self._mirror and self._caught_up:
            with suppress(SweeperError):
                mirrored = read_sweep(
                    stored.sweep.name, self._uri, self._workspace.folder.parents[1]
                )
                return replace(mirrored, fetch=stored.fetch) if self._mirror.missing() else mirrored
        return stored

    def _follow(self) -> None:
        least_backlog = inf
        while not self._abandoned:
            is_last, began = self._finishing.is_set(), time.monotonic()
            succeeded = self._try_to_catch_up(is_last)
            self._answered.set()
            if is_last:
                if succeeded or self._backlog >= least_backlog:
                    self._caught_up = succeeded
                    return
                least_backlog = self._backlog
            # The pause grows with the work, which keeps the mirror to a share of one core.
            busy = time.monotonic() - began
            self._finishing.wait(min(max(_PAUSE_S, busy), 15) if succeeded else _RETRY_S)

    def _try_to_catch_up(self, is_last: bool) -> bool:
        try:
            self._mirror = self._mirror or Mirror(self._workspace, self._uri, self._notify)
            for _ in self._mirror.catch_up(retry=is_last):
                self._answered.set()
                if self._abandoned:
                    return False
        except Exception as error:
            if not self._abandoned:
                self._record(error)
            return False
        if self._error is not None:
            self._notify("MLflow has caught up.")
        self._error = None
        if not (is_last or self._told_of_missing) and (missing := self._mirror.missing()):
            self._told_of_missing = True
            self._notify(f"The sweep goes on, although MLflow did not take:\n{missing}")
        return True

    def _record(self, error: Exception) -> None:
        """A refusal is kept as a SweeperError, and any other error is an outage."""
        if not isinstance(error, SweeperError) and (reason := refusal(self._uri, error)):
            error = InputError(reason)
        if not isinstance(error, SweeperError):
            if self._error is None:
                self._notify(f"Can't write to MLflow, but the sweep goes on: {summarise(error)}")
        elif self._admitted and str(error) != str(self._error):
            self._notify(f"The sweep goes on without MLflow. {error}")
        self._backlog = self._mirror.backlog if self._mirror else inf
        self._mirror, self._error = None, error
