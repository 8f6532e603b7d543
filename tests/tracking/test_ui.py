"""MLflow's own pages in Chromium, as a new user meets them."""

import base64
import json
import shutil
import subprocess
from dataclasses import replace

import mlflow
import psutil
import pytest
import requests

import sweeper
from sweeper.errors import SweeperError
from sweeper.tracking.sync import sync
from tests.browser import started
from tests.faults.rig import Rig, free_port
from tests.support import (
    SWEEPER,
    assert_mirrored_exactly,
    opened,
    run_in_process,
    sweeper_command,
    tiny_spec,
    toy_arm,
    wait_until,
)

pytestmark = pytest.mark.cluster

WIDTH = 2600
RUN_LINKS = "[role=row] a[href*='/runs/']"
PASSWORD = "a password for a test"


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
    assert results.compare().headline in browser.each("body")[0]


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
    browser.evaluate(f"location.href = '{base}/runs/{summary}'")
    browser.wait_for("About this run")
    browser.wait_for(results.compare().headline)
    assert not any(raw in browser.each("body")[0] for raw in ("<!--", "<p", "<b>"))
    browser.evaluate(f"location.href = '{base}/runs/{summary}/artifacts/report.html'")
    with browser.in_frame():
        browser.wait_for("What was run, and on what.")
        wait_until(lambda: browser.evaluate("document.readyState == 'complete'"), "it has loaded")
        browser.click("nav a", "Record")
        assert browser.each("#record", "e.getBoundingClientRect().top < innerHeight") == [True]


def assert_a_later_sweep_gets_its_view_and_keeps_the_users(browser, home, uri, base):
    def run(**arms):
        spec = tiny_spec("later", search={"sampler": "grid", "confirm": 0}, arms=arms)
        spec["training"] = {"epochs": 1, "lr": 0.01}
        with opened(home, spec) as workspace:
            run_in_process(workspace)
            # As a pruned trial ends, with no file.
            workspace.save(replace(workspace.trials["a-0"], state="pruned", files={}))
            sync(workspace, uri, print, thorough=False)
        return sweeper.load("later", home=home)

    def headings():
        return " ".join(browser.each("[role=columnheader]"))

    def rows():
        """From top to bottom, which after a sort is not the order in the document."""
        placed = browser.each(RUN_LINKS, "[e.getBoundingClientRect().top, e.innerText]")
        return [name for _, name in sorted(placed) if name.startswith("a-")]

    arms = {"a": {"model": "cnn", "depth": 1, "width": [2, 10, 4]}}
    table = run(**arms).table()
    experiment = mlflow.MlflowClient(uri).get_experiment_by_name("later").experiment_id
    page = f"{base.rpartition('/')[0]}/{experiment}/runs"
    browser.evaluate(f"location.href = '{page}'")  # The tab is not loaded again.
    wait_until(lambda: "option/width" in headings(), "the view has arrived", timeout=60)
    browser.click("[data-testid^=sort-header-]", "option/width")
    by_width = [f"a-{number}" for number in table.sort_values("width")["number"]]
    wait_until(lambda: rows() in (by_width, by_width[::-1]), "sorted", 60)
    order = rows()
    browser.click("button", "Columns")
    browser.click("[data-testid=column-selector-list] span[title]", "pooling")
    wait_until(lambda: "pooling" in headings(), "the user's column shows", timeout=60)

    run(**arms, b={"model": "cnn", "depth": [1, 2], "width": 2})
    browser.open("about:blank")
    browser.open(page, WIDTH)
    wait_until(lambda: "option/depth" in headings(), "the new arm's option shows", timeout=60)
    assert "pooling" in headings()
    wait_until(lambda: rows() == order, "the user's order has lasted", timeout=60)

    runs = json.dumps(list(table.sort_values("number", ascending=False)["run_id"]))
    compared = f'{base.partition("#")[0]}#/compare-runs?runs={runs}&experiments=["{experiment}"]'
    browser.evaluate(f"location.href = {json.dumps(compared)}")
    browser.wait_for("Comparing 3 Runs")
    browser.wait_for("No common artifacts")


