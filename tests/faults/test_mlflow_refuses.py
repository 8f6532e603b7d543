"""A real MLflow server behind a proxy that refuses, throttles or drops requests."""

import re
import shutil
import time
from contextlib import suppress
from itertools import count

import mlflow
import pytest

import sweeper
from sweeper.cli import main
from sweeper.errors import InputError, SweeperError
from sweeper.record.trials import PREDICTIONS, WEIGHTS
from sweeper.tracking.sync import BackgroundMirror, sync
from tests.support import (
    assert_mirrored_exactly,
    measured,
    opened,
    run_in_process,
    tiny_spec,
    toy_arm,
    trial_runs,
    wait_until,
)

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("proxy")]

HTML, JSON = {"Content-Type": "text/html"}, {"Content-Type": "application/json"}
RETRIES = "MLFLOW_HTTP_REQUEST_MAX_RETRIES"


@pytest.fixture
def workspace(tmp_path, name):
    """A sweep of three trials that has not begun."""
    with opened(tmp_path, tiny_spec(name, arms={"a": toy_arm()})) as workspace:
        yield workspace


def run_mirrored(workspace, uri):
    """As the driver does. Returns the results and what was said."""
    notes = []
    with BackgroundMirror(workspace, uri, notes.append) as mirror:
        mirror.await_admission(lambda: None)
        run_in_process(workspace)
        return mirror.results(), "\n".join(notes)


def every(nth, answer):
    requests = count(1)
    return lambda request: answer(request) if next(requests) % nth == 0 else None


@pytest.mark.parametrize(
    ("status", "why"), [(413, "HTTP 413: Too large"), (500, "ResponseError: too many 500")]
)
def test_a_refused_file_holds_nothing_else_up(proxy, workspace, name, status, why, monkeypatch):
    monkeypatch.setenv(RETRIES, "0")
    refusal = status, b"<h1>Too large</h1>", HTML
    proxy.rule = lambda r: refusal if r.command == "PUT" and WEIGHTS in r.path else None
    snapshot, said = run_mirrored(workspace, proxy.uri)
    assert f"{WEIGHTS} of a-0, a-1, a-2: {why}" in said
    assert snapshot.read(snapshot.trials[0], WEIGHTS)
    assert_mirrored_exactly(proxy.uri, name, 3)
    for run in trial_runs(proxy.uri, name)[0]:
        assert measured(run) == workspace.trials[run.info.run_name].metrics
        assert run.data.tags["missing"].startswith(f"{WEIGHTS}: {why}")
    results = sweeper.load(name, tracking_uri=proxy.uri)
    assert (results.state, list(results.table().state)) == ("finished", ["complete"] * 3)
    assert results._snapshot.read(snapshot.trials[0], PREDICTIONS)
    with pytest.raises(SweeperError, match=f"did not take {WEIGHTS}: {why}"):
        results.best().load_model(trust_code=True)

    proxy.rule = lambda request: None
    assert sync(workspace, proxy.uri, pytest.fail, thorough=False) == ""
    assert {run.data.tags["missing"] for run in trial_runs(proxy.uri, name)[0]} == {""}
    assert not results.best().load_model(trust_code=True).training


def test_sync_fails_while_anything_is_missing(proxy, tmp_path, name, capsys):
    with opened(tmp_path, tiny_spec(name, arms={"a": toy_arm()})) as workspace:
        run_in_process(workspace)
    proxy.rule = lambda request: (413, b"", {}) if len(request.body) > 30_000 else None
    with pytest.raises(SystemExit, match="1"):
        main(["sync", name, "--home", str(tmp_path), "--tracking-uri", proxy.uri])
    assert f"{WEIGHTS} of a-0, a-1, a-2: HTTP 413" in capsys.readouterr().err


def test_one_rejected_run_holds_no_other_up(proxy, workspace, name):
    run_in_process(workspace)
    rate = str(workspace.trials["a-0"].point["training.lr"]).encode()
    rejection = 400, b'{"error_code": "INVALID_PARAMETER_VALUE", "message": "no"}', JSON
    proxy.rule = lambda r: rejection if rate in r.body and b'"params"' in r.body else None
    assert re.search("scores of a-0.*HTTP 400", sync(workspace, proxy.uri, print, thorough=True))
    assert_mirrored_exactly(proxy.uri, name, 3)
    assert list(sweeper.load(name, tracking_uri=proxy.uri).table().state) == ["complete"] * 3


def test_a_rate_limit_is_waited_out(proxy, workspace, name):
    run_in_process(workspace)
    proxy.rule = every(5, lambda request: (429, b"slow down", {}))
    assert sync(workspace, proxy.uri, pytest.fail, thorough=True) == ""
    assert proxy.count("runs/create") == 4
    assert_mirrored_exactly(proxy.uri, name, 3)


def test_a_lost_answer_makes_no_run_twice(proxy, workspace, name):
    run_in_process(workspace)
    lose = every(3, lambda request: request.pass_on() and (502, b"", {}))
    proxy.rule = lambda request: lose(request) if "runs/create" in request.path else None
    assert sync(workspace, proxy.uri, pytest.fail, thorough=True) == ""
    assert_mirrored_exactly(proxy.uri, name, 3)


def test_the_users_retries_and_time_out_hold(proxy, name, monkeypatch):
    monkeypatch.setenv(RETRIES, "1")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    asked = []
    proxy.rule = lambda request: asked.append(request.path) or time.sleep(3)
    with pytest.raises(SweeperError, match="timed out"):
        sweeper.load(name, tracking_uri=proxy.uri)
    assert sum("get-by-name" in path for path in asked) == 2


