"""This process: its copy of Sweeper, its cores, its garbage collector, and its signals."""

import atexit
import functools
import gc
import hashlib
import os
import signal
import threading
from importlib.metadata import version
from pathlib import Path
from types import FrameType
from typing import Self

import psutil


@functools.cache
def build_id() -> str:
    """Tells two copies of Sweeper apart, even where they have the same version number."""
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for path in sorted([*package.rglob("[!.]*.py"), *package.rglob("[!.]*.c")]):
        digest.update(path.read_text(encoding="utf-8").encode())
    return f"{version('robustness-sweeper')} (code {digest.hexdigest()[:8]})"


_YOUNG_PASSES_FOR_A_FULL_ONE = 100


def defer_full_collections() -> None:
    """For a process that is Sweeper's alone.

    The libraries make a million lasting objects, and each full collection walks them all.

    By default that happens a dozen times during the imports, and several more at exit.
    """
    gc.set_threshold(*gc.get_threshold()[:2], _YOUNG_PASSES_FOR_A_FULL_ONE)
    atexit.register(gc.freeze)


def allowed_cores() -> int:
    """Within what `taskset` or Slurm gave it."""
    process = psutil.Process()
    # macOS has no affinity.
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
    return min(cores, int(os.environ.get("SLURM_CPUS_PER_TASK", cores)))


class StopRequest:
    """Turns Ctrl-C and SIGTERM into KeyboardInterrupt: at once, or where `check` is called."""

    _SIGNALS = (signal.SIGINT, signal.SIGTERM)

    def __enter__(self) -> Self:
        self._requested = self._deferred = False
        self._in_main = threading.current_thread() is threading.main_thread()
        self._handlers = {number: signal.getsignal(number) for number in self._SIGNALS}
        self._listen()
        return self

    def __exit__(self, *details: object) -> None:
        for number, handler in self._handlers.items() if self._in_main else ():
            signal.signal(number, handler)

    def defer(self, deferred: bool = True) -> None:
        self._deferred = deferred
        self._listen()  # again, since ray.init takes SIGTERM for itself

    def check(self) -> None:
        if self._requested:
            raise KeyboardInterrupt

    def _listen(self) -> None:
        for number in self._SIGNALS if self._in_main else ():
            signal.signal(number, self._request)

    def _request(self, number: int, frame: FrameType | None) -> None:
        self._requested = True
        if not self._deferred:
            raise KeyboardInterrupt
