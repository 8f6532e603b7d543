"""The services of docker-compose.yml, from its own commands, environment and health checks."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

from tests.cluster.containers import Container
from tests.support import ROOT, wait_until

DASHBOARD, MLFLOW = "http://127.0.0.1:8265", "http://127.0.0.1:5000"
_AGENT_PORT = 52366
_FOR_TESTS = {
    "DOCKER_HOST": "unix:///dev/null",  # MLflow calls on a Docker that is on the PATH
    "OMP_NUM_THREADS": "1",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps Ray on loopback
    "RAY_worker_niceness": "0",  # or any other work on the machine starves the trials
}
# What the PostgreSQL image does before it runs its command.
_POSTGRES_ENTRYPOINT = """
initdb --no-sync --username=postgres --auth=scram-sha-256 --pwfile=<(echo "$POSTGRES_PASSWORD") &&
exec "$@" -c unix_socket_directories=
"""
# The setting that keeps Ray from looking for an outside address also forbids worker nodes.
_RAY_WORKER_ON_LOOPBACK = """
from ray._private import ray_constants, services
from ray.scripts.scripts import main
ray_constants.ENABLE_RAY_CLUSTER = True
services.node_ip_address_from_perspective = lambda address=None: "127.0.0.1"
main()
"""


def compose_config(env_file, **variables):
    files = ["--file", ROOT / "docker-compose.yml", "--env-file", env_file]
    return subprocess.run(
        ["docker-compose", *files, "--profile", "gpu", "config", "--format", "json"],
        env={"PATH": os.environ["PATH"], **variables},
        capture_output=True,
        text=True,
    )


class Stack:
    def __init__(self, folder):
        self.token, self.folder = secrets.token_hex(32), folder
        config = compose_config(
            ROOT / ".env.example",
            POSTGRES_PASSWORD=secrets.token_hex(32),
            RAY_AUTH_TOKEN=self.token,
            WORKER_CPUS="1",
        )
        assert config.returncode == 0, config.stderr
        self.services = json.loads(config.stdout)["services"]
        self.containers, self.workers, self._health_checks = {}, [], {}

    @property
    def head(self):
        return self.containers["head"]

    def up(self):
        self._start("postgres")
        self._start("head")
        self._await("postgres")
        self._start("mlflow")
        self._await("head")
        self.add_workers(self.services["worker"]["deploy"]["replicas"])
        self._await("mlflow")

    def down(self):
        for container in self.containers.values():
            container.kill()

    def add_workers(self, count):
        numbers = range(len(self.containers), len(self.containers) + count)
        started = [self._start("worker", number) for number in numbers]
        for container in started:
            self._await(container.name)
        self.workers += started

    def kill_worker(self, worker):
        worker.kill()
        self.workers.remove(worker)

    def replace_ray(self):
        """Kill every Ray node and start new ones, of which only the volumes are as before."""
        count = len(self.workers)
        self.head.kill()
        for worker in list(self.workers):
            self.kill_worker(worker)
        shutil.rmtree(self.head.disk)
        self._start("head")
        self._await("head")
        self.add_workers(count)

    def _start(self, service, number=0):
        name = f"{service}-{number}" if number else service
        # Workers share an address here, so each gets a port of its own.
        text = json.dumps(self.services[service])
        settings = json.loads(text.replace(f"{_AGENT_PORT}", f"{_AGENT_PORT + number}"))
        command, environment = settings["command"], _image_environment()
        if service == "postgres":
            command = ["bash", "-c", _POSTGRES_ENTRYPOINT, "entrypoint", *command]
            environment["PGDATA"] = settings["volumes"][0]["target"]
        elif service == "worker":
            assert command[0] == "ray"
            command = ["python", "-c", _RAY_WORKER_ON_LOOPBACK, *command[1:]]
        home = self.folder / name / "home"
        home.mkdir(parents=True, exist_ok=True)
        (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        self._health_checks[name] = settings["healthcheck"]["test"][1:]
        self.containers[name] = Container(
            self.folder / name,
            command,
            environment | settings["environment"],
            {self.folder / v["source"]: Path(v["target"]) for v in settings.get("volumes", ())},
            # A name resolves only for those that are told of it, so `mlflow` doesn't on workers.
            [other for other in self.services if f"{other}:" in text],
        )
        return self.containers[name]

    def _await(self, name):
        def is_healthy():
            time.sleep(0.5)
            self.containers[name].restart_if_ray_timed_out()
            return self.containers[name].run(*self._health_checks[name])[0] == 0

        wait_until(is_healthy, f"{name} is healthy", timeout=300)


def _image_environment():
    postgres = max(Path("/usr/lib/postgresql").glob("*/bin"))
    path = os.pathsep.join([str(Path(sys.executable).parent), str(postgres), os.environ["PATH"]])
    declared = re.findall(r"^ENV (\w+)=(.*)$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    return {"PATH": path, "LANG": "C.UTF-8", **dict(declared), **_FOR_TESTS}
