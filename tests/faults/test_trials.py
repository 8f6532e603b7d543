import re
from pathlib import Path

import pytest
from mlflow import MlflowClient

import sweeper
from tests.support import (
    assert_mirrored_exactly,
    run_without_ray,
    tiny_spec,
    toy_arm,
    trial_runs,
    wait_until,
)

pytestmark = pytest.mark.cluster


def faulty(faults, note="", **search):
    arms = {"a": toy_arm(fault=faults, note=note)}
    training = {"epochs": 2, "batch_size": 32}
    return tiny_spec(search={"sampler": "grid", **search}, training=training, arms=arms)


def test_each_fault_ends_its_own_trial_with_the_reason(rig):
    rig.spec = faulty(["die", "nan", "raise", "memory", "none"])
    rig.spec["arms"]["b"] = toy_arm(fault="die-once", note=str(rig.folder / "died"))
    rig.finish()
    runs = {run.data.params["fault"]: run for run in trial_runs(rig.uri, "tiny")[0]}
    for fault, state, reason in [
        ("die", "failed", "its worker died 3 times"),
        ("nan", "diverged", "the loss was nan"),
        ("raise", "failed", "ValueError: the model tripped"),
        ("memory", "failed", "out of memory"),
        ("none", "complete", ""),
        ("die-once", "complete", ""),
    ]:
        assert runs[fault].data.tags["state"] == state
        assert runs[fault].data.tags.get("reason", "").startswith(reason)
    files = MlflowClient(rig.uri).list_artifacts(runs["raise"].info.run_id)
    # A run that was mirrored while it trained has the stand-in as well.
    assert {file.path for file in files} - {"trial.json"} == {"traceback.txt"}
    assert "SIGKILL" in runs["die"].data.tags["reason"]
    assert "b-0 resumes after 128 images" in rig.log
    progress = rig.log.partition("Verdict:")[0].splitlines()
    assert [line for line in progress if not re.match(r"\d\d:\d\d:\d\d ", line)] == []
    assert_mirrored_exactly(rig.uri, "tiny", 6)


def test_a_death_names_its_signal_and_its_log(rig):
    rig.spec = faulty(["none"])
    rig.spec["arms"]["b"] = toy_arm(fault="crash")
    driver = rig.start()
    wait_until(lambda: "lost its worker" in rig.log or driver.poll() is not None, "it crashes")
    log = re.search(r"it was ended by SIGSEGV .* Its log is (\S+) on ", rig.log)[1]
    assert "toy_models.py" in Path(log).read_text()


def test_a_hung_trial_fails_and_a_slow_one_does_not(rig):
    rig.spec = faulty(["hang", "hang-in-c"], stall_timeout=10)
    rig.spec["arms"]["slow"] = toy_arm(pause=3)
    assert rig.start().wait(600) == 1  # as a whole arm is lost
    runs = {run.data.params["fault"]: run.data.tags for run in trial_runs(rig.uri, "tiny")[0]}
    assert runs["none"]["state"] == "complete"
    assert runs["hang-in-c"]["reason"].startswith("it made no progress for 10 s")
    assert re.search(r"training step 6 of 8 \(toy_models.py, .*sleep", runs["hang"]["reason"])
    assert_mirrored_exactly(rig.uri, "tiny", 3)


def test_a_trial_that_keeps_stepping_still_times_out(rig):
    rig.spec = faulty(["none"], trial_timeout="10s")
    rig.spec["arms"]["slow"] = toy_arm(pause=3)
    assert rig.start().wait(600) == 1
    assert rig.recorded_states() == {("a", 0): "complete", ("slow", 0): "failed"}
    assert "ran past search.trial_timeout (10 s)" in rig.log


def test_the_time_limit_does_not_wait_for_an_epoch(rig):
    rig.spec = faulty(["none", "hang"], time_limit=30)
    rig.finish()
    assert rig.recorded_states()["a", 1] == "interrupted"
    assert "The time limit stopped a-1 while training step 6 of 8" in rig.log
    assert sweeper.load("tiny", tracking_uri=rig.uri).state == "out of time"


def test_past_the_failure_budget_it_stops_with_the_reason(rig):
    rig.spec = faulty("raise", max_failures=2, repeats=8)
    assert rig.start().wait(600) == 1
    assert re.search(r"error: Stopped, as 3 trials failed.*the model tripped", rig.log)
    results = sweeper.load("tiny", tracking_uri=rig.uri)
    assert results.state == "failed"
    assert_mirrored_exactly(rig.uri, "tiny", len(results.table()))


def test_a_deleted_experiment_stops_it_before_training(rig):
    rig.spec = faulty("none")
    run_without_ray(rig.spec, rig.home, mirrored=True)
    client = MlflowClient(rig.uri)
    client.delete_experiment(client.get_experiment_by_name("tiny").experiment_id)
    status, said = rig.command("run", "spec.yaml", "--set", "arms.b={model: cnn}")
    assert status == 2
    assert "mlflow experiments restore" in said
    assert len(rig.recorded_states()) == 1
