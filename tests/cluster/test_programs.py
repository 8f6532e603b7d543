"""A command that is submitted with its folder, and whose trial moves to another node."""

import pytest

from tests.cluster.stack import MLFLOW
from tests.support import assert_mirrored_exactly, trial_runs, wait_until

pytestmark = pytest.mark.cluster

SCRIPT = """#!/bin/sh
uname -n >> $1/nodes
while [ ! -e $2/open ]; do
    echo waiting
    sleep 1
    cp $1/nodes $2/next && mv $2/next $2/nodes
done
cp $1/nodes $2/nodes
echo loss $(cat data/loss.txt)
"""


def test_a_command_runs_in_its_folders_copy_and_resumes_on_another_node(stack, laptop, tmp_path):
    (laptop.folder / "data").mkdir()
    (laptop.folder / "data" / "loss.txt").write_text("0.25")
    (laptop.folder / "train").write_text(SCRIPT)
    (laptop.folder / "train").chmod(0o755)
    spec = {
        "name": "command",
        "objective": "val/loss",
        "metrics": {"val/loss": {"goal": "min", "pattern": r"loss (\S+)"}},
        "search": {"confirm": 0},
        "arms": {"a": {"command": f"./train {{folder}} {tmp_path}"}},
    }
    laptop.sweeper("submit", laptop.write(spec))
    wait_until((tmp_path / "nodes").exists, "the trial runs", timeout=240)
    wait_until(
        lambda: any(stack.folder.rglob("sweeps/command/trials/a-0/checkpoint-*")), "it saves"
    )

    first = (tmp_path / "nodes").read_text().strip()
    stack.kill_worker(next(worker for worker in stack.workers if worker.name == first))
    (tmp_path / "open").touch()
    laptop.sweeper("logs", "command", "--follow")
    stack.add_workers(1)

    before, after = (tmp_path / "nodes").read_text().split()
    assert before == first != after
    assert_mirrored_exactly(MLFLOW, "command", 1)
    [run], _ = trial_runs(MLFLOW, "command")
    assert (run.data.tags["state"], run.data.metrics["val/loss"]) == ("complete", 0.25)
