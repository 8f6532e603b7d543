"""A connection to Ray: the caller's own, a cluster's, or a private instance on loopback."""

import logging
import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
from ray._private import ray_constants
from ray._private.node import Node
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from sweeper.environment import environment, silenced
from sweeper.errors import InputError, SweeperError
from sweeper.locations import redact
from sweeper.search.reaper import reaping

_QUIET: dict[str, Any] = {"logging_level": logging.CRITICAL, "log_to_driver": False}
_PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this binds Ray to loopback
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_worker_niceness": "0",
    # Nothing reads Ray's own metrics and events, and they cost the trials' cores.
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
}


@contextmanager
def ray_session(address: str | None, modules: list[Path]) -> Iterator[bool]:
    """Yields whether the connection is the caller's, and so outlives the sweep.

    `modules` are the user's own models, which a cluster's workers are sent.
    """
    with silenced("ray", "ray.tune", "ray.train"), ExitStack() as stack:
        if ray.is_initialized():
            yield True
            return
        address = address or os.environ.get("RAY_ADDRESS")
        # Ray would put its own account of a dead worker on stdout, among the results.
        stack.enter_context(patch("ray._private.worker.print_to_stdstream", _do_nothing))
        try:
            if address in (None, "", "local"):
                stack.enter_context(_private_token())
                _start_private(stack.enter_context(reaping()))
            else:
                _join(address, modules)
            yield False
        finally:
            ray.shutdown()


def _do_nothing(*args: Any, **kwargs: Any) -> None:
    pass


@contextmanager
def _private_token() -> Iterator[None]:
    """Keeps other local users out. Left to itself, Ray stores a token in the home folder."""
    forget = AuthenticationTokenLoader.instance().reset_cache
    with environment({"RAY_AUTH_TOKEN": secrets.token_hex()}):
        forget()
        try:
            yield
        finally:
            forget()


def _start_private(marks: dict[str, str]) -> None:
    # Even with the dashboard off, Ray starts its process, whose only work is then to request the
    # cloud metadata addresses. No setting stops that, nor the two idle monitors, nor the parts of
    # the agent that only a dashboard reads.
    with (
        environment(_PRIVATE | marks),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        patch.object(Node, "start_api_server", _do_nothing),
        patch.object(Node, "start_monitor", _do_nothing),
        patch.object(Node, "start_log_monitor", _do_nothing),
        patch("ray._private.utils.get_dashboard_dependency_error", ImportError),
    ):
        ray.init(address="local", include_dashboard=False, _node_ip_address="127.0.0.1", **_QUIET)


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
