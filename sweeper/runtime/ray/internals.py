"""Every use of a name that Ray keeps private. These are why its minor release is pinned."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import ray
from ray._private import ray_constants, services, state, utils, worker
from ray._private.node import Node
from ray._raylet import (  # type: ignore[attr-defined]
    DASHBOARD_AGENT_LISTEN_PORT_NAME,
    METRICS_AGENT_PORT_NAME,
    METRICS_EXPORT_PORT_NAME,
    AuthenticationTokenLoader,
    persist_port,
)
from ray.experimental import internal_kv

_NAMESPACE = "sweeper"


@contextmanager
def starting_privately() -> Iterator[None]:
    """A Ray started in this block listens on loopback only, and requests no cloud metadata."""
    with (
        # Ray reads the variable behind this constant once, as it is imported.
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard off, its process starts and requests the metadata addresses.
        patch.object(Node, "start_api_server", _do_nothing),
        _with_raylet_flags(_without_dashboard_agent),
        # Its check for the dashboard's libraries would import them all.
        patch("ray._private.utils.get_dashboard_dependency_error", ImportError),
        # Two processes with nothing to watch, which were measured at 95 MiB and a second to start.
        patch.object(Node, "start_monitor", _do_nothing),
        patch.object(Node, "start_log_monitor", _do_nothing),
    ):
        yield


@contextmanager
def keeping_stdout_clean() -> Iterator[None]:
    """Ray would print its own account of a dead worker among the results, addresses and all."""
    with patch("ray._private.worker.print_to_stdstream", _do_nothing):
        yield


def starting_idle_processes(count: int) -> AbstractContextManager[object]:
    """Ray would start one for each core, however few trials there are."""
    return _with_raylet_flags(lambda flags: {"--num_prestart_python_workers": str(count)})


def _without_dashboard_agent(flags: dict[str, str]) -> dict[str, str]:
    """It would take over a second of CPU, only to write that it has no ports and then wait.

    The raylet insists on a process that lives as long as it does, and adds flags of its own.
    """
    for name in (
        METRICS_AGENT_PORT_NAME,
        METRICS_EXPORT_PORT_NAME,
        DASHBOARD_AGENT_LISTEN_PORT_NAME,
    ):
        persist_port(flags["--session_dir"], flags["--node_id"], name, -1)
    # Ctrl-C reaches it too, and must leave Ray standing until the driver has stopped.
    waiting = 'trap "" INT; while kill -0 $PPID; do sleep 1; done'
    return {"--dashboard_agent_command": f"sh -c '{waiting}'"}


def _with_raylet_flags(
    changes: Callable[[dict[str, str]], dict[str, str]],
) -> AbstractContextManager[object]:
    start = services.start_ray_process

    def start_changed(command: list[str], kind: str, **options: Any) -> Any:
        if kind == ray_constants.PROCESS_TYPE_RAYLET:
            flags = dict(word.partition("=")[::2] for word in command)
            # Of a flag that is given twice, the last counts.
            command = [*command, *map("=".join, changes(flags).items())]
        return start(command, kind, **options)

    return patch.object(services, "start_ray_process", start_changed)


def instead_of_waiting(work: Callable[[], object]) -> AbstractContextManager[object]:
    """`ray.init` does this work once it has launched its processes, and would sleep."""
    launch = Node.start_ray_processes

    def launch_and_work(node: Node) -> None:
        launch(node)
        work()

    return patch.object(Node, "start_ray_processes", launch_and_work)


def actors_taking_idle_processes() -> AbstractContextManager[object]:
    """Tune sends variables along with each actor, for which Ray starts a new process.

    The processes of a private Ray inherit them from the driver anyway.
    """
    actor_class = staticmethod(cache(ray.remote))
    return patch("ray.tune.execution.class_cache._ActorClassCache.get", actor_class)


def shut_down() -> None:
    """`ray.shutdown`, made safe for a process with other threads.

    Freeing an object reference calls Ray's core, which ends the process if it is shutting down.
    The garbage collector may do that in any thread, so the core is first put out of their reach.
    """
    disconnect, driver = worker.disconnect, worker.global_worker

    def disconnect_and_hide_core(*args: Any) -> None:
        disconnect(*args)
        if hasattr(driver, "core_worker"):
            driver.core_worker = SimpleNamespace(shutdown_driver=driver.core_worker.shutdown_driver)

    with patch.object(worker, "disconnect", disconnect_and_hide_core):
        ray.shutdown()


def forget_token() -> None:
    """Ray reads its token once, and would never see another."""
    AuthenticationTokenLoader.instance().reset_cache()


def actor_of(tune_trial: Any) -> Any:
    return tune_trial.temporary_state.ray_actor


def actor_id(actor: Any) -> str:
    return str(actor._actor_id.hex())


def post(key: str, text: str) -> None:
    """Into the head's key-value store, which answers while an actor is busy."""
    internal_kv._internal_kv_put(key, text, namespace=_NAMESPACE)


def read_post(key: str) -> bytes | None:
    return internal_kv._internal_kv_get(key, namespace=_NAMESPACE)


def remove_posts(prefix: str) -> None:
    internal_kv._internal_kv_del(prefix, del_by_prefix=True, namespace=_NAMESPACE)


def counted_cores() -> int:
    return int(utils.get_num_cpus(override_docker_cpu_warning=True))


def own_log() -> str:
    """Where this worker's stderr goes."""
    return str(worker.global_worker.get_err_file_path())


def autoscaler_offers_gpus() -> bool:
    """As far as the autoscaler has told the head, which older ones don't."""
    return bool((state.state.get_max_resources_from_cluster_config() or {}).get("GPU"))


def last_error(tune_trial: Any) -> str:
    """Tune's `get_error` reads a copy of this file that is only made later. Trials share it."""
    errors = Path(tune_trial.error_file).read_text() if tune_trial.error_file else ""
    return errors.rpartition("Failure # ")[2].partition("\n")[2]


class JobsClientHooks:
    """A base to put before `JobSubmissionClient`, whose requests have no public hook."""

    @property
    def ray_version(self) -> str:
        return str(self._server_ray_version)  # type: ignore[attr-defined]

    def send(self, method: str, endpoint: str, **options: Any) -> Any:
        """Every request passes through here."""
        return super()._do_request(method, endpoint, **options)  # type: ignore[misc]

    def refuse(self, response: Any) -> None:
        """Raises the error that a failed request stands for."""
        raise NotImplementedError

    def _do_request(self, method: str, endpoint: str, **options: Any) -> Any:
        return self.send(method, endpoint, **options)

    def _raise_error(self, r: Any) -> None:
        self.refuse(r)


def _do_nothing(*args: Any, **kwargs: Any) -> None:
    pass
