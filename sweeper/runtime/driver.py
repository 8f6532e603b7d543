"""Run a sweep, or go on with one, from its spec to its results."""

import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sweeper import data as datasets
from sweeper.errors import InputError, SweeperError
from sweeper.record.locations import redact
from sweeper.record.snapshot import Header, Snapshot
from sweeper.record.workspace import Workspace, open_workspace
from sweeper.runtime.progress import Progress
from sweeper.runtime.resuming import check_resumable, resolve_in
from sweeper.runtime.signals import StopRequest
from sweeper.spec.document import Written
from sweeper.spec.sweep import Sweep
from sweeper.spec.user_code import user_modules
from sweeper.tracking.environment import silenced

if TYPE_CHECKING:
    from sweeper.tracking.background import BackgroundMirror

_MIRROR_WAIT_ON_STOP_S = 5


def run_sweep(
    written: Written,
    home: Path,
    tracking_uri: str,
    data_folder: Path | None,
    address: str | None,
    started: Callable[[], None] = lambda: None,
) -> Snapshot:
    """`started` is called once nothing can refuse the sweep any more, just before it trains."""
    progress = Progress()
    sweep = resolve_in(home, written, progress.notify)
    with (
        StopRequest() as stop,
        progress,
        open_workspace(home, sweep.name, progress.notify) as workspace,
    ):
        if workspace.trials:
            check_resumable(workspace, sweep)
        data = datasets.load(datasets.DataOptions.parse(sweep.data), data_folder)
        begin(workspace, sweep, data.fingerprint, written.spec)

        # Imported only now, so that mistakes in the input are reported without the wait.
        from sweeper.tracking.background import BackgroundMirror

        with BackgroundMirror(workspace, tracking_uri, progress.notify) as mirror:
            try:
                _search(workspace, data, address, progress, stop, mirror, started)
                stop.defer(False)
                return mirror.results()
            except (KeyboardInterrupt, SystemExit):  # while it starts, Ray exits on SIGTERM
                stop.defer()
                workspace.interrupt()
                mirror.finish(_MIRROR_WAIT_ON_STOP_S)
                progress.notify(f"Interrupted. To resume, run {sweep.name!r} again as before.")
                raise KeyboardInterrupt from None
            except Exception as error:
                with suppress(SweeperError):  # the disk may be the very trouble
                    if workspace.header.state == "running":
                        workspace.update_header(state="failed", reason=redact(error))
                    workspace.interrupt()
                mirror.finish()
                raise


def begin(
    workspace: Workspace, sweep: Sweep, fingerprint: str, spec: dict[str, Any] | None = None
) -> None:
    given: dict[str, Any] = {"sweep": sweep, "fingerprint": fingerprint, "written": spec or {}}
    if workspace.is_new:
        workspace.save_header(Header(id=uuid.uuid4().hex, **given))
        return
    if workspace.trials and fingerprint != workspace.header.fingerprint:
        raise InputError(
            f"data: the files differ from those that {sweep.name!r} began with, so new trials "
            "would not be comparable. Restore them, or start a new sweep with `--set name=NEW`."
        )
    if workspace.trials:
        given["sweep"] = sweep.continuing(workspace.header.sweep)
    workspace.interrupt()
    workspace.update_header(**given, state="running", reason="")


def _search(
    workspace: Workspace,
    data: datasets.Data,
    address: str | None,
    progress: Progress,
    stop: StopRequest,
    mirror: "BackgroundMirror",
    started: Callable[[], None],
) -> None:
    from sweeper.runtime.ray.capacity import Capacity
    from sweeper.runtime.ray.placement import run_on_ray
    from sweeper.runtime.ray.session import ray_session
    from sweeper.search.scheduler import Scheduler

    sweep = workspace.header.sweep
    with silenced("optuna"):
        scheduler = Scheduler(workspace, progress)
        if not scheduler.is_finished():
            with ray_session(address, user_modules(sweep.arms.values())) as borrowed:
                stop.defer()
                capacity = Capacity(sweep.resources, progress.notify)
                mirror.await_admission(stop.check)
                started()
                run_on_ray(
                    scheduler, data, capacity, workspace.folder / "tune", stop.check, borrowed
                )
    workspace.update_header(state="out of time" if scheduler.out_of_time else "finished")
    if scheduler.out_of_time:
        progress.notify("The search reached its time limit. Run the sweep again to go on with it.")
