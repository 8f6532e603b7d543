import shutil
import subprocess

import psutil
import pytest

from sweeper.tracking.sync import sync
from tests.browser import started
from tests.support import SWEEPER, opened, run_in_process, tiny_spec, wait_until

pytestmark = pytest.mark.cluster


def test_ui_opens_on_the_runs_best_first_and_listens_on_loopback(tmp_path):
    with opened(tmp_path, tiny_spec()) as workspace:
        run_in_process(workspace)
        sync(workspace, f"sqlite:///{tmp_path / 'mlflow.db'}", print, thorough=False)
    scores = {key: trial.metrics["val/affnist"] for key, trial in workspace.trials.items()}
    ui = psutil.Popen([*SWEEPER, "ui", "--home", tmp_path, "--no-browser"], stdout=subprocess.PIPE)
    try:
        address = ui.stdout.readline().decode().strip()
        servers = ui.children(recursive=True)
        hosts = {c.laddr.ip for server in servers for c in server.net_connections()}
        with started(shutil.which("chromium"), tmp_path / "profile") as browser:
            browser.open(address, width=1800)
            wait_until(lambda: "cnn-2" in browser.each("body")[0], "the runs are shown")
            names = browser.each("a[href*='/runs/']")
            headings = " ".join(browser.each("[role=columnheader]"))
    finally:
        ui.terminate()
    assert hosts == {"127.0.0.1"}
    shown = [scores[name] for name in names if name in scores]
    assert shown == sorted(scores.values(), reverse=True)
    assert "val/affnist" in headings
    assert "training.lr" in headings
    assert ui.wait(60) == 0
    assert psutil.wait_procs(servers, timeout=30)[1] == []
