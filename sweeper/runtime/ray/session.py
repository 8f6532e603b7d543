"""A connection to Ray: the caller's own, a cluster's, or a private instance on loopback."""

import logging
import os
import secrets
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import ray

from sweeper.errors import InputError, SweeperError
from sweeper.record.locations import redact
from sweeper.runtime.process import allowed_cores
from sweeper.runtime.ray import internals
from sweeper.runtime.ray.cleanup import cleaning_up
from sweeper.spec.sweep import Sweep
from sweeper.tracking.environment import environment, silenced

_QUIET: dict[str, Any] = {"logging_level": logging.CRITICAL, "log_to_driver": False}
_PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this binds Ray to loopback
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_worker_niceness": "0",
    # Nothing reads Ray's own metrics and events, and they cost the trials' cores.
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "PL_DISABLE_FORK": "1",  # as Tune sets it, for Lightning
    # The raylet's first call on its own object store comes too soon, and would cost a second.
    "RAY_raylet_client_connect_timeout_milliseconds": "100",
    "RAY_raylet_client_num_connect_attempts": "1200",
    # On a busy machine, Ray's processes need longer to start than it would give them.
    "RAY_gcs_server_port_wait_time_s": "120",
    "RAY_agent_register_timeout_ms": "120000",
    "RAY_worker_register_timeout_seconds": "600",
}
_STARTS = 3
_LONGEST_SCRATCH = 32
"""A socket's path may have 103 bytes, and Ray adds up to 70 to its scratch folder's."""


@contextmanager
def ray_session(
    address: str | None,
    modules: list[Path],
    sweep: Sweep,
    demand: int,
    meanwhile: Callable[[], object] = lambda: None,
) -> Iterator[bool]:
    """Yields whether the connection is the caller's, and so outlives the sweep.

    `modules` are the user's own, which a cluster's workers are sent. `demand` is the number
    of trials that could start now. `meanwhile` is called while a private Ray's processes start.
    """
    with silenced("ray", "ray.tune", "ray.train"), ExitStack() as stack:
        if ray.util.client.ray.is_connected():
            raise InputError(
                "This process is connected through Ray Client (`ray://`), and a sweep's driver "
                "must be on one of the cluster's nodes. Use `sweeper.Cluster(URL).submit(spec)` "
                "with the dashboard's URL, or call `ray.shutdown()` to run here."
            )
        if ray.is_initialized():
            yield True
            return
        address = address or os.environ.get("RAY_ADDRESS")
        stack.enter_context(internals.keeping_stdout_clean())
        try:
            if address and address != "local":
                _join(address, modules)
            else:
                stack.enter_context(_private_token())
                with internals.instead_of_waiting(meanwhile):
                    stack.enter_context(_start_patiently(sweep, demand))
                stack.enter_context(internals.actors_taking_idle_processes())
            yield False
        finally:
            internals.shut_down()


@contextmanager
def _private_token() -> Iterator[None]:
    """Keeps other local users out. Left to itself, Ray stores a token in the home folder."""
    with environment({"RAY_AUTH_TOKEN": secrets.token_hex()}):
        internals.forget_token()
        try:
            yield
        finally:
            internals.forget_token()


def _start_patiently(sweep: Sweep, demand: int) -> ExitStack:
    """Some of Ray's waits can't be made longer. Leaving the result ends Ray's processes."""
    for _ in range(_STARTS):
        with ExitStack() as attempt:
            try:
                _start_private(attempt.enter_context(cleaning_up()), sweep, demand)
                return attempt.pop_all()
            except Exception as error:
                if "timed out" not in (cause := str(error)).lower():
                    raise SweeperError(f"Ray could not start: {cause}") from error
                internals.shut_down()
    raise SweeperError(
        f"Ray timed out {_STARTS} times as it started, with {os.getloadavg()[0]:.0f} processes "
        f"waiting for this machine's {os.cpu_count()} cores. Nothing is lost: run the sweep again "
        f"when the machine is less busy. Ray said: {cause}"
    )


def _start_private(marks: dict[str, str], sweep: Sweep, demand: int) -> None:
    scratch = os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR", "")
    moved = {"RAY_TMPDIR": "/tmp"} if len(os.fsencode(scratch)) > _LONGEST_SCRATCH else {}
    # Ray knows of a container's quota, but would count the cores that this process is kept off.
    cores = min(allowed_cores(), internals.counted_cores())
    with (
        environment(_PRIVATE | moved | marks),
        internals.starting_privately(),
        _warming(sweep, cores, demand),
    ):
        ray.init(
            address="local",
            num_cpus=cores,
            include_dashboard=False,
            _node_ip_address="127.0.0.1",
            **_QUIET,
        )


@contextmanager
def _warming(sweep: Sweep, cores: int, demand: int) -> Iterator[None]:
    """The workers import their libraries while the driver imports its own.

    Tune would start them only afterwards. Here Ray starts them with itself, keeps them idle, and
    hands them to the first actors. A task can't warm them, as a process that ran one gets no actor.
    """
    gpu, heavy = sweep.resources.gpu, [each for each in sweep.trainers if each.libraries]
    # A process that has looked for cards can't be given another one.
    takes_gpu = gpu not in (0, "none") and any(gpu != "auto" or t.can_use_gpu() for t in heavy)
    workers = 0 if takes_gpu else min(int(cores / sweep.resources.cpu), demand)
    # Not Sweeper itself: an idle process lacks the driver's path, and might find another copy.
    libraries = [*(name for trainer in heavy for name in trainer.libraries), "ray.tune"]
    settings = {
        "RAY_enable_worker_prestart": "1",
        "RAY_prestart_worker_first_driver": "0",
        # Otherwise they would be ended just as Tune reserves the cores for their trials.
        "RAY_num_workers_soft_limit": str(workers),
        "RAY_preload_python_modules": ",".join(libraries if workers else ()),
    }
    with environment(settings), internals.starting_idle_processes(workers):
        yield


def _join(address: str, modules: list[Path]) -> None:
    if "://" in address:
        raise InputError(
            f"--address {redact(address)}: `run` joins a cluster from one of its nodes, by "
            "HOST:PORT or `auto`. From elsewhere, use `sweeper submit` with the dashboard's URL."
        )
    runtime_env = {"py_modules": [str(path) for path in modules]} if modules else None
    try:
        if address != "auto":
            # Ray itself would retry a dead address for minutes.
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
        ray.init(address=address, runtime_env=runtime_env, **_QUIET)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise SweeperError(f"Can't join the Ray cluster at {address}: {error}") from error
