"""What a command waits for before it does its work."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import sweeper
from sweeper.runtime.ray import placement
from tests.support import tiny_spec
from tests.toy_models import Linear

_CHECK = """
import atexit, sys
from sweeper.cli import main
slow = {"mlflow", "ray", "scipy.optimize", "scipy.stats", "torch._dynamo"}
atexit.register(lambda: print(sorted(slow & {*sys.modules})))
main(["check", "quick"])
"""


class NotesItsProcess(Linear):
    def forward(self, images):
        if self.training:
            with Path(self.note).open("a") as file:
                print(os.getpid(), file=file)
        return super().forward(images)


def test_checking_built_in_models_imports_no_slow_library_but_torch(tmp_path):
    output = subprocess.check_output([sys.executable, "-c", _CHECK], cwd=tmp_path, text=True)
    assert "Fairness" in output
    assert output.splitlines()[-1] == "[]"


@pytest.mark.cluster
def test_trials_run_in_the_processes_that_were_warmed_for_them(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 2, "GPU": 0}')
    before_tune, run_on_ray = {os.getpid()}, placement.run_on_ray

    def noting_processes(*args, **kwargs):
        before_tune.update(child.pid for child in psutil.Process().children(recursive=True))
        run_on_ray(*args, **kwargs)

    monkeypatch.setattr(placement, "run_on_ray", noting_processes)
    notes = tmp_path / "steps"
    arm = {"model": f"{__name__}:NotesItsProcess", "note": str(notes)}
    search = {"trials": 4, "confirm": 0, "pruner": "none"}
    sweeper.run(tiny_spec(search=search, arms={"a": arm}), home=tmp_path)
    assert {os.getpid()} < {os.getpid(), *map(int, notes.read_text().split())} <= before_tune


_RUN = """
import atexit, sys
from sweeper.cli import main
from sweeper.runtime.ray import internals
launch = internals.Node.start_ray_processes
def noting(node):
    print("at Ray's start:", sorted({"mlflow", "ray.tune"} & {*sys.modules}))
    launch(node)
internals.Node.start_ray_processes = noting
atexit.register(lambda: print("at the end:", sorted({"scipy.stats", "torch"} & {*sys.modules})))
main(["run", "spec.yaml"])
"""


@pytest.mark.cluster
def test_a_functions_sweep_starts_ray_before_mlflow_and_never_imports_torch(tmp_path):
    (tmp_path / "mine.py").write_text("def train(lr):\n    return lr\n")
    (tmp_path / "spec.yaml").write_text(
        "{name: f, objective: val/loss, metrics: {val/loss: {goal: min}}, "
        " search: {trials: 3, sampler: qmc},"
        " arms: {a: {function: 'mine:train', lr: {min: 0.1, max: 0.9}}}}"
    )
    output = subprocess.check_output([sys.executable, "-c", _RUN], cwd=tmp_path, text=True)
    assert "at Ray's start: []" in output
    assert "at the end: []" in output
