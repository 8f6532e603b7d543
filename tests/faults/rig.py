"""A slow toy sweep in real processes, to be hurt."""

import os
import signal
import socket
import subprocess
import sys
import uuid
from contextlib import suppress

import psutil
import torch

from sweeper.record.journal import read_journal
from sweeper.record.trials import WEIGHTS
from sweeper.spec.document import to_yaml
from sweeper.tracking.reader import read_sweep
from sweeper.tracking.ui import SERVER_SETTINGS
from tests.support import (
    ROOT,
    SWEEPER,
    assert_mirrored_exactly,
    opened,
    processes_marked,
    run_in_process,
    tiny_spec,
    toy_arm,
    wait_until,
)

TRIALS, EPOCHS, EPOCH_STEPS, SLOTS = 7, 5, 4, 2


class Rig:
    def __init__(self, folder):
        self.folder, self.home, self.mark = folder, folder / "home", uuid.uuid4().hex
        self.uri = f"sqlite:///{self.home / 'mlflow.db'}"
        self.journal = self.home / "sweeps" / "tiny" / "journal"
        self._notes, self._log = folder / "steps", folder / "log"
        self._notes.touch()
        self._servers = {}
        self.spec = self._spec("Witness", pause=0.2, note=str(self._notes))

    @property
    def steps(self):
        """Training steps so far, those that were lost included."""
        return self._notes.read_text().count("\n")

    @property
    def log(self):
        """What the latest command printed."""
        return self._log.read_text()

    def start(self, *arguments, log=None):
        (self.folder / "spec.yaml").write_text(to_yaml(self.spec))
        settings = {
            "MLFLOW_TRACKING_URI": self.uri,
            "PYTHONPATH": str(ROOT),
            "RAY_OVERRIDE_RESOURCES": f'{{"CPU": {SLOTS}, "GPU": 0}}',
            "SWEEPER_HOME": str(self.home),
            "SWEEPER_TEST_MARK": self.mark,
        }
        with (log or self._log).open("w") as output:
            return subprocess.Popen(
                [*SWEEPER, *(arguments or ("run", "spec.yaml"))],
                cwd=self.folder,
                env=os.environ | settings,
                stdout=output,
                stderr=output,
                start_new_session=True,
                # A test run in the background inherits an ignored SIGINT; a terminal doesn't.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    def command(self, *arguments):
        """The exit status and output of a further command."""
        log = self.folder / "further-log"
        return self.start(*arguments, log=log).wait(600), log.read_text()

    def finish(self):
        assert self.start().wait(600) == 0, self.log

    def await_steps(self, driver, count):
        wanted = self.steps + count
        wait_until(lambda: self.steps >= wanted or driver.poll() is not None, "training goes on")
        assert driver.poll() is None, self.log

    def await_no_processes(self):
        wait_until(lambda: not processes_marked(self.mark), "Ray's processes end", timeout=10)

    def recorded_states(self):
        trials = [entry["trial"] for entry in read_journal(self.journal)[0] if "trial" in entry]
        return {(trial["contestant"], trial["number"]): trial["state"] for trial in trials}

    def assert_as_if_undisturbed(self):
        assert_mirrored_exactly(self.uri, "tiny", TRIALS)
        snapshot = read_sweep("tiny", self.uri)
        weights = {trial.key: snapshot.read(trial, WEIGHTS) for trial in snapshot.trials}
        assert {len(trial.curve) for trial in snapshot.trials} == {EPOCHS}
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        with opened(self.folder / "undisturbed", self._spec("Linear")) as workspace:
            run_in_process(workspace)
            torch.set_num_threads(threads)
            expected = {t.key: workspace.read(t, WEIGHTS) for t in workspace.trials.values()}
        searched = [trial.key for trial in snapshot.trials if trial.stage == "search"]
        assert [key for key in searched if weights[key] != expected[key]] == []

    def serve_mlflow(self, port, name="server", flags=(), settings=()):
        store = self.folder / name
        store.mkdir(exist_ok=True)
        options = f"--host 127.0.0.1 --port {port} --workers 1 --backend-store-uri sqlite:///db"
        server = subprocess.Popen(
            [sys.executable, "-m", "mlflow", "server", *options.split(), *flags],
            cwd=store,
            env=os.environ | SERVER_SETTINGS | dict(settings),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._servers[port] = server
        wait_until(lambda: _listens(port), "MLflow listens")

    def kill_mlflow(self):
        while self._servers:
            port, server = self._servers.popitem()
            os.killpg(server.pid, signal.SIGKILL)
            server.wait()
            wait_until(lambda port=port: not _listens(port), "MLflow's workers end")

    def clean_up(self):
        self.kill_mlflow()
        for process in processes_marked(self.mark):
            with suppress(psutil.Error):
                process.kill()

    def _spec(self, model, **options):
        search = {"trials": 6, "confirm": 1, "sampler": "random", "pruner": "none", "keep": "all"}
        spec = tiny_spec(search=search, arms={"a": toy_arm(model, dropout=0.3, **options)})
        spec["training"]["epochs"] = EPOCHS
        return spec


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
