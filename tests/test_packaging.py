"""Installed as users install it, Sweeper has all that `quick` needs."""

import os
import shutil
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


def built_wheel(folder):
    """From a copy, since a build rewrites metadata in the checkout, which other tests read."""
    ignored = (ROOT / ".gitignore").read_text().replace("/", "").split()
    shutil.copytree(ROOT, folder, symlinks=True, ignore=shutil.ignore_patterns(".git", *ignored))
    python("-m", "build", "--no-isolation", folder)
    [wheel] = folder.glob("dist/*.whl")
    return wheel


def installed(requirement, site):
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile"]
    python("-m", "pip", "install", *offline, "--target", site, requirement)
    return site


def contents(site):
    """Without pip's notes on where it came from."""
    files = (path for path in site.rglob("*") if path.is_file())
    notes = ("RECORD", "direct_url.json")
    return {path.relative_to(site): path.read_bytes() for path in files if path.name not in notes}


def assert_runs_quick(site, folder):
    elsewhere = {"cwd": folder, "env": os.environ | {"PYTHONPATH": str(site)}}
    places = python("-c", "import sweeper.search_spaces as s; print(s.__file__)", **elsewhere)
    assert places.startswith(str(site))
    overrides = [f"--set={change}" for change in SMALL]
    said = python(site / "bin" / "sweeper", "run", "quick", "--report", *overrides, **elsewhere)
    assert "Leaderboard of quick, trained on mnist-sample" in said
    assert (folder / "sweeper-runs" / "reports" / "quick.html").exists()


def test_an_install_from_a_wheel_or_from_git_runs_quick_in_another_folder(tmp_path_factory):
    new = tmp_path_factory.mktemp
    from_wheel = installed(built_wheel(new("build") / "source"), new("wheel"))
    from_git = installed(f"git+{ROOT.as_uri()}", new("git"))
    are_the_same = contents(from_wheel) == contents(from_git)
    for site in [from_wheel] if are_the_same else [from_wheel, from_git]:
        assert_runs_quick(site, new("run"))
