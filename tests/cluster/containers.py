"""Linux namespaces in place of a Docker engine. Making them takes root."""

import ctypes
import os
import shlex
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psutil

AHEAD_OF_OTHER_TESTS = ["nice", "--adjustment=-5"]
"""For a command that starts nodes of Ray just once. Ray gives each 15 seconds."""
_CLONE_NEWNET = 0x40000000
# No mount is seen outside, and no process outlives the tests, even if they are killed.
_ISOLATED = [
    *("setpriv", "--pdeathsig=KILL", "unshare", "--fork", "--kill-child", "--pid", "--uts"),
    *("--mount", "--propagation=private", "--mount-proc"),
]
_AS_USER = ["unshare", "--user", "--map-user=1000", "--map-group=1000"]
_RAY_TIMED_OUT = "timed out during startup"


@contextmanager
def private_network():
    """This thread and what it starts get only loopback: every port is free, and nothing leaves."""
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open() as outside:
        assert libc.unshare(_CLONE_NEWNET) == 0, f"needs root: {os.strerror(ctypes.get_errno())}"
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(outside.fileno(), _CLONE_NEWNET) == 0


class Container:
    """A command with its own processes, mounts and host names, run by a user who is not root.

    `disk` is its /srv. The folder around `disk`, where the other containers and the volumes
    are kept, is hidden from it.
    """

    def __init__(self, disk, command, environment, volumes, hosts):
        self.disk, self._environment = disk, environment | {"TMPDIR": "/srv/tmp"}
        (disk / "tmp").mkdir(parents=True, exist_ok=True)
        self.name = disk.name
        (disk / "hosts").write_text(f"127.0.0.1 {' '.join(['localhost', self.name, *hosts])}\n")
        steps = [["mount", "--bind", disk, "/srv"], ["mount", "--bind", "/srv/hosts", "/etc/hosts"]]
        for source, target in volumes.items():
            source.mkdir(exist_ok=True)
            if not target.is_relative_to("/srv"):
                steps.append(["mount", "-t", "tmpfs", "tmpfs", target.parent])
            steps.append(["mount", "--mkdir", "--bind", source, target])
        steps.append(["mount", "-t", "tmpfs", "tmpfs", disk.parent])
        steps += [["hostname", self.name], ["cd", environment["HOME"]]]
        script = " && ".join(shlex.join(map(str, step)) for step in [*steps, [*_AS_USER, *command]])
        # The shell stays as process 1 and reaps orphans; when it is killed, so is all else.
        self._command = [*_ISOLATED, "bash", "-c", f"{script}; exit $?"]
        self._boot()

    def _boot(self):
        with (self.disk / "output").open("w") as output:
            self._process = subprocess.Popen(
                self._command,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def restart_if_ray_timed_out(self):
        """As `restart: unless-stopped` would. On a busy machine, Ray's agent may need longer to
        start than the 15 seconds that it is given."""
        if not self.is_alive and _RAY_TIMED_OUT in (self.disk / "output").read_text():
            self._boot()

    def start(self, *command, **options):
        """As `docker exec` does."""
        enter = ["nsenter", f"--target={self._init().pid}", "--mount", "--pid", "--uts"]
        return subprocess.Popen(
            [*enter, f"--wdns={self._environment['HOME']}", *_AS_USER, *command],
            env=self._environment,
            text=True,
            **options,
        )

    def run(self, *command):
        """Its exit status and its output."""
        process = self.start(*command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        output = process.communicate(timeout=300)[0]
        return process.returncode, output

    @property
    def is_alive(self):
        return self._process.poll() is None

    def kill(self):
        """Every process at once, as when a machine loses power."""
        if self.is_alive:
            self._init().kill()
            self._process.wait()

    def check_alive(self):
        assert self.is_alive, (self.disk / "output").read_text()

    def _init(self):
        self.check_alive()
        return psutil.Process(self._process.pid).children()[0]
