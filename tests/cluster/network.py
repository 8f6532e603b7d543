"""Machines with a network namespace each, joined by a bridge. Nothing leads out of it."""

import ctypes
import secrets
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.cluster.containers import Container, private_network
from tests.support import ROOT, wait_until

_SUBNET = "10.77.0"
# Even when it is given its address, Ray looks for a route to a public one. The setting that stops
# that also forbids worker nodes, so this script lifts it for the one process that it runs.
_KNOWING_ITS_ADDRESS = """
import os, runpy, sys
from ray._private import ray_constants, services
ray_constants.ENABLE_RAY_CLUSTER = True
services.node_ip_address_from_perspective = lambda address=None: os.environ["ADDRESS"]
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""
RAY, SWEEPER = "python launch.py ray.scripts.scripts", "python launch.py sweeper"


def obstacle():
    """Why this machine can't make such a network; empty if it can."""
    script = (
        "ip link add name hub type bridge && ip link add name near type veth peer name far && "
        "unshare --user true"
    )
    command = f"unshare --net --fork --pid --mount-proc sh -c '{script}'"
    tried = subprocess.run(command, shell=True, capture_output=True)
    return tried.stderr.decode().strip() if tried.returncode else ""


@contextmanager
def bridged(folder):
    """This thread is on the network too."""
    with private_network(), ExitStack() as stack:
        _ip("link add name hub type bridge")
        _ip(f"address add {_SUBNET}.1/24 dev hub")
        _ip("link set dev hub up")
        yield Network(folder, stack)


class Network:
    def __init__(self, folder, stack):
        self._folder, self._stack, self._machines = folder, stack, 0
        self._token = secrets.token_hex(32)

    def add(self, name):
        self._machines += 1
        address = f"{_SUBNET}.{self._machines + 1}"
        machine = Machine(self._folder / name, address, self._token)
        self._stack.callback(machine.remove)
        return machine


class Machine:
    def __init__(self, disk, address, token):
        self.name, self.address, self._disk = disk.name, address, disk
        self._port, self._container = f"to-{disk.name}", None
        self._environment = {
            "ADDRESS": address,
            "HOME": "/srv/home",
            "LANG": "C.UTF-8",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "OMP_NUM_THREADS": "1",
            "PATH": f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin",
            "PYTHONPATH": str(ROOT),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": token,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_worker_niceness": "0",
        }
        self.home = disk / "home"
        self.home.mkdir(parents=True)
        (self.home / "launch.py").write_text(_KNOWING_ITS_ADDRESS)
        # This keeps Ray from asking for cloud metadata.
        (self.home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        with private_network():
            self._namespace = Path("/proc/thread-self/ns/net").open()  # noqa: SIM115
        handle = self._namespace.fileno()
        _ip(f"link add name {self._port} type veth peer name eth0 netns /dev/fd/{handle}", handle)
        _ip(f"link set dev {self._port} master hub up")
        with self._entered():
            _ip(f"address add {address}/24 dev eth0")
            _ip("link set dev eth0 up")

    def boot(self, command, **variables):
        with self._entered():
            environment = self._environment | variables
            self._container = Container(self._disk, command.split(), environment, {}, [])

    def start(self, command, **options):
        with self._entered():
            return self._container.start(*command.split(), **options)

    def await_output(self, text):
        def has_said():
            with self._entered():
                self._container.restart_if_ray_timed_out()
            self._container.check_alive()
            return text in (self._disk / "output").read_text()

        wait_until(has_said, f"{self.name} says {text!r}")

    @property
    def is_running(self):
        return self._container.is_alive

    def unplug(self):
        """Its link stays up and its packets vanish, so neither side is told."""
        _ip(f"link set dev {self._port} nomaster")

    def plug_in(self):
        _ip(f"link set dev {self._port} master hub")

    def remove(self):
        if self._container:
            self._container.kill()
        self._namespace.close()

    @contextmanager
    def _entered(self):
        libc = ctypes.CDLL(None)
        with Path("/proc/thread-self/ns/net").open() as before:
            assert libc.setns(self._namespace.fileno(), 0) == 0
            try:
                yield
            finally:
                assert libc.setns(before.fileno(), 0) == 0


def _ip(arguments, *descriptors):
    subprocess.run(["ip", *arguments.split()], check=True, pass_fds=descriptors)
