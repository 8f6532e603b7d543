import errno
import json
import os
import shutil
import sqlite3
import time
from contextlib import closing
from dataclasses import replace
from itertools import islice

import pytest
from alembic.script import ScriptDirectory
from mlflow import MlflowClient
from mlflow.store import db_migrations

import sweeper
from sweeper.errors import InputError, SweeperError
from sweeper.record.journal import Damage
from sweeper.record.locations import redact, tracking_location
from sweeper.record.migrations import FORMAT
from sweeper.record.trials import WEIGHTS
from sweeper.record.workspace import open_stored, open_workspace, read_stored
from sweeper.tracking.mirror import Mirror
from sweeper.tracking.mlflow_client import connect
from sweeper.tracking.sync import sync
from tests.support import (
    assert_mirrored_exactly,
    opened,
    run_in_process,
    tiny_spec,
    toy_arm,
    trial_runs,
)


@pytest.fixture(scope="module")
def empty_database(tmp_path_factory):
    path = tmp_path_factory.mktemp("mlflow") / "mlflow.db"
    connect(f"sqlite:///{path}")
    return path


@pytest.fixture
def uri(tmp_path, empty_database):
    (tmp_path / "home").mkdir()
    return f"sqlite:///{shutil.copy(empty_database, tmp_path / 'home')}"


@pytest.fixture
def home(tmp_path, uri):
    return tmp_path / "home"


def mirrored(home, uri, spec=None, stop_after=None):
    with opened(home, spec or tiny_spec()) as workspace:
        run_in_process(workspace, stop_after)
        sync(workspace, uri, pytest.fail, thorough=False)
    return workspace


def test_a_run_holds_the_whole_trial(home, uri):
    trial = mirrored(home, uri).trials["cnn-2"]
    runs, summary = trial_runs(uri, "tiny")
    run = next(run for run in runs if run.info.run_name == "cnn-2")
    params, tags, client = run.data.params, run.data.tags, MlflowClient(uri)
    assert (params["model"], params["width"], params["pooling"]) == ("cnn", "4", "max")
    assert float(params["training.lr"]) == trial.point["training.lr"]
    assert (tags["arm"], tags["stage"], tags["state"]) == ("cnn", "confirm", "complete")
    assert (tags["data"], tags["data_fingerprint"]) == ("mnist-sample", "fingerprint")
    assert json.loads(tags["config"])["training"]["epochs"] == 2
    assert run.data.metrics == trial.metrics | {"option/training.lr": trial.point["training.lr"]}
    curve = client.get_metric_history(run.info.run_id, "val/affnist")
    assert [(point.step, point.value) for point in curve] == [
        (point.step, point.metrics["val/affnist"]) for point in trial.curve
    ]
    assert WEIGHTS in [file.path for file in client.list_artifacts(run.info.run_id)]
    assert "spec.yaml" in [file.path for file in client.list_artifacts(summary.info.run_id)]


def test_a_mirror_cut_off_anywhere_catches_up_exactly(home, uri):
    spec = tiny_spec(search={"trials": 4, "keep": 1, "confirm": 1}, arms={"a": toy_arm()})
    for reports, writes in [(1, 9), (2, 1), (1, 0), (3, 2), (None, 1), (None, 9)]:
        with opened(home, spec) as workspace:
            run_in_process(workspace, reports)
            list(islice(Mirror(workspace, uri, pytest.fail).catch_up(), writes))
    assert_mirrored_exactly(uri, "tiny", 5)
    assert sweeper.load("tiny", tracking_uri=uri)._snapshot.trials == list(
        workspace.trials.values()
    )
    assert len(list((home / "artifacts").rglob(WEIGHTS))) == 2


def test_states_reach_mlflow_with_their_reasons(home, uri):
    arms = {"a": toy_arm(fault=["none", "nan", "raise"], training={"lr": 0.01})}
    mirrored(home, uri, tiny_spec(search={"sampler": "grid"}, arms=arms))
    found = {
        run.data.tags["state"]: (run.info.status, run.data.tags.get("reason"))
        for run in trial_runs(uri, "tiny")[0]
    }
    assert found["failed"][1].startswith("ValueError: the model tripped (toy_models.py, line ")
    assert found == {
        "complete": ("FINISHED", None),
        "diverged": ("FAILED", "the loss was nan by step 8"),
        "failed": ("FAILED", found["failed"][1]),
    }


def test_sync_closes_the_runs_of_a_killed_sweep(home, uri):
    mirrored(home, uri, stop_after=3)
    with open_stored(home, "tiny", print) as workspace:
        sync(workspace, uri, print, thorough=True)
    assert_mirrored_exactly(uri, "tiny", 2)
    results = sweeper.load("tiny", tracking_uri=uri)
    assert (results.state, list(results.table().state)) == (
        "interrupted",
        ["complete", "interrupted"],
    )


