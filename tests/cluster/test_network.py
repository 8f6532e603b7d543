"""Sweeps on a head, workers and MLflow that reach each other only over a network, which fails."""

import json

import pytest

import sweeper
from sweeper.tracking.ui import SERVER_SETTINGS
from tests.cluster.gated_model import HELD_AT
from tests.cluster.network import RAY, SWEEPER, bridged, obstacle
from tests.cluster.users import EPOCHS, STEPS_PER_EPOCH
from tests.support import assert_mirrored_exactly, wait_until

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("network")]

EVERY_STEP = list(range(1, EPOCHS * STEPS_PER_EPOCH + 1))
# Left to themselves, Ray and Sweeper take over a minute to give a machine up.
IMPATIENT = {
    "RAY_health_check_period_ms": "1000",
    "RAY_health_check_timeout_ms": "3000",
    "RAY_health_check_failure_threshold": "5",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "5",
}
RAY_STARTED = "Ray runtime started"


class Site:
    def __init__(self, network):
        self.network = network
        self.mlflow, self.head, self.worker = map(network.add, ("mlflow", "head", "first"))
        self.uri = f"http://{self.mlflow.address}:5000"
        self.mlflow.boot(
            f"mlflow server --host {self.mlflow.address} --workers 1 "
            "--backend-store-uri sqlite:///db",
            **SERVER_SETTINGS,
        )
        self.head.boot(
            f"{RAY} start --block --head --num-cpus=0 --include-dashboard=false {_node(self.head)}",
            MLFLOW_TRACKING_URI=self.uri,
            **IMPATIENT,
        )
        self.head.await_output(RAY_STARTED)
        self.join(self.worker)
        self.mlflow.await_output("startup complete")

    @property
    def log(self):
        return (self.head.home / "log").read_text()

    def join(self, worker):
        worker.boot(
            f"{RAY} start --block --address={self.head.address}:6379 --num-cpus=1 {_node(worker)}"
        )
        worker.await_output(RAY_STARTED)

    def run(self, gate, name, tags):
        (self.head.home / "spec.yaml").write_text(json.dumps(gate.spec(name, tags, self.head.home)))
        with (self.head.home / "log").open("w") as log:
            command = f"{SWEEPER} run spec.yaml --address {self.head.address}:6379"
            return self.head.start(command, stdout=log, stderr=log)

    def await_log(self, text):
        wait_until(lambda: text in self.log, f"the driver says {text!r}")

    def assert_complete(self, name, trials):
        assert_mirrored_exactly(self.uri, name, trials)
        snapshot = sweeper.load(name, tracking_uri=self.uri)._snapshot
        outcomes = [(trial.state, len(trial.curve)) for trial in snapshot.trials]
        assert outcomes == [("complete", EPOCHS)] * trials


def _node(machine):
    return f"--node-ip-address={machine.address} --object-store-memory=200000000"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    if reason := obstacle():
        pytest.skip(f"this machine can't make a network of namespaces: {reason}")
    with bridged(tmp_path_factory.mktemp("site")) as network:
        yield Site(network)


def steps(gate, tag):
    return [step for _, step in gate.steps_of(tag)]


def test_a_driver_that_is_cut_off_from_mlflow_trains_on(site, gate):
    driver = site.run(gate, "unheard", "ab")
    gate.await_held(1)
    site.mlflow.unplug()
    try:
        gate.open()
        site.await_log("[2/2]")
        site.await_log("Can't write to MLflow")
        assert driver.wait(180) == 0, site.log
    finally:
        site.mlflow.plug_in()
    assert "`sweeper sync unheard` brings it up to date" in site.log
    assert site.head.start(f"{SWEEPER} sync unheard").wait(180) == 0
    site.assert_complete("unheard", 2)


def test_a_worker_joins_late_and_another_is_cut_off_and_comes_back(site, gate):
    driver = site.run(gate, "parted", "ab")
    [orphan] = gate.await_held(1).values()
    site.join(site.network.add("late"))
    other = gate.await_held(2)["late"]

    site.worker.unplug()
    site.await_log("lost its worker and goes on elsewhere")
    site.worker.plug_in()
    # Ray ends a node that it has given up, and a service manager would then start it again.
    wait_until(lambda: not site.worker.is_running, "the node learns that it was given up")
    site.join(site.worker)
    wait_until(lambda: steps(gate, orphan).count(HELD_AT) == 2, "the trial resumes")
    gate.open()

    assert driver.wait(180) == 0, site.log
    site.assert_complete("parted", 2)
    redone = EVERY_STEP[:HELD_AT] + EVERY_STEP[STEPS_PER_EPOCH:]
    assert gate.steps_of(orphan) == [("first", step) for step in redone]
    assert gate.steps_of(other) == [("late", step) for step in EVERY_STEP]