def test_a_sync_that_was_cut_off_goes_on_where_it_was(proxy, workspace, name, monkeypatch):
    monkeypatch.setattr("sweeper.tracking.batching._THREADS", 1)  # so the cut hits one run alone
    monkeypatch.setenv(RETRIES, "0")
    run_in_process(workspace)
    proxy.rule = lambda request: (503, b"", {}) if proxy.count(WEIGHTS) == 3 else None
    with pytest.raises(SweeperError, match="503"):
        sync(workspace, proxy.uri, pytest.fail, thorough=True)
    proxy.rule, proxy.passed = lambda request: None, []
    sync(workspace, proxy.uri, pytest.fail, thorough=True)
    assert (proxy.count(WEIGHTS), proxy.count("get-history")) == (1, 0)
    assert_mirrored_exactly(proxy.uri, name, 3)
    proxy.passed = []
    sync(workspace, proxy.uri, pytest.fail, thorough=True)
    assert proxy.count(WEIGHTS) == 3


def as_in_kubernetes(request):
    request.headers.replace_header("Host", "mlflow:5000")


REFUSALS = {
    "no login": (lambda r: (401, b'{"message": "who?"}', JSON), "401.*\n.*_PASSWORD"),
    "read only": (lambda r: (403, b"no", {}) if "/create" in r.path else None, "may write"),
    "no artifacts": (lambda r: (403, b"no", {}) if r.command == "PUT" else None, "may write"),
    "host": (as_in_kubernetes, "Invalid Host.*\n.*--allowed-hosts"),
    "login page": (lambda r: (200, b"<p>Sign in</p>", HTML), "web page"),
    "other service": (lambda r: (404, b"<p>Not found</p>", HTML), "address of MLflow"),
}


@pytest.mark.parametrize("kind", REFUSALS)
def test_a_refusal_is_not_taken_for_an_outage(proxy, workspace, kind):
    proxy.rule, advice = REFUSALS[kind]
    with pytest.raises(InputError, match=advice):
        run_mirrored(workspace, proxy.uri)
    assert not workspace.trials


def test_run_exits_before_training(proxy, rig):
    proxy.rule, rig.uri = as_in_kubernetes, proxy.uri.replace("//", "//ada:s3cret@")
    assert rig.start().wait(600) == 2, rig.log
    assert "--allowed-hosts" in rig.log
    assert "s3cret" not in rig.log
    assert rig.steps == 0


def test_a_login_that_expires_stops_no_trial_and_is_no_success(proxy, workspace, name):
    notes = []
    with BackgroundMirror(workspace, proxy.uri, notes.append) as mirror:
        mirror.await_admission(lambda: None)
        proxy.rule = lambda request: (401, b"expired", {})
        run_in_process(workspace)
        wait_until(lambda: notes, "the refusal is reported")
        with pytest.raises(SweeperError, match="401"):
            mirror.results()
    assert notes[0].startswith("The sweep goes on without MLflow.")
    assert f"`sweeper sync {name}`" in notes[-1]
    assert [trial.state for trial in workspace.trials.values()] == ["complete"] * 3


def test_a_registry_on_another_server_gets_the_model(proxy, trained_home, tmp_path, monkeypatch):
    home = shutil.copytree(trained_home, tmp_path / "home")
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", proxy.uri)
    exported = sweeper.load("tiny", home=home).export(tmp_path / "out", arm="cnn", register="far")
    shutil.rmtree(home)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", proxy.uri)
    folder = mlflow.artifacts.download_artifacts(exported.registered, dst_path=tmp_path / "got")
    assert mlflow.models.Model.load(folder).metadata["sweep"] == "tiny"


@pytest.mark.parametrize("lost", ["logged-models", "model-versions/create"])
def test_registering_again_leaves_one_version_and_no_orphan(
    proxy, trained_home, tmp_path, name, lost, monkeypatch
):
    """Each request in turn fails, and then one is sent twice since its answer was lost."""
    results = sweeper.load("tiny", home=shutil.copytree(trained_home, tmp_path / "home"))
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", proxy.uri)
    monkeypatch.setenv(RETRIES, "0")
    steps = ["runs/log-inputs", "MLmodel", "runs/outputs", "registered-models/create"]
    for step in steps if lost == "logged-models" else []:
        proxy.rule = lambda request, step=step: (503, b"", {}) if step in request.path else None
        with pytest.raises(SweeperError, match="503"):
            results.export(tmp_path / "out", arm="cnn", register=name)
    monkeypatch.setenv(RETRIES, "1")
    before = len(proxy.passed)

    def lose_once(request):
        is_first = not any(path.endswith(lost) for path in proxy.passed[before:])
        return request.path.endswith(lost) and is_first and request.pass_on() and (502, b"", {})

    proxy.rule = lose_once
    with suppress(SweeperError):  # MLflow's client sends only some requests again.
        results.export(tmp_path / "out", arm="cnn", register=name)
    uris = {results.export(tmp_path / "out", arm="cnn", register=name).registered for _ in "12"}
    client = mlflow.MlflowClient(proxy.uri, proxy.uri)
    (version,) = client.search_model_versions(f"name = '{name}'")
    assert uris == {f"models:/{name}/{version.version}"}
    exports = [client.get_experiment_by_name("Sweeper exports").experiment_id]
    (run,) = client.search_runs(exports, f"tags.copy_of = '{results.best(arm='cnn').run_id}'")
    (model,) = [each for each in client.search_logged_models(exports) if each.name == name]
    assert (model.status, model.source_run_id) == ("READY", run.info.run_id)
    assert version.source == model.artifact_location
