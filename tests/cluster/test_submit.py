"""From `sweeper submit` to a query on another machine."""

import json
import re
import subprocess
import sys

import pytest

from tests.cluster.stack import DASHBOARD, MLFLOW
from tests.support import ROOT, assert_mirrored_exactly, tiny_spec, trial_runs

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("stack")]

QUERY = """
import json, sweeper, torch
best = sweeper.load("digits").best()
scores = best.load_model()(torch.rand(3, 1, 40, 40))
print(json.dumps({"config": best.config, "run_id": best.run_id, "shape": list(scores.shape)}))
"""
FROM_PYTHON = """
import sweeper, torch
cluster = sweeper.Cluster()
job = cluster.submit("my-model.yaml", overrides=["data.score_size=32", "data.train_size=256"])
assert job.name == "my-model" and job.id in [known.id for known in cluster.jobs()]
assert cluster.wait(job.name).state == "succeeded", cluster.logs(job.name)
assert list(cluster.follow(job.name)) == cluster.logs(job.name).splitlines()
assert cluster.stop(job.name) == cluster.status(job.name)
model = sweeper.load(job.name).best().load_model(trust_code=True)
print(type(model.module).__name__, *model(torch.rand(3, 1, 40, 40)).shape)
"""
FROM_A_NOTEBOOK = """
import sweeper, torch
from torch import nn
from my_layers import head

class Net(nn.Sequential):
    def __init__(self, image_size):
        super().__init__(nn.Flatten(), head(image_size**2))

digits = torch.utils.data.TensorDataset(torch.rand(200, 1, 12, 12), torch.arange(200) % 2)
cluster = sweeper.Cluster()
cluster.submit({
    "name": "notebook",
    "data": {"train": {"set": digits}, "score": [{"name": "dim", "set": lambda x: x / 2}]},
    "search": {"trials": 1, "confirm": 0},
    "probes": False,
    "training": {"epochs": 1, "loss": {"use": lambda net, x, y: net(x).square().mean()}},
    "arms": {"mine": {"model": Net}},
})
assert cluster.wait("notebook").state == "succeeded", cluster.logs("notebook")
best = sweeper.load("notebook").best("val/dim")
assert isinstance(best.load_model(trust_code=True).module, Net)
"""


def test_a_submitted_sweep_is_queried_with_only_the_tracking_uri(stack, laptop, tmp_path):
    secret = "pa55word"
    submitted = laptop.sweeper(
        *("submit", laptop.write(tiny_spec("digits")), "--follow", "--address", DASHBOARD),
        *("--tracking-uri", MLFLOW.replace("//", f"//ada:{secret}@")),
        RAY_API_SERVER_ADDRESS="http://127.0.0.1:9",
        RAY_ADDRESS="127.0.0.1:9",
        MLFLOW_TRACKING_URI="http://127.0.0.1:9",
    )
    assert "Leaderboard of digits" in submitted.stdout
    assert_mirrored_exactly(MLFLOW, "digits", 3)

    query = subprocess.run(
        [sys.executable, "-c", QUERY],
        cwd=tmp_path,
        env={"MLFLOW_TRACKING_URI": MLFLOW},
        capture_output=True,
        text=True,
    )
    assert query.returncode == 0, query.stderr
    best, runs = json.loads(query.stdout), trial_runs(MLFLOW, "digits")[0]
    searched = [run for run in runs if run.data.tags["stage"] == "search"]
    top = max(run.data.metrics["val/affnist"] for run in searched)
    [winner] = [run for run in searched if run.info.run_id == best["run_id"]]
    assert winner.data.metrics["val/affnist"] == top
    assert best["config"]["training"]["lr"] == float(winner.data.params["training.lr"])
    assert best["shape"] == [3, 10]
    assert {run.data.tags["host"] for run in runs} <= {worker.name for worker in stack.workers}

    assert secret not in submitted.stdout + submitted.stderr
    on_disk = subprocess.run(["grep", "-rlsD", "skip", secret, stack.folder], capture_output=True)
    assert on_disk.stdout == b""


def test_workers_have_neither_the_workspace_nor_the_data_nor_mlflow(stack):
    marks = ["/srv/workspace/mark", "/srv/data/mark"]
    assert stack.head.run("touch", *marks)[0] == 0
    places = ["/srv", stack.folder]
    assert stack.head.run("find", *places, "-name", "mark")[1].count("mark") == 2
    assert stack.head.run("getent", "hosts", "mlflow")[0] == 0
    for worker in stack.workers:
        assert worker.run("find", *places, "-name", "mark") == (0, "")
        assert worker.run("getent", "hosts", "mlflow")[0] != 0
        assert worker.run("printenv", "MLFLOW_TRACKING_URI")[0] != 0


def test_the_manuals_own_model_travels_to_the_workers_from_python(stack, laptop):
    manual = (ROOT / "docs/own-models.md").read_text()
    for language, file in {"python": "my_models.py", "yaml": "my-model.yaml"}.items():
        (laptop.folder / file).write_text(re.search(f"```{language}\n(.*?)```", manual, re.S)[1])

    assert laptop.python("-c", FROM_PYTHON).stdout == "TinyNet 3 10\n"
    runs = trial_runs(MLFLOW, "my-model")[0]
    assert {run.data.tags["host"] for run in runs} <= {worker.name for worker in stack.workers}
    assert {run.data.tags["state"] for run in runs} <= {"complete", "pruned"}


def test_a_notebooks_objects_and_the_modules_that_they_use_travel_too(stack, laptop):
    (laptop.folder / "my_layers.py").write_text(
        "import torch\nhead = lambda n: torch.nn.Linear(n, 2)"
    )
    laptop.python("-c", FROM_A_NOTEBOOK)
    [run] = trial_runs(MLFLOW, "notebook")[0]
    assert run.data.tags["state"] == "complete"
    assert run.data.tags["host"] in {worker.name for worker in stack.workers}


def test_run_joins_the_cluster_and_sends_the_data_and_the_model_itself(stack, gate):
    home = stack.head.disk / "home"
    (home / "joined.yaml").write_text(json.dumps(gate.spec("joined", "ab", home)))

    command = ["sweeper", "run", "joined.yaml", "--address", "head:6379"]
    driver = stack.head.start(*command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert gate.await_held(2).keys() == {worker.name for worker in stack.workers}
    gate.open()
    output = driver.communicate(timeout=300)[0]

    assert driver.returncode == 0, output
    assert_mirrored_exactly(MLFLOW, "joined", 2)
