"""Sweeps that are stopped, started twice, or lose their machines."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cluster.gated_model import HELD_AT
from tests.cluster.stack import MLFLOW
from tests.cluster.users import EPOCHS, STEPS_PER_EPOCH
from tests.support import assert_mirrored_exactly, trial_runs

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("stack")]

UP_TO_THE_GATE = list(range(1, HELD_AT + 1))
FROM_THE_CHECKPOINT = list(range(STEPS_PER_EPOCH + 1, EPOCHS * STEPS_PER_EPOCH + 1))


def trial_states(name):
    return [run.data.tags["state"] for run in trial_runs(MLFLOW, name)[0]]


def steps(gate, tag):
    return [step for _, step in gate.steps_of(tag)]


def test_a_stopped_sweep_resumes_on_new_nodes_and_never_has_two_writers(stack, laptop, gate):
    spec = laptop.write(gate.spec("stopped", "abc", laptop.folder))
    with ThreadPoolExecutor() as pool:
        rivals = list(pool.map(lambda _: laptop.sweeper("submit", spec, status=None), range(2)))
    winner, loser = sorted(rivals, key=lambda done: done.returncode)
    assert (winner.returncode, loser.returncode) == (0, 2), winner.stderr + loser.stderr
    assert "'stopped' is already running" in loser.stderr
    held = gate.await_held(2)

    assert "`sweeper stop stopped`" in laptop.sweeper("submit", spec, status=2).stderr
    assert laptop.states()["stopped"] == "running"

    began = time.monotonic()
    stopped = laptop.sweeper("stop", "stopped")
    assert time.monotonic() - began < 10
    assert "To resume" in stopped.stderr
    assert trial_states("stopped") == ["interrupted"] * 2
    assert_mirrored_exactly(MLFLOW, "stopped", 2)

    elsewhere = laptop.sweeper("submit", spec, "--home", "elsewhere", status=2)
    assert "belongs to another sweep" in elsewhere.stderr
    assert laptop.states()["stopped"] == "stopped"
    assert "Interrupted." in laptop.sweeper("logs", "stopped").stdout

    stack.replace_ray()
    gate.open()
    laptop.sweeper("submit", spec, "--follow")
    assert trial_states("stopped") == ["complete"] * 3
    assert_mirrored_exactly(MLFLOW, "stopped", 3)
    for tag in held.values():
        assert steps(gate, tag) == UP_TO_THE_GATE + FROM_THE_CHECKPOINT


def test_trials_spread_to_a_new_node_and_outlive_a_dead_one(stack, laptop, gate):
    spec = laptop.write(gate.spec("elastic", "abcd", laptop.folder))
    (laptop.folder / "noise.npz").rename(stack.folder / "data" / "noise.npz")
    flags = ["--set", "data.train=/srv/data/noise.npz", "--no-check-tracking"]
    laptop.sweeper("submit", spec, *flags, MLFLOW_TRACKING_URI=None)
    gate.await_held(2)
    stack.add_workers(1)
    held = gate.await_held(3)

    victim = stack.workers[0]
    stack.kill_worker(victim)
    gate.open()
    log = laptop.sweeper("logs", "elastic", "--follow").stdout

    assert trial_states("elastic") == ["complete"] * 4
    assert_mirrored_exactly(MLFLOW, "elastic", 4)
    orphan = held.pop(victim.name)
    assert steps(gate, orphan) == UP_TO_THE_GATE + FROM_THE_CHECKPOINT
    assert victim.name not in {node for node, _ in gate.steps_of(orphan)[HELD_AT:]}
    for tag in held.values():
        assert steps(gate, tag) == list(range(1, EPOCHS * STEPS_PER_EPOCH + 1))
    [reason] = re.findall("lost its worker and goes on elsewhere: (.*)", log)
    assert "died" in reason
    assert "RpcError" not in reason
    assert re.findall(r"(\d) can run at a time", log)[:2] == ["2", "3"]
