import pytest

import sweeper
from tests.faults.rig import free_port
from tests.support import trial_runs, wait_until

pytestmark = pytest.mark.cluster


def test_training_never_waits_for_mlflow_and_the_mirror_catches_up(rig):
    port = free_port()
    rig.uri = f"http://ada:s3cret@127.0.0.1:{port}"
    rig.spec["arms"]["a"]["pause"] = 1
    driver = rig.start()
    rig.await_steps(driver, 4)
    wait_until(lambda: "Can't write to MLflow, but the sweep goes on" in rig.log, "it says so")

    rig.serve_mlflow(port)
    wait_until(lambda: "MLflow has caught up" in rig.log, "the mirror catches up")
    early = sweeper.load("tiny", tracking_uri=rig.uri)
    assert early.state == "running"
    rig.kill_mlflow()
    assert driver.wait(600) == 0, rig.log
    assert "`sweeper sync tiny` brings it up to date" in rig.log
    assert "Leaderboard" in rig.log
    assert list(rig.recorded_states().values()) == ["complete"] * 7

    status, refusal = rig.command("sync", "tiny")
    assert status == 1
    assert "refused" in refusal
    rig.serve_mlflow(port)
    status, synced = rig.command("sync", "tiny")
    assert status == 0, synced
    assert sweeper.load("tiny", tracking_uri=rig.uri).synced_at > early.synced_at
    rig.assert_as_if_undisturbed()

    report = rig.command("report", "tiny")[1]
    runs, summary = trial_runs(rig.uri, "tiny")
    stored = [path.read_bytes() for path in rig.home.rglob("*") if path.is_file()]
    assert (rig.home / "reports" / "tiny.html").exists()
    assert "s3cret" not in str([rig.log, refusal, synced, report, runs, summary, stored])

    rig.kill_mlflow()
    rig.serve_mlflow(port, "new-server")
    assert rig.command("sync", "tiny")[0] == 0
    rig.assert_as_if_undisturbed()