def test_a_run_made_twice_or_deleted_is_put_right(home, uri):
    mirrored(home, uri)
    client, (one, other, _) = MlflowClient(uri), trial_runs(uri, "tiny")[0]
    tags = {key: one.data.tags[key] for key in ("sweeper.role", "sweeper.trial")}
    client.create_run(one.info.experiment_id, one.info.start_time, tags, one.info.run_name)
    client.delete_run(other.info.run_id)
    for _ in range(2):
        mirrored(home, uri)
        assert_mirrored_exactly(uri, "tiny", 3)


def test_two_sweeps_never_share_an_experiment(home, uri, tmp_path):
    mirrored(home, uri)
    with pytest.raises(InputError, match="belongs to another sweep"):
        mirrored(tmp_path / "other", uri)
    assert_mirrored_exactly(uri, "tiny", 3)


def test_copies_of_a_workspace_neither_run_together_nor_mix(home, uri, tmp_path):
    mirrored(home, uri, stop_after=1)
    copy = shutil.copytree(home, tmp_path / "copy")
    with pytest.raises(InputError, match="already running from a copy"):
        mirrored(copy, uri)
    mirrored(home, uri)
    with pytest.raises(InputError, match="ran further"):
        mirrored(copy, uri)
    assert_mirrored_exactly(uri, "tiny", 3)


def test_a_deleted_experiment_names_the_way_out(home, uri):
    mirrored(home, uri)
    client = MlflowClient(uri)
    experiment_id = client.get_experiment_by_name("tiny").experiment_id
    client.delete_experiment(experiment_id)
    for attempt in (lambda: mirrored(home, uri), lambda: sweeper.load("tiny", tracking_uri=uri)):
        with pytest.raises(
            InputError, match=f"experiments restore --experiment-id {experiment_id}"
        ):
            attempt()
    client.restore_experiment(experiment_id)
    mirrored(home, uri)
    assert_mirrored_exactly(uri, "tiny", 3)


def test_a_moved_workspace_still_loads_its_models(home, uri, tmp_path):
    mirrored(home, uri)
    moved = home.rename(tmp_path / "moved here")
    assert not sweeper.load("tiny", home=moved).best().load_model().training


def test_damaged_weights_are_noticed_and_sync_mends_them(home, uri):
    workspace = mirrored(home, uri)
    for path in (home / "artifacts").rglob(WEIGHTS):
        torn = path.read_bytes()[:-4] + b"torn"
        path.unlink()  # It is one file with the workspace's, which must stay whole.
        path.write_bytes(torn)
    with pytest.raises(SweeperError, match=r"damaged.*sweeper sync tiny"):
        sweeper.load("tiny", home=home).best().load_model()
    sync(workspace, uri, print, thorough=True)
    assert not sweeper.load("tiny", home=home).best().load_model().training


def test_a_workspace_that_was_copied_without_its_weights_still_fills_mlflow(home, uri):
    notes = []
    with opened(home, tiny_spec()) as workspace:
        run_in_process(workspace)
        lost = workspace.path(workspace.trials["cnn-2"], WEIGHTS)
        lost.unlink()
        sync(workspace, uri, notes.append, thorough=False)
    assert notes == [f"{lost} is damaged or missing, so it is not mirrored."]
    assert len(trial_runs(uri, "tiny")[0]) == 3


def test_weights_are_stored_once_and_nothing_writes_through_the_link(home, uri, tmp_path):
    workspace = mirrored(home, uri)
    sync(workspace, uri, pytest.fail, thorough=True)
    trial = workspace.trials["cnn-2"]
    own = workspace.path(trial, WEIGHTS)
    [artifact] = [path for path in (home / "artifacts").rglob("*") if path.samefile(own)]
    assert artifact.name == WEIGHTS and not artifact.stat().st_mode & 0o222

    copy = shutil.copytree(home, tmp_path / "copy")  # which parts the two
    with open_stored(copy, "tiny", print) as copied:
        assert copied.path(trial, WEIGHTS).stat().st_nlink == 1
        sync(copied, f"sqlite:///{copy}/mlflow.db", pytest.fail, thorough=True)
        assert copied.path(trial, WEIGHTS).stat().st_nlink == own.stat().st_nlink == 2

    before = artifact.read_bytes()
    workspace.save(trial, {WEIGHTS: b"saved anew"})
    assert artifact.read_bytes() == before
    sync(workspace, uri, pytest.fail, thorough=False)
    (tmp_path / WEIGHTS).write_bytes(b"logged by hand")
    MlflowClient(uri).log_artifact(artifact.parents[1].name, tmp_path / WEIGHTS)
    assert (own.read_bytes(), artifact.read_bytes()) == (b"saved anew", b"logged by hand")


