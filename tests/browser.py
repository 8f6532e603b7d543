"""Real Chromium, driven through its DevTools pipe, so that it needs no socket."""

import json
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count

from tests.support import wait_until

_FLAGS = [
    *("--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage"),
    *("--disable-background-networking", "--disable-component-update", "--no-first-run"),
    *("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--remote-debugging-pipe"),
]
# Chromium reads commands from descriptor 3 and answers on 4.
_WITH_PIPES = 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1'
_HANG_S = 300


@dataclass
class Visit:
    requests: list[str]
    """Of anything but the page itself and its `data:` URIs."""
    complaints: list[dict]
    """Console messages, exceptions and blocked content."""


class Browser:
    def __init__(self, process):
        self._process, self._ids, self._unread = process, count(1), b""
        self._events, self._session = [], {}
        target = self.send("Target.createTarget", url="about:blank")
        self._session = self.send("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Network", "Log", "Runtime"):
            self.send(f"{domain}.enable")

    def open(self, url, width=1280, height=800):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.send("Emulation.setDeviceMetricsOverride", **size)
        self._events.clear()
        self.send("Page.navigate", url=url)
        while not self._of("Page.loadEventFired"):
            self._events.append(self._receive())
        urls = {event["request"]["url"] for event in self._of("Network.requestWillBeSent")}
        return Visit(
            [other for other in urls - {url} if not other.startswith("data:")],
            self._of("Log.entryAdded", "Runtime.consoleAPICalled", "Runtime.exceptionThrown"),
        )

    def evaluate(self, expression):
        answer = self.send("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, expression="e.innerText"):
        """The expression's value for every element `e` that matches."""
        elements = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{elements}.map(e => {expression})")

    def click(self, selector, text=""):
        """The first element that matches and holds the text, once there is one."""
        elements = f"[...document.querySelectorAll({json.dumps(selector)})]"
        found = f"{elements}.find(e => e.innerText.includes({json.dumps(text)}))"
        wait_until(lambda: self.evaluate(f"(e => (e?.click(), !!e))({found})"), f"{text} shows")

    def wait_for(self, text):
        wait_until(lambda: text in "".join(self.each("body")), f"the page shows {text!r}")

    @contextmanager
    def in_frame(self):
        """Commands go to the page's sandboxed frame, which has a process of its own."""

        def frames():
            return [
                t for t in self.send("Target.getTargets")["targetInfos"] if t["type"] == "iframe"
            ]

        frame, outer = wait_until(frames, "there is a frame")[0]["targetId"], self._session
        self._session = self.send("Target.attachToTarget", targetId=frame, flatten=True)
        try:
            yield
        finally:
            self._session = outer

    def send(self, method, **params):
        command = {"id": next(self._ids), "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(command).encode() + b"\0")
        self._process.stdin.flush()
        while (message := self._receive()).get("id") != command["id"]:
            self._events.append(message)
        assert "error" not in message, message
        return message["result"]

    def _of(self, *methods):
        return [event["params"] for event in self._events if event.get("method") in methods]

    def _receive(self):
        while b"\0" not in self._unread:
            chunk = self._process.stdout.read1()
            assert chunk, "Chromium ended"
            self._unread += chunk
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)


@contextmanager
def started(program, profile):
    """Chromium quits by itself once its pipe is closed."""
    command = ["sh", "-c", _WITH_PIPES, "sh", program, *_FLAGS, f"--user-data-dir={profile}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        watchdog = threading.Timer(_HANG_S, process.kill)
        watchdog.daemon = True
        watchdog.start()
        yield Browser(process)
    watchdog.cancel()
