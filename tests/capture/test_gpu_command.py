"""A GPU is seldom at hand, so the command that uses one must not fail for a reason of its own."""

import os
import signal
import subprocess
import sys

import pytest

from benchmarks.gpu import tables
from benchmarks.gpu.__main__ import Stages
from tests.support import ROOT

MANUAL = (ROOT / "docs" / "performance.md").read_text(encoding="utf-8")
ABSENT = ["ray", "optuna", "mlflow", "pandas", "matplotlib", "sqlalchemy", "typer", "rich"]


def command(tmp_path, *arguments):
    for name in ABSENT:
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError({name!r}, name={name!r})")
    (page := tmp_path / "page.md").write_text(MANUAL, encoding="utf-8")
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.gpu", "--page", page, "--logs", tmp_path, *arguments],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    return done, page.read_text(encoding="utf-8")


@pytest.mark.cluster
def test_a_rehearsal_fills_every_table_without_the_large_libraries(tmp_path):
    done, page = command(tmp_path, "--rehearse")
    assert done.returncode == 0, [log.read_text()[-3000:] for log in tmp_path.glob("*.log")]
    assert page == tables.placed(done.stdout.strip(), MANUAL) != MANUAL
    assert "| EM routing resumes exactly | 2 passed, 0 failed, 0 skipped |" in page
    for row in ("step", "EM step", "routing", "epoch"):
        assert done.stdout.count(f"\n| {row} | ") == 2
    assert "\n| 2 trials of a tuned `cnn` | " in done.stdout and "failed with" not in done.stdout
    assert "× | yes |" in done.stdout and "(eager" not in done.stdout


@pytest.mark.cluster
def test_without_a_gpu_it_says_so_and_leaves_the_manual_alone(tmp_path):
    done, page = command(tmp_path)
    assert (done.returncode, page) == (1, MANUAL) and "finds no CUDA device" in done.stderr


def test_ctrl_c_ends_the_tests_that_are_running(tmp_path, monkeypatch, request):
    # A shell starts its background jobs with Ctrl-C ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    waiting = tmp_path / "test_waiting.py"
    waiting.write_text(
        "import os, signal, time\n"
        "def test_waiting():\n"
        "    os.kill(os.getppid(), signal.SIGINT)\n"
        "    time.sleep(30)\n"
    )
    monkeypatch.setattr("benchmarks.gpu.__main__.TESTS", {"It waits": [str(waiting)]})
    stages = Stages(tmp_path, tmp_path, rehearse=True, seconds=100)
    with pytest.raises(KeyboardInterrupt):
        stages.test(100)
    assert stages.failed == ["tests-0"] and "PASSED" not in stages.log("tests-0").read_text()


def test_the_tables_hide_no_failure_and_count_the_time_of_compiling():
    usual = {"rounds": [0.004], "first": 60.0, "bytes": 0, "path": ""}
    ours = {"rounds": [0.002], "first": 2.0, "bytes": 0, "path": "eager: why"}
    row = {"usual": usual, "off": ours, "on": ours, "first_calls": 0, "calls_in_a_trial": 1000}
    eager = {"a": row, "b": {"error": "OutOfMemoryError"}}
    found = {"machine": {"name": "M"}, "tests": {}, "streams": {}, "compiled": {"a": row}}
    sharing = {"c": {"eager": 1000.0, "alone": 2000.0, "together": 2600.0}}
    text = tables.results(found | {"eager": eager, "sharing": sharing})
    assert "| c | 1,000 | 2,000 (2.0×) | 2,600 (2.6×) |" in text
    assert (
        "| a | 4.00 ms | 2.00 ms (eager: why) | 2.0× (2.0–2.0) | 60.00 s, 2.00 s | 16.0× |" in text
    )
    assert "| b | failed with OutOfMemoryError |" in text and "compiled: b." in text
    assert tables.has_place(MANUAL)
