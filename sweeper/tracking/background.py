"""The mirror on a thread of its own, so that training never waits for MLflow."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Self

from sweeper.errors import SweeperError
from sweeper.record.snapshot import Snapshot
from sweeper.record.workspace import Workspace
from sweeper.tracking.mirror import Mirror
from sweeper.tracking.mlflow_client import check_uri, mlflow_settings, summarise
from sweeper.tracking.reader import read_sweep

_PAUSE_S, _RETRY_S = 2.0, 3.0
_ADMISSION_WAIT_S = 5


class BackgroundMirror:
    def __init__(self, workspace: Workspace, uri: str, notify: Callable[[str], None]) -> None:
        check_uri(uri)
        self._workspace, self._uri, self._notify = workspace, uri, notify
        self._mirror: Mirror | None = None
        self._error: Exception | None = None
        self._answered, self._finishing = threading.Event(), threading.Event()
        self._abandoned = self._caught_up = False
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
        if isinstance(self._error, SweeperError):
            raise self._error

    def finish(self, timeout: float | None = None) -> None:
        """Write what remains. Gives up at the first error, or after `timeout` seconds."""
        if self._finishing.is_set() and not self._thread.is_alive():
            return
        self._finishing.set()
        self._thread.join(timeout)
        if not self._caught_up and not isinstance(self._error, SweeperError):
            self._notify(
                f"MLflow at {self._uri} is behind the workspace, which has every trial. "
                f"`sweeper sync {self._workspace.header.sweep.name}` brings it up to date."
            )

    def results(self) -> Snapshot:
        """From MLflow, or from the workspace if MLflow is out of reach."""
        self.finish()
        if isinstance(self._error, SweeperError):
            raise self._error
        if self._caught_up:
            with suppress(SweeperError):
                return read_sweep(self._workspace.header.sweep.name, self._uri)
        return self._workspace.snapshot(self._mirror.run_ids if self._mirror else {})

    def _follow(self) -> None:
        while not self._abandoned:
            is_last, began = self._finishing.is_set(), time.monotonic()
            had_mirror = self._mirror is not None
            succeeded = self._try_to_catch_up()
            self._answered.set()
            # A mirror that was in use gets a second try, in case only its connection was stale.
            if is_last and (succeeded or not had_mirror):
                self._caught_up = succeeded
                return
            # The pause grows with the work, which keeps the mirror to a share of one core.
            busy = time.monotonic() - began
            self._finishing.wait(min(max(_PAUSE_S, busy), 15) if succeeded else _RETRY_S)

    def _try_to_catch_up(self) -> bool:
        try:
            self._mirror = self._mirror or Mirror(self._workspace, self._uri, self._notify)
            self._answered.set()
            for _ in self._mirror.catch_up():
                if self._abandoned:
                    return False
        except Exception as error:
            if self._abandoned:
                return False
            if not isinstance(error, SweeperError) and self._error is None:
                self._notify(f"Can't write to MLflow, but the sweep goes on: {summarise(error)}")
            elif isinstance(error, SweeperError) and self._trains_despite(error):
                self._notify(f"The sweep goes on without MLflow. {error}")
            self._mirror, self._error = None, error
            return False
        if self._error is not None:
            self._notify("MLflow has caught up.")
        self._error = None
        return True

    def _trains_despite(self, refusal: SweeperError) -> bool:
        """Whether a refusal is news that comes too late to stop the sweep from starting."""
        return self._answered.is_set() and str(refusal) != str(self._error)
