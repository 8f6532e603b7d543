"""Ends a private Ray's processes with their driver. Its agents would outlive one by a minute."""

import subprocess
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

_MARK = "SWEEPER_PRIVATE_RAY"


@contextmanager
def cleaning_up() -> Iterator[dict[str, str]]:
    """Processes started with the yielded variables end with this block, or with this process."""
    mark = uuid.uuid4().hex
    command = [sys.executable, "-P", __file__, mark]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        # Without SPT_NOENV, Ray's process titles overwrite the environment.
        yield {_MARK: mark, "SPT_NOENV": "1"}


def _reap(mark: str) -> None:
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(_MARK) == mark:
                process.kill()


if __name__ == "__main__":
    sys.stdin.read()  # returns when the driver closes the pipe, or dies
    _reap(sys.argv[1])
