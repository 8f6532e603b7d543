"""Working off backlogs on a cluster's workers, with the resources that the sweep's trials had."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from sweeper.record.workspace import Workspace
from sweeper.runtime.process import StopRequest
from sweeper.runtime.ray.dispatcher import Dispatcher
from sweeper.runtime.ray.nodes import Capacity
from sweeper.runtime.ray.placement import run_on_ray
from sweeper.runtime.ray.session import ray_session
from sweeper.runtime.watchdog import Watchdog
from sweeper.search.backlog import Backlog
from sweeper.spec.sweep import Sweep
from sweeper.user_code.packaging import CodePackage


@contextmanager
def on_workers(
    workspace: Workspace, notify: Callable[[str], None], started: Callable[[], None]
) -> Iterator[Callable[[Backlog, Sweep, Any], None]]:
    """For a Ray job, whose folder every worker has. Yields what runs one setting's backlog."""
    whole = workspace.header.sweep
    with ExitStack() as stack:
        stack.enter_context(ray_session(None, [], whole, demand=1))
        stop = stack.enter_context(StopRequest())
        capacity = Capacity(whole.resources, whole.trainers, notify)

        def run(backlog: Backlog, sweep: Sweep, data: Any) -> None:
            if backlog.is_finished():
                return
            started()
            supplies = CodePackage(), {sweep.setting: data} if sweep.setting else data
            watch = Watchdog(sweep.search, notify)
            stop.defer()
            dispatcher = Dispatcher(backlog, capacity, watch, supplies, stop.check)
            run_on_ray(dispatcher, workspace.folder / "tune", tidy=True)
            stop.defer(False)

        yield run
