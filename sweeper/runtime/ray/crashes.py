"""Why a worker died, from Ray's account of it and from its own log."""

from sweeper.runtime.ray.nodes import end_of_file
from sweeper.runtime.watchdog import Heartbeat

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