def test_weights_are_copied_where_they_cannot_be_linked(home, uri, monkeypatch):
    def refuse(*arguments, **keywords):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr(os, "link", refuse)
    mirrored(home, uri)
    assert {path.stat().st_nlink for path in home.rglob(WEIGHTS)} == {1}
    assert not sweeper.load("tiny", home=home).best().load_model().training


def test_a_newer_format_is_refused(home, uri):
    mirrored(home, uri)
    client = MlflowClient(uri)
    client.set_experiment_tag(
        client.get_experiment_by_name("tiny").experiment_id, "sweeper.format", FORMAT + 1
    )
    with pytest.raises(SweeperError, match="newer Sweeper"):
        sweeper.load("tiny", home=home)


def test_curves_longer_than_one_batch(home, uri):
    workspace = mirrored(home, uri)
    trial = workspace.trials["cnn-0"]
    longer = [trial.curve[0]._replace(step=1000 + n) for n in range(300)]
    workspace.save(replace(trial, curve=(*trial.curve, *longer)))
    sync(workspace, uri, print, thorough=False)
    run_id = sweeper.load("tiny", home=home).table().run_id[0]
    assert len(MlflowClient(uri).get_metric_history(run_id, "train/loss")) == 302


def test_a_query_creates_nothing(tmp_path):
    with pytest.raises(InputError, match="No sweep 'tiny'"):
        sweeper.load("tiny", home=tmp_path / "nowhere")
    assert not (tmp_path / "nowhere").exists()


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at http://me:s3cret@host:5000/x failed", "at http://***@host:5000/x failed"),
        ("postgresql://me:s3/c@ret@db/mlflow", "postgresql://***@db/mlflow"),
        ("https://s3cret@host", "https://***@host"),
        (
            "postgresql://db/x?user=me&password=s3cret&a=1",
            "postgresql://db/x?user=me&password=***&a=1",
        ),
        ("http://host:5000 and me@example.org", "http://host:5000 and me@example.org"),
    ],
)
def test_credentials_are_redacted(text, shown):
    assert redact(text) == shown


@pytest.mark.parametrize("reports", [1, 5])
def test_an_old_backup_overwrites_nothing(home, uri, tmp_path, reports):
    mirrored(home, uri, stop_after=reports)
    backup = shutil.copytree(home / "sweeps", tmp_path / "backup")
    mirrored(home, uri)
    shutil.rmtree(home / "sweeps")
    backup.rename(home / "sweeps")
    with open_stored(home, "tiny", print) as workspace, pytest.raises(InputError, match="lacks"):
        sync(workspace, uri, print, thorough=True)
    assert list(sweeper.load("tiny", tracking_uri=uri).table().state) == ["complete"] * 3
    assert len(list((home / "artifacts").rglob(WEIGHTS))) == 3


@pytest.mark.parametrize("torn", ["record", "checkpoint"])
def test_a_redone_trial_shows_its_new_values_only(home, uri, torn):
    mirrored(home, uri, stop_after=2 if torn == "record" else 1)
    (path,) = home.rglob("journal" if torn == "record" else "checkpoint-*")
    path.write_bytes(path.read_bytes()[:-9])
    trial = mirrored(home, uri).trials["cnn-0"]
    assert_mirrored_exactly(uri, "tiny", 3)
    run_id = sweeper.load("tiny", tracking_uri=uri).table().run_id[0]
    logged = MlflowClient(uri).get_metric_history(run_id, "cost/seconds")
    assert [point.value for point in logged] == [p.metrics["cost/seconds"] for p in trial.curve]


def test_an_outage_while_a_run_is_superseded_blocks_no_later_sync(home, uri, monkeypatch):
    mirrored(home, uri, stop_after=1)
    with open_workspace(home, "tiny", print) as workspace:
        [trial] = workspace.trials.values()
        workspace.save(replace(trial, curve=(), files={}, checkpoint=None, started=time.time()))
        with monkeypatch.context() as patch, pytest.raises(SweeperError, match="zero"):
            patch.setattr(MlflowClient, "delete_run", lambda *arguments: 1 / 0)
            sync(workspace, uri, pytest.fail, thorough=False)
        workspace.interrupt()
        sync(workspace, uri, pytest.fail, thorough=False)
    assert_mirrored_exactly(uri, "tiny", 1)


