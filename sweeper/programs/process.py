"""A program's processes, none of which outlives its trial or its worker."""

import codecs
import itertools
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO

import psutil

from sweeper.programs import guard

_LONGEST_TEMPORARY_FOLDER = 60
"""A socket's path may have 103 bytes."""
_READ_BYTES = 2**16
_numbers = itertools.count()


@cache
def scratch() -> tuple[Path, IO[bytes]]:
    """This process's folder for its trials, and the pipe to the guard that clears up after it."""
    is_short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TEMPORARY_FOLDER
    folder = tempfile.mkdtemp(prefix="sweeper-", dir=None if is_short else "/tmp")
    reading, writing = os.pipe()
    subprocess.run(
        [sys.executable, "-P", guard.__file__, folder],
        stdin=reading,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        # Without the mark of a private Ray, whose own clean-up would end it too soon.
        env={key: value for key, value in os.environ.items() if not key.startswith("SWEEPER_")},
        start_new_session=True,
        check=True,
    )
    os.close(reading)
    return Path(folder), os.fdopen(writing, "wb", buffering=0)


class Program:
    def __init__(
        self,
        arguments: Sequence[str],
        folder: Path,
        variables: Mapping[str, str],
        stdin: int | None,
    ) -> None:
        self._mark, self._older = f"{scratch()[0]}/{next(_numbers)}/", psutil.pids()
        self.process = subprocess.Popen(
            arguments,
            cwd=folder,
            # Without SPT_NOENV, a process that sets its title loses the mark.
            env={**variables, guard.MARK: self._mark, "SPT_NOENV": "1"},
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        scratch()[1].write(b"%d\n" % self.process.pid)
        assert self.process.stdout and self.process.stderr
        self._pipes = {"stdout": self.process.stdout, "stderr": self.process.stderr}
        decoder = codecs.getincrementaldecoder("utf-8")
        self._decoders = {name: decoder("replace") for name in self._pipes}
        for pipe in self._pipes.values():
            os.set_blocking(pipe.fileno(), False)
        self._exit, exited = os.pipe()
        threading.Thread(target=self._await_exit, args=(exited,), daemon=True).start()

    @property
    def descriptors(self) -> list[int]:
        """One of them is ready when it has printed something, or has exited."""
        return [self._exit, *(pipe.fileno() for pipe in self._pipes.values())]

    def read(self) -> Iterator[tuple[str, str]]:
        """What is waiting in each stream, by the stream's name."""
        for name, pipe in list(self._pipes.items()):
            with suppress(BlockingIOError):
                if chunk := os.read(pipe.fileno(), _READ_BYTES):
                    yield name, self._decoders[name].decode(chunk)
                else:
                    self._pipes.pop(name).close()

    def processes(self) -> set[psutil.Process]:
        return guard.find(self._mark, [self.process.pid], self._older)

    def cpu_seconds(self) -> float:
        total = 0.0
        for process in self.processes():
            with suppress(psutil.Error):
                total += sum(process.cpu_times()[:4])
        return total

    def end(self) -> None:
        guard.end(self._mark, [self.process.pid], self._older)

    def close(self) -> None:
        self.end()
        scratch()[1].write(b"%d\n" % self.process.pid)
        for pipe in filter(None, (self.process.stdin, *self._pipes.values())):
            with suppress(BrokenPipeError):
                pipe.close()
        os.close(self._exit)

    def _await_exit(self, descriptor: int) -> None:
        self.process.wait()
        os.close(descriptor)
