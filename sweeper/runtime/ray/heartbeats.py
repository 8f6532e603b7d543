"""A worker's heartbeats, which pass the call that it may be stuck in, and why it died."""

import faulthandler
import json
import os
import platform
import sys
import threading
import time
import traceback
from contextlib import suppress
from dataclasses import asdict, replace

import ray

from sweeper.runtime import heartbeat
from sweeper.runtime.ray import internals
from sweeper.runtime.ray.nodes import end_of_file
from sweeper.runtime.watchdog import Heartbeat
from sweeper.user_code.tracebacks import is_users_file, show_frame

_INTERVAL_S = 1


def start_sending(channel: str) -> None:
    """Call in the thread that runs the worker's jobs."""
    context = ray.get_runtime_context()
    first = Heartbeat(node=context.get_node_id(), host=platform.node(), log=internals.own_log())
    if first.log:
        # While a trial runs, stderr goes to its transcript, which a crash would take with it.
        faulthandler.enable(os.open(first.log, os.O_WRONLY | os.O_APPEND), all_threads=False)
    key = f"{channel}/{context.get_actor_id()}"
    internals.post(key, json.dumps(asdict(first)))
    threading.Thread(target=_send, args=(key, first, threading.get_ident()), daemon=True).start()


def listen(channel: str, actor_id: str) -> Heartbeat:
    return Heartbeat(**json.loads(internals.read_post(f"{channel}/{actor_id}") or "{}"))


def _send(key: str, sent: Heartbeat, thread: int) -> None:
    while True:
        time.sleep(_INTERVAL_S)
        stack = traceback.extract_stack(sys._current_frames().get(thread))
        frame = next((show_frame(f) for f in reversed(stack) if is_users_file(f.filename)), "")
        current = replace(sent, **asdict(heartbeat.latest), frame=frame)
        if current != sent:
            with suppress(ray.exceptions.RayError):  # The head may be out of reach for a while.
                internals.post(key, json.dumps(asdict(current)))
                sent = current


_PATIENCE_S = 10
_UNANNOUNCED = "Worker unexpectedly exits"
_CRASHES = {
    "SIGSEGV": "Segmentation fault",
    "SIGABRT": "Aborted",
    "SIGBUS": "Bus error",
    "SIGILL": "Illegal instruction",
    "SIGFPE": "Floating",
}


class CrashReporter:
    def __init__(self) -> None:
        self._silent_nodes = {""}

    def cause(self, error: str, last: Heartbeat) -> str:
        cause = self._signal(error, last) or summarise(error)
        return f"{cause.rstrip('.')}. Its log is {last.log} on {last.host}." if last.log else cause

    def _signal(self, error: str, last: Heartbeat) -> str | None:
        if "receives a SIGTERM" in error:
            return "it was ended by SIGTERM"
        if "is unavailable" in error:
            return "it can't be reached, as when its node has died or is cut off"
        if _UNANNOUNCED not in error or last.node in self._silent_nodes:
            return None
        if (log := end_of_file(last.node, last.log, _PATIENCE_S)) is None:
            self._silent_nodes.add(last.node)  # Or each of its workers would cost the same wait.
            return None
        for name, words in _CRASHES.items():
            if f"*** {name} received" in log or f"Fatal Python error: {words}" in log:
                return f"it was ended by {name} while {last.whereabouts}"
        return (
            "it left no word, as after SIGKILL, which the system sends when memory runs out, "
            "or after `os._exit`"
        )


def summarise(error: str) -> str:
    lines = [line.strip() for line in error.splitlines() if line.strip()] or ["unknown"]
    if "running low on memory" in error or "OOM" in lines[0]:
        return f"out of memory. {lines[0]}"[:300]
    return (lines[-1] if "Traceback" in error or "File " in error else lines[0])[:300]