def test_a_database_uri_may_have_options(tmp_path):
    assert connect(f"sqlite:///{tmp_path / 'new.db'}?timeout=30").search_experiments()
    assert (tmp_path / "new.db").exists()


@pytest.fixture(scope="module")
def finished(tmp_path_factory, empty_database):
    """A mirrored sweep of three trials. It is left as it is."""
    home = tmp_path_factory.mktemp("finished")
    mirrored(home, f"sqlite:///{shutil.copy(empty_database, home)}")
    return home


@pytest.mark.parametrize("torn", ["a checkpoint's record", "an end's record", "long ago"])
def test_damage_does_not_excuse_an_old_backup(home, uri, torn):
    mirrored(home, uri, tiny_spec(arms={"a": toy_arm()}))
    journal = home / "sweeps/tiny/journal"
    lines = journal.read_bytes().splitlines()
    end = next(at for at, line in enumerate(lines) if b'"state":"complete"' in line)
    if torn == "long ago":
        journal.with_suffix(".damaged").write_bytes(b"\n".join([*lines[:3], b"torn", *lines[3:]]))
        journal.write_bytes(b"\n".join(lines[:end]))
    else:
        journal.write_bytes(b"\n".join(lines[: end + (torn == "an end's record")])[:-9])
    with open_stored(home, "tiny", print) as workspace, pytest.raises(InputError, match="lacks"):
        sync(workspace, uri, print, thorough=True)
    assert [run.data.tags["state"] for run in trial_runs(uri, "tiny")[0]] == ["complete"] * 3


def test_damage_explains_the_trial_whose_end_it_hit_and_no_other(finished, tmp_path):
    trials = read_stored(finished, "tiny").trials
    lines = (finished / "sweeps/tiny/journal").read_bytes().splitlines()
    for lost in trials:
        at = next(at for at, line in enumerate(lines) if b'"ended":%r' % lost.ended in line)
        line = lines[at]
        remains = [line[:-9], b"\0" * 60 + line[60:]] + [b"\0" * 60] * (lost is not trials[-1])
        for remnant in remains:
            (tmp_path / "copy").write_bytes(b"\n".join([*lines[:at], remnant, *lines[at + 1 :]]))
            damage = Damage(tmp_path / "copy")
            ends = {trial.key: int(1000 * trial.ended) / 1000 for trial in trials}
            assert [key for key in ends if damage.explains(key, ends[key])] == [lost.key]


def test_mlflow_itself_follows_a_copy_to_a_folder_of_any_name(finished, tmp_path):
    first = shutil.copytree(finished, tmp_path / "first")
    client = connect(tracking_location(home=first))
    run = client.get_run(sweeper.load("tiny", home=first).best().run_id).info
    client.create_registered_model("best")
    client.create_model_version("best", run.artifact_uri, run.run_id)
    copy = shutil.copytree(first, tmp_path / "why? a%20b #1")
    sweeper.load("tiny", home=copy)
    shutil.rmtree(first)
    client = MlflowClient(tracking_location(home=copy))
    assert WEIGHTS in [file.path for file in client.list_artifacts(run.run_id)]
    source = client.get_model_version_download_uri("best", "1")
    assert source == (copy / "artifacts/tiny" / run.run_id / "artifacts").as_uri()
    with open_stored(copy, "tiny", print) as workspace:
        sync(workspace, tracking_location(home=copy), pytest.fail, thorough=True)
    assert not sweeper.load("tiny", home=copy).best().load_model().training
    assert list(tmp_path.iterdir()) == [copy]


def with_schema(finished, folder, revision):
    home = shutil.copytree(finished, folder)
    with closing(sqlite3.connect(home / "mlflow.db")) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = ?", [revision])
    return home


def test_only_the_workspaces_own_database_is_upgraded(finished, tmp_path):
    earlier = ScriptDirectory(db_migrations.__path__[0]).get_revision("head").down_revision
    home = with_schema(finished, tmp_path / "home", earlier)
    shared = shutil.copy(home / "mlflow.db", tmp_path / "shared.db")
    assert len(sweeper.load("tiny", home=home).table()) == 3
    assert (home / f"mlflow.db.{earlier}.backup").exists()
    with pytest.raises(SweeperError, match="Back the database up and run `mlflow db upgrade`"):
        sweeper.load("tiny", tracking_uri=f"sqlite:///{shared}")


def test_a_database_of_a_later_mlflow_is_left_alone(finished, tmp_path):
    home = with_schema(finished, tmp_path / "home", "unheard0f")
    before = (home / "mlflow.db").read_bytes()
    with pytest.raises(InputError, match="Install a later MLflow"):
        sweeper.load("tiny", home=home)
    assert (home / "mlflow.db").read_bytes() == before
