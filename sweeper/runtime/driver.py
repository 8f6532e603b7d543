"""Run a sweep, or go on with one, from its spec to its results."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sweeper.errors import SweeperError
from sweeper.record.locations import check_uri, redact
from sweeper.record.snapshot import Snapshot, failed_arms
from sweeper.record.workspace import Workspace, open_workspace
from sweeper.runtime.beginning import fit_to, prepare
from sweeper.runtime.edits import OnEdit
from sweeper.runtime.process import StopRequest
from sweeper.runtime.progress import Progress
from sweeper.runtime.resuming import rehearse, resolve_in
from sweeper.runtime.workers_code import as_recorded, code_for_workers, with_sources
from sweeper.spec.document import Written
from sweeper.spec.resolve import reading
from sweeper.tracking.environment import silenced
from sweeper.user_code.references import user_modules

if TYPE_CHECKING:
    from sweeper.tracking.sync import BackgroundMirror

_MIRROR_WAIT_ON_STOP_S = 5


def run_sweep(
    written: Written,
    home: Path,
    tracking_uri: str,
    data_folder: Path | None,
    address: str | None,
    started: Callable[[], None] = lambda: None,
    retries: bool = False,
    retrains: bool = False,
) -> Snapshot:
    """`started` is called once nothing can refuse the sweep any more, just before it trains."""
    progress = Progress()
    on_edit: OnEdit = "retrain" if retrains else "retry" if retries else "refuse"
    with ExitStack() as stack:
        stack.enter_context(reading(written.spec))
        sweep = resolve_in(home, written, progress.notify, on_edit)
        rehearsal = rehearse(home, sweep, thorough=False)
        stop = stack.enter_context(StopRequest())
        stack.enter_context(progress)
        workspace = stack.enter_context(open_workspace(home, sweep.name, progress.notify))
        details = {"written": written.spec, "model_warnings": list(rehearsal.warnings)}
        data = prepare(workspace, sweep, data_folder, on_edit, retries, progress.notify, **details)

        check_uri(tracking_uri)

        @cache
        def mirror() -> "BackgroundMirror":
            """MLflow is slow to import, so that waits until Ray has other processes at work."""
            from sweeper.tracking.sync import BackgroundMirror

            return stack.enter_context(BackgroundMirror(workspace, tracking_uri, progress.notify))

        try:
            _search(workspace, data, address, progress, stop, mirror, started)
            stop.defer(False)
            return mirror().results()
        except (KeyboardInterrupt, SystemExit):  # while it starts, Ray exits on SIGTERM
            stop.defer()
            workspace.interrupt()
            if mirror.cache_info().currsize:
                mirror().finish(_MIRROR_WAIT_ON_STOP_S)
            progress.notify(f"Interrupted. To resume, run {sweep.name!r} again as before.")
            raise KeyboardInterrupt from None
        except Exception as error:
            with suppress(SweeperError):  # the disk may be the very trouble
                if workspace.header.state == "running":
                    workspace.update_header(state="failed", reason=redact(error))
                workspace.interrupt()
            mirror().finish()
            raise


def _search(
    workspace: Workspace,
    data: Any,
    address: str | None,
    progress: Progress,
    stop: StopRequest,
    mirror: Callable[[], "BackgroundMirror"],
    started: Callable[[], None],
) -> None:
    from sweeper.runtime.forecast import Forecast
    from sweeper.runtime.ray.nodes import Capacity
    from sweeper.runtime.ray.session import ray_session
    from sweeper.runtime.watchdog import Watchdog
    from sweeper.search.scheduler import Scheduler

    sweep = workspace.header.sweep
    with silenced("optuna"), ExitStack() as stack:
        scheduler = Scheduler(workspace, progress)
        forecast = stack.enter_context(Forecast(workspace, scheduler, progress.say_in_log))
        # A new sweep isn't asked, so that its first proposal is made while the workers start.
        if not (workspace.trials and scheduler.is_finished()):
            code = as_recorded(code_for_workers(sweep), workspace.snapshot({}))
            modules = user_modules(code.modules)
            session = ray_session(address, modules, sweep, scheduler.demand, meanwhile=mirror)
            borrowed = stack.enter_context(session)
            mirror()
            code = with_sources(code) if borrowed else code
            stop.defer()
            capacity = Capacity(sweep.resources, sweep.trainers, progress.notify)
            fit_to(capacity.workers(), workspace)

            # Imported only now, while a private Ray's workers import their own libraries.
            from sweeper.runtime.ray.dispatcher import Dispatcher
            from sweeper.runtime.ray.placement import run_on_ray

            mirror().await_admission(stop.check)
            started()
            watch = Watchdog(sweep.search, progress.say_in_log)

            def look_up() -> None:
                stop.check()
                forecast.update(capacity.slots)

            dispatcher = Dispatcher(scheduler, capacity, watch, (code, data), look_up)
            run_on_ray(dispatcher, workspace.folder / "tune", tidy=borrowed)
        workspace.update_header(state="out of time" if scheduler.out_of_time else "finished")
        mirror().wind_up()
    for sentence in failed_arms(workspace.snapshot({})).values():
        progress.notify(f"Warning: {sentence}", "red")
    if scheduler.out_of_time:
        progress.notify("The search reached its time limit. Run the sweep again to go on with it.")
