"""Finds and ends all that a program started. Run as a script, it does so when its worker dies.

A launcher such as torchrun moves its processes to sessions of their own, so they are also known by
a mark in their environment.
"""

import os
import shutil
import sys
import time
from collections.abc import Collection
from contextlib import suppress

import psutil

MARK = "SWEEPER_PROGRAM"
_GRACE_S, _GIVE_UP_S = 2, 20


def find(mark: str, sessions: Collection[int], older: Collection[int] = ()) -> set[psutil.Process]:
    """The live ones whose mark starts so. The `older` ids are skipped, which saves time."""
    found = set()
    for pid in set(psutil.pids()).difference(older):
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            is_ours = os.getsid(pid) in sessions or process.environ().get(MARK, "").startswith(mark)
            if is_ours and process.status() != psutil.STATUS_ZOMBIE:
                found.add(process)
    return found


def end(mark: str, sessions: Collection[int], older: Collection[int] = ()) -> None:
    """Each is first asked to end, so that it can pass that on to a container or a remote job."""
    began, asked = time.monotonic(), set[psutil.Process]()
    while (found := find(mark, sessions, older)) and time.monotonic() - began < _GIVE_UP_S:
        for process in found - asked:
            with suppress(psutil.Error):
                for each in {process, *process.children(recursive=True)} - asked:
                    asked.add(each)
                    with suppress(psutil.Error):
                        each.terminate()
        if time.monotonic() - began > _GRACE_S:
            _kill(asked)
        time.sleep(0.01)
    _kill(asked)


def _kill(processes: Collection[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def _stand_guard(scratch: str) -> None:
    """The worker writes a session's id when it begins, and again when it is over."""
    sessions: set[int] = set()
    for line in sys.stdin:
        sessions ^= {int(line)}
    end(scratch, sessions)
    shutil.rmtree(scratch, ignore_errors=True)


# It leaves its parent, since Ray kills a worker's own children along with the worker.
if __name__ == "__main__" and os.fork() == 0:
    _stand_guard(sys.argv[1])
