"""Stopping on request, at a moment when the record is whole."""

import signal
import threading
from types import FrameType
from typing import Self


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
