"""Machines and clusters as sites really set them up."""

import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

import sweeper
from sweeper.cli import main
from sweeper.runtime.process import allowed_cores, build_id
from sweeper.runtime.ray.worker import Worker
from sweeper.spec.document import to_yaml
from sweeper.vision.training import process
from tests.cluster.containers import AHEAD_OF_OTHER_TESTS, private_network
from tests.support import ROOT, SWEEPER, tiny_spec, toy_arm


def test_windows_is_refused_with_the_way_out(monkeypatch, capsys):
    monkeypatch.setattr(sweeper, "sys", SimpleNamespace(platform="win32"))
    with pytest.raises(sweeper.InputError, match="WSL"):
        sweeper.run("quick")
    with pytest.raises(SystemExit, match="2"):
        main(["run", "quick"])
    assert "WSL" in capsys.readouterr().err


def test_slurm_limits_the_cores_where_it_sets_no_affinity(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert allowed_cores() == 1


@pytest.mark.parametrize(("card", "usable"), [((7, 0), False), ((7, 5), True), ((12, 1), True)])
def test_a_card_older_than_torchs_kernels_is_not_usable(monkeypatch, card, usable):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: card)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "compute_120"])
    assert process.has_usable_gpu() == usable


@pytest.mark.cluster
def test_one_allowed_core_a_useless_gpu_and_a_long_scratch_folder(tmp_path):
    scratch = tmp_path / "a-research-group" / "a-long-user-name" / "job_12345678"
    scratch.mkdir(parents=True)
    arms = {"a": toy_arm("Witness", note=str(tmp_path / "steps"))}
    spec = tiny_spec(search={"trials": 1, "confirm": 0}, arms=arms)
    (tmp_path / "spec.yaml").write_text(to_yaml(spec))
    settings = {"TMPDIR": str(scratch), "PYTHONPATH": str(ROOT), "CUDA_VISIBLE_DEVICES": "0"}
    done = subprocess.run(
        ["taskset", "-c", str(min(os.sched_getaffinity(0))), *SWEEPER, "run", "spec.yaml"],
        cwd=tmp_path,
        env=os.environ | settings | {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1}'},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    gpus = int(process.has_usable_gpu())
    assert f"Each trial takes 1 CPU, {gpus} GPU, and 1 can run at a time." in done.stderr
    cards = {line.split()[2] for line in (tmp_path / "steps").read_text().splitlines()}
    assert cards == {"0" if gpus else "-"}


@pytest.mark.cluster
@pytest.mark.parametrize("scene", ["autoscaling", "ray_client"])
def test_on_a_cluster_of_the_callers_own(tmp_path, scene):
    with private_network():
        done = subprocess.run(
            [*AHEAD_OF_OTHER_TESTS, sys.executable, "-m", "tests.runtime.scenes", scene],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(ROOT), "RAY_AUTH_MODE": "disabled"},
            capture_output=True,
            text=True,
            timeout=400,
        )
    assert done.returncode == 0, done.stderr


def test_a_worker_with_other_code_of_the_same_version_is_refused(tmp_path):
    shutil.copytree(ROOT / "sweeper", tmp_path / "sweeper")
    asking = [sys.executable, "-c", "from sweeper.runtime.process import *; print(build_id())"]
    assert subprocess.check_output(asking, cwd=tmp_path, text=True).strip() == build_id()
    with (tmp_path / "sweeper" / "seeds.py").open("a") as file:
        file.write("CHANGED = True\n")
    other = subprocess.check_output(asking, cwd=tmp_path, text=True).strip()
    with pytest.raises(RuntimeError, match="Install the same copy on every node"):
        Worker.setup(None, {"build": other})
