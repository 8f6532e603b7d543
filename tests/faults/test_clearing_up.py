"""Deleting, renaming and pruning a sweep that a real MLflow server holds."""

import shutil
from itertools import count

import pytest
from mlflow import MlflowClient
from mlflow.entities import ViewType

import sweeper
from sweeper.errors import InputError, SweeperError
from sweeper.record.trials import WEIGHTS
from sweeper.record.workspace import open_stored, stored_names
from sweeper.tracking.sync import sync
from tests.housekeeping.support import afresh, assert_whole, experiments, files_in, spec_of, synced
from tests.support import run_without_ray

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("proxy")]


@pytest.fixture
def home(tmp_path, name, proxy, monkeypatch):
    """Holds a sweep of two configs, which the server has too."""
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", proxy.uri)
    run_without_ray(spec_of(name, trials=2, confirm=0), tmp_path / "home")
    synced(tmp_path / "home", name, proxy.uri)
    return tmp_path / "home"


@pytest.fixture
def artifacts(home, name, proxy, server_folder):
    """The sweep's folder on the server's disk."""
    experiment = MlflowClient(proxy.uri).get_experiment_by_name(name)
    return server_folder / "server/mlartifacts" / experiment.experiment_id


def active(proxy, name):
    return [each for each in experiments(proxy.uri, ViewType.ACTIVE_ONLY) if name in each]


def changes(name, home, uri):
    yield lambda: sweeper.delete(name, home=home, yes=True, any_owner=True)
    yield lambda: sweeper.rename(name, "new", home=home, yes=True)
    yield lambda: sweeper.prune(name, home=home, yes=True)
    yield lambda: afresh(spec_of(name), home, uri)


def test_the_server_follows_each_change(home, name, proxy, artifacts):
    new = f"{name}-new"
    sweeper.rename(name, new, home=home, yes=True)
    sweeper.prune(new, home=home, yes=True)
    assert_whole(home, new, proxy.uri)
    assert active(proxy, name) == [new] and len(list(artifacts.rglob(WEIGHTS))) == 1
    afresh(spec_of(new), home, proxy.uri)
    synced(home, new, proxy.uri)
    assert not files_in(artifacts) and not assert_whole(home, new, proxy.uri).trials
    sweeper.delete(new, home=home, yes=True)
    assert not active(proxy, name) and new not in experiments(proxy.uri)


def test_nothing_changes_while_it_is_down_and_an_outage_midway_loses_nothing(
    home, name, proxy, artifacts
):
    before, proxy.rule = files_in(home), lambda request: (503, b"down", {})
    for change in changes(name, home, proxy.uri):
        with pytest.raises(SweeperError, match="Nothing was changed"):
            change()
    requests = count()

    def down_from_the_second_file(request):
        if request.command == "DELETE" and next(requests):
            proxy.rule = lambda request: (503, b"down", {})
            return proxy.rule(request)

    proxy.rule = down_from_the_second_file
    with pytest.raises(SweeperError, match="503"):
        sweeper.delete(name, home=home, yes=True)
    assert files_in(home) == before and files_in(artifacts)
    proxy.rule = lambda request: None
    sweeper.delete(name, home=home, yes=True)
    assert not (files_in(artifacts) or active(proxy, name) or stored_names(home))


def test_files_that_the_server_will_not_remove_are_named(home, name, proxy, capsys):
    proxy.rule = lambda request: (403, b"no", {}) if request.command == "DELETE" else None
    sweeper.delete(name, home=home, yes=True)
    assert "MLflow keeps the files in mlflow-artifacts:/" in capsys.readouterr().err
    assert not active(proxy, name)


def test_what_another_workspace_wrote_is_left_alone(home, name, proxy, tmp_path):
    laptop, stranger = tmp_path / "laptop", tmp_path / "stranger"
    copy = shutil.copytree(home, tmp_path / "copy")
    with open_stored(home, name, print) as workspace:
        workspace.update_header(state="running")
        sync(workspace, proxy.uri, print, thorough=False)
    for change in (*changes(name, copy, proxy.uri), *changes(name, laptop, proxy.uri)):
        with pytest.raises(InputError, match=f"is running from .*{home}"):
            change()
    synced(home, name, proxy.uri)

    run_without_ray(spec_of(name, trials=1, confirm=0), stranger)
    for other in (copy, stranger, laptop):
        with pytest.raises(InputError, match=f"Nothing was deleted.*{home}"):
            afresh(spec_of(name), other, proxy.uri)
    sweeper.delete(name, home=copy, yes=True)
    sweeper.delete(name, home=stranger, yes=True, any_owner=True)
    with pytest.raises(InputError, match="--any-owner"):
        sweeper.delete(name, home=laptop, yes=True)
    assert not (stored_names(copy) or stored_names(stranger) or laptop.exists())
    assert_whole(home, name, proxy.uri)

    sweeper.delete(name, home=laptop, yes=True, any_owner=True)
    assert not active(proxy, name)
    synced(home, name, proxy.uri)
    assert_whole(home, name, proxy.uri)
