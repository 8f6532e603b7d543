"""Installed as users install it, Sweeper has all that `quick` needs."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.cluster
SMALL = ["data.train_size=128", "data.score_size=32", "search.trials=1", "search.confirm=2"]


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_quick_from_another_folder(tmp_path, source):
    requirement, site = f"git+{ROOT.as_uri()}", tmp_path / "site"
    if source == "wheel":
        python("-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
        (requirement,) = tmp_path.glob("*.whl")
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    python("-m", "pip", "install", *offline, "--target", site, requirement)
    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    places = python("-c", "import sweeper.search_spaces as s; print(s.__file__)", **elsewhere)
    assert places.startswith(str(site))
    overrides = [f"--set={change}" for change in SMALL]
    said = python(site / "bin" / "sweeper", "run", "quick", "--report", *overrides, **elsewhere)
    assert "Leaderboard of quick, trained on mnist-sample" in said
    assert (tmp_path / "sweeper-runs" / "reports" / "quick.html").exists()
