"""MLflow's own pages in Chromium, as a new user meets them."""

import shutil
import subprocess

import psutil
import pytest

import sweeper
from sweeper.tracking.sync import sync
from tests.browser import started
from tests.faults.rig import Rig, free_port
from tests.support import SWEEPER, opened, run_in_process, sweeper_command, tiny_spec, wait_until

pytestmark = pytest.mark.cluster

WIDTH = 2600
RUN_LINKS = "[role=row] a[href*='/runs/']"


def swept(home, uri):
    with opened(home, tiny_spec(search={"trials": 3, "confirm": 2, "sampler": "qmc"})) as workspace:
        run_in_process(workspace)
        sync(workspace, uri, print, thorough=False)
    results = sweeper.load("tiny", home=home, tracking_uri=uri)
    results.report()
    results.export(home / "export", register="digits")
    return results


@pytest.fixture
def browser(tmp_path):
    with started(shutil.which("chromium"), tmp_path / "profile") as browser:
        yield browser


def assert_best_first(browser, results):
    table = results.table()
    scores = dict(zip(table["run_id"], table["val/affnist"], strict=True))

    def shown():
        ids = browser.each(RUN_LINKS, "e.href.split('?')[0].split('/').pop()")
        return [scores[run_id] for run_id in ids if run_id in scores]

    wanted = sorted(scores.values(), reverse=True)
    wait_until(lambda: shown() == wanted, "the runs are shown best first", timeout=60)
    headings = " ".join(browser.each("[role=columnheader]"))
    assert all(name in headings for name in ("val/affnist", "training.lr", "winner", "Dataset"))
    assert "mnist-sample" in " ".join(browser.each("[role=gridcell]"))
    assert results.compare().sentences[0] in browser.each("body")[0]


def assert_the_view_lasts(browser, results, base):
    browser.open("about:blank")
    browser.open(f"{base}/runs", WIDTH)
    assert_best_first(browser, results)
    for way_back in (
        lambda: browser.evaluate("history.back()"),
        lambda: browser.click("a", "Runs"),
    ):
        browser.click(RUN_LINKS, "cnn-0")
        browser.wait_for("About this run")
        assert "Evaluation runs" not in browser.each("body")[0]
        way_back()
        assert_best_first(browser, results)


def assert_the_model_and_the_report_show(browser, results, base):
    browser.evaluate(f"location.href = '{base}/models'")
    browser.wait_for("digits")
    wait_until(lambda: results.best().run_id in str(browser.each("a", "e.href")), "its run shows")

    summary = results._snapshot.summary_run_id
    browser.evaluate(f"location.href = '{base}/runs/{summary}/artifacts/report.html'")
    with browser.in_frame():
        browser.wait_for("What was run, and on what.")
        wait_until(lambda: browser.evaluate("document.readyState == 'complete'"), "it has loaded")
        browser.click("nav a", "Record")
        assert browser.each("#record", "e.getBoundingClientRect().top < innerHeight") == [True]


def test_ui_serves_a_view_that_lasts_and_listens_on_loopback(tmp_path, browser):
    results = swept(tmp_path, f"sqlite:///{tmp_path / 'mlflow.db'}")
    command = [*SWEEPER, "ui", "--home", tmp_path, "--no-browser", "--port", str(free_port())]
    ui = psutil.Popen(command, stdout=subprocess.PIPE)
    try:
        link = ui.stdout.readline().decode().strip()
        servers = ui.children(recursive=True)
        assert {c.laddr.ip for server in servers for c in server.net_connections()} == {"127.0.0.1"}
        base = link.partition("/runs")[0]
        assert_the_view_lasts(browser, results, base)
        assert browser.each(RUN_LINKS)[0] == "summary"
        assert_the_model_and_the_report_show(browser, results, base)
    finally:
        ui.terminate()
    assert ui.wait(60) == 0
    assert psutil.wait_procs(servers, timeout=30)[1] == []


def test_on_a_stock_server_the_clicks_that_ui_names_make_the_view_last(tmp_path, browser):
    rig, port = Rig(tmp_path), free_port()
    try:
        rig.serve_mlflow(port)
        results = swept(tmp_path / "home", uri := f"http://127.0.0.1:{port}")
        done = sweeper_command("ui", "tiny", "--tracking-uri", uri, "--no-browser")
        browser.open(link := done.stdout.strip(), WIDTH)
        assert_best_first(browser, results)
        assert all(f'"{each}"' in done.stderr for each in ("Override saved view", "Model training"))
        browser.click("button", "Override saved view")
        browser.click(RUN_LINKS, "cnn-0")
        browser.wait_for("About this run")
        browser.click("aside label, aside button, aside [role=button]", "Model training")
        base = link.partition("/runs")[0]
        assert_the_view_lasts(browser, results, base)
        assert_the_model_and_the_report_show(browser, results, base)
    finally:
        rig.kill_mlflow()