def test_ui_serves_a_view_that_lasts_and_listens_on_loopback(tmp_path, browser):
    results = swept(tmp_path, uri := f"sqlite:///{tmp_path / 'mlflow.db'}")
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
        assert_a_later_sweep_gets_its_view_and_keeps_the_users(browser, tmp_path, uri, base)
    finally:
        ui.terminate()
    assert ui.wait(60) == 0
    assert psutil.wait_procs(servers, timeout=30)[1] == []


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """MLflow's own app with a login. Its users `ada` and `bob` may read what others write."""
    rig, port = Rig(folder := tmp_path_factory.mktemp("guarded")), free_port()
    lines = ["default_permission = READ", "database_uri = sqlite:///users.db"]
    lines += ["admin_username = admin", "auth_cache_ttl_seconds = 600"]
    (folder / "auth.ini").write_text("\n".join(["[mlflow]", *lines]))
    settings = {
        "MLFLOW_AUTH_CONFIG_PATH": str(folder / "auth.ini"),
        "MLFLOW_AUTH_ADMIN_PASSWORD": PASSWORD,
        "MLFLOW_FLASK_SERVER_SECRET_KEY": "a key for a test",
    }
    try:
        rig.serve_mlflow(port, flags=["--app-name", "basic-auth"], settings=settings)
        for user in ("ada", "bob"):
            requests.post(
                f"http://127.0.0.1:{port}/api/2.0/mlflow/users/create",
                json={"username": user, "password": PASSWORD},
                auth=("admin", PASSWORD),
            ).raise_for_status()
        yield f"http://127.0.0.1:{port}"
    finally:
        rig.kill_mlflow()


@pytest.fixture
def log_in(monkeypatch):
    def as_user(user, password=PASSWORD):
        monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", user)
        monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", password)

    return as_user


@pytest.mark.xdist_group("guarded")
def test_with_a_login_only_the_owner_writes(guarded, log_in, tmp_path, monkeypatch):
    with opened(tmp_path, tiny_spec("private", arms={"a": toy_arm()})) as workspace:
        run_in_process(workspace)
        for attempt in (lambda: None, lambda: log_in("ada", "not the password")):
            attempt()
            with pytest.raises(SweeperError, match=r"(?s)401.*MLFLOW_TRACKING_PASSWORD"):
                sync(workspace, guarded, print, thorough=False)
        log_in("ada")
        assert sync(workspace, guarded, print, thorough=False) == ""
        assert_mirrored_exactly(guarded, "private", 3)
        log_in("bob")
        with pytest.raises(SweeperError, match="may write"):
            sync(workspace, guarded, print, thorough=False)
    results = sweeper.load("private", home=tmp_path / "laptop", tracking_uri=guarded)
    assert not results.best().load_model(trust_code=True).training
    with pytest.raises(SweeperError, match="may write"):
        results.export(tmp_path / "out", register="private", trust_code=True)
    log_in("ada")
    exported = results.export(tmp_path / "out", register="private", trust_code=True)
    assert exported.registered == "models:/private/1"
    log_in("bob")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", guarded)
    folder = mlflow.artifacts.download_artifacts(exported.registered, dst_path=tmp_path / "got")
    assert mlflow.models.Model.load(folder).metadata["sweep"] == "private"


@pytest.mark.xdist_group("guarded")
def test_on_a_stock_server_the_clicks_that_ui_names_make_the_view_last(
    guarded, log_in, tmp_path, browser
):
    log_in("ada")
    results = swept(tmp_path / "home", guarded)
    done = sweeper_command("ui", "tiny", "--tracking-uri", guarded, "--no-browser")
    login = base64.b64encode(f"ada:{PASSWORD}".encode()).decode()
    browser.send("Network.setExtraHTTPHeaders", headers={"Authorization": f"Basic {login}"})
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
