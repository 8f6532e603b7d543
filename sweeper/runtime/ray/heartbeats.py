"""Carries a worker's heartbeat to the driver, past the call that the worker may be stuck in."""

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
