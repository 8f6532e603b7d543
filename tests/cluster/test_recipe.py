"""The recipe for a server and a laptop, as typed. Neither machine sees the other's files."""

import ipaddress
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import sweeper
from sweeper.cli import build_app
from sweeper.errors import InputError
from sweeper.export.unpacking import extract
from sweeper.record.workspace import read_stored
from tests.cluster.containers import Container, private_network
from tests.cluster.stack import DASHBOARD, MLFLOW
from tests.docs.pages import DOCS, blocks, save
from tests.support import wait_until

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("recipe")]

PAGE = blocks(DOCS / "recipes/server-and-laptop.md")
START, CONNECT, SUBMIT, QUERY, SCORE = (block.text for block in PAGE if block.language == "sh")
BASH = ["bash", "-euo", "pipefail", "-c"]
SETTINGS = {
    "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
    "LANG": "C.UTF-8",
    "OMP_NUM_THREADS": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_worker_niceness": "0",
    "DOCKER_HOST": "unix:///dev/null",
}
# The two share a loopback, so the tunnel has nothing to do.
SSH = 'ssh() { if [ "$1" = lab ]; then (cd "$SERVER_HOME" && "${@:2}"); fi; }\n'


def listening():
    rows = subprocess.check_output(["ss", "-Hltn"], text=True).splitlines()
    places = (row.split()[3].rpartition(":") for row in rows)
    return {(host.strip("[]").removeprefix("::ffff:"), int(port)) for host, _, port in places}


@pytest.fixture
def server(tmp_path):
    """Its home folder."""
    home = tmp_path / "server" / "home"
    home.mkdir(parents=True)
    # With this file, Ray asks for no cloud metadata.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    with private_network():
        command = [*BASH, f"{START}touch started; sleep infinity"]
        machine = Container(home.parent, command, SETTINGS | {"HOME": "/srv/home"}, {}, [])

        def is_up():
            time.sleep(0.5)
            machine.restart_if_ray_timed_out()
            machine.check_alive()
            log = home / "mlflow.log"
            return log.exists() and "startup complete" in log.read_text()

        try:
            wait_until(is_up, "Ray and MLflow have started", timeout=300)
            yield home
        finally:
            machine.kill()


def test_a_sweep_is_submitted_watched_queried_scored_and_packed(
    server, tmp_path, monkeypatch, capsys
):
    (laptop := tmp_path / "laptop").mkdir()
    for block in filter(lambda block: block.file, PAGE):
        save(block, laptop)

    def typed(text):
        variables = SETTINGS | {"HOME": str(laptop), "SERVER_HOME": str(server)}
        done = subprocess.run(
            [*BASH, SSH + CONNECT + text],
            cwd=laptop,
            env=variables,
            capture_output=True,
            text=True,
            timeout=400,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        print(done.stdout, file=sys.stderr)
        return done.stdout

    def command(*arguments):
        build_app()(arguments, standalone_mode=False)
        return capsys.readouterr().out

    token = server / ".ray/auth_token"
    assert token.stat().st_mode & 0o077 == 0
    monkeypatch.chdir(laptop)
    monkeypatch.setenv("RAY_API_SERVER_ADDRESS", DASHBOARD)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", MLFLOW)
    monkeypatch.setenv("RAY_AUTH_TOKEN", "mistyped")
    with pytest.raises(InputError, match="refused this machine's token"):
        command("status")
    monkeypatch.setenv("RAY_AUTH_TOKEN", token.read_text())

    assert typed(SUBMIT).splitlines()[-1].split()[:2] == ["digits", "running"]
    with pytest.raises(InputError, match="already running"):
        command("score", "digits", "fog")
    places = listening()
    assert {port for _, port in places} >= {5000, 6379, 8265}
    assert [p for p in places if p[0] == "*" or not ipaddress.ip_address(p[0]).is_loopback] == []
    assert "Best by val/clean" in typed(QUERY)

    # The head then builds the model from the code that the sweep kept, and so must its workers.
    (laptop / "my_net.py").unlink()
    scored = typed(SCORE)
    assert "Each trial takes 1 CPU" in scored and "test/dim" in scored
    status = json.loads(command("status", "digits", "--json"))
    assert [status[key] for key in ("state", "task", "done", "total")] == ["succeeded", "run", 4, 4]

    command("pack", "digits")
    packed = read_stored(extract(Path("digits.zip"), None)[1] / "sweeper-runs", "digits")
    best = sweeper.load("digits").best()
    assert 0.1 < best.metrics["test/dim"] != best.metrics["test/clean"]
    assert (
        packed.winner("mine").reported(packed.sweep.metric("test/dim")) == best.metrics["test/dim"]
    )
    assert {path.name for path in Path("digits/project").glob("*.py")} == {
        "my_net.py",
        "my_shifts.py",
    }
