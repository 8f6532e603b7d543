"""Deleting, renaming, pruning and starting afresh, with the workspace's own MLflow."""

import io
import json
import shutil
from dataclasses import replace

import pytest
from mlflow import MlflowClient

import sweeper
from sweeper.errors import InputError, SweeperError
from sweeper.record.disk import size_of
from sweeper.record.stored_spec import read_given_or_stored
from sweeper.record.trials import FOLDER, WEIGHTS
from sweeper.record.workspace import open_stored, open_workspace, read_stored, stored_names
from sweeper.runtime.housekeeping import needed_weights
from sweeper.spec.metrics import PARAMS
from sweeper.tracking.sync import sync
from tests.housekeeping.support import (
    afresh,
    assert_whole,
    experiments,
    files_in,
    spec_of,
    synced,
    uri_of,
)
from tests.programs import support as programs
from tests.releases.stored import HERE, recorded, unpacked
from tests.support import run_without_ray, trial_runs

CHANGES = [("delete", "tiny"), ("rename", "tiny", "new"), ("prune", "tiny")]
CHANGES += [("run", "tiny", "--fresh", "--trust-code")]


def outcome(snapshot):
    """The same for any two runs of a spec."""
    return {t.key: (t.config_id, t.seed, t.metrics["val/clean"]) for t in snapshot.trials}


def answer(monkeypatch, text):
    terminal = io.StringIO(text)
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stdin", terminal)


@pytest.mark.parametrize("arguments", CHANGES, ids=lambda each: each[0])
def test_nothing_changes_without_a_yes_or_while_it_runs(arguments, home, command, monkeypatch):
    before = files_in(home)
    status, said = command(*arguments)
    assert status == 2 and "--yes" in said and " trials" in said
    for reply in ("n\n", "\n", ""):
        answer(monkeypatch, reply)
        assert command(*arguments)[0] == 1
    with open_workspace(home, "tiny", print):
        status, said = command(*arguments, "--yes")
    assert status == 2 and "already running" in said
    assert files_in(home) == before


def test_delete_frees_the_disk_and_the_name_and_spares_the_rest(home, command, monkeypatch):
    run_without_ray(spec_of("tiny-2", trials=1), home, mirrored=True)
    client = MlflowClient(uri_of(home))
    client.create_run(client.get_experiment_by_name("tiny").experiment_id)
    deleted_by_hand = trial_runs(uri_of(home), "tiny-2")[0][0].info.run_id
    client.delete_run(deleted_by_hand)
    size = size_of([home / "sweeps/tiny", home / "artifacts/tiny"])
    answer(monkeypatch, "y\n")
    status, said = command("delete", "tiny")
    assert status == 0 and "4 trials" in said and "6 runs" in said
    assert "1 of the runs did not come from Sweeper" in said and f"{size / 1024:.1f} KiB" in said
    assert [path.name for path in home.glob("*/*")] == ["tiny-2", "tiny-2"]
    assert experiments(uri_of(home)) == ["tiny-2"] and client.get_run(deleted_by_hand)
    assert_whole(home, "tiny-2")
    assert command("delete", "tiny", "--yes")[0] == 2
    run_without_ray(spec_of(trials=1), home, mirrored=True)
    assert len(assert_whole(home, "tiny").trials) == 2


@pytest.mark.parametrize("name", ["..", ".", "", "a/b", "../sweeps/tiny", "*", ".trash", "link"])
def test_a_name_reaches_nothing_but_a_sweep(name, home, command):
    (home / "sweeps/link").symlink_to(home / "sweeps/tiny")
    before = files_in(home)
    for arguments in (["delete", name], ["prune", name], ["rename", name, "new"]):
        assert command(*arguments, "--yes")[0] == 2
    assert command("rename", "tiny", name, "--yes")[0] == 2
    with pytest.raises(InputError):
        afresh(spec_of(name), home)
    assert files_in(home) == before


def test_links_within_a_sweep_are_not_followed(home, tmp_path):
    (tmp_path / "precious").write_bytes(bytes(10**6))
    (home / "sweeps/tiny/trials/a-0/link").symlink_to(tmp_path)
    assert size_of([home / "sweeps"]) < 10**6
    sweeper.delete("tiny", home=home, yes=True)
    assert (tmp_path / "precious").exists()


HARM = {
    "folder removed": lambda home, client, found: shutil.rmtree(home / "sweeps/tiny"),
    "journal ruined": lambda home, client, found: (home / "sweeps/tiny/journal").write_text("?"),
    "deleted in MLflow": lambda home, client, found: client.delete_experiment(found),
    "renamed in MLflow": lambda home, client, found: client.rename_experiment(found, "Table 2"),
}


@pytest.mark.parametrize("harm", HARM)
def test_what_is_left_of_a_sweep_can_be_deleted(harm, home):
    client = MlflowClient(uri_of(home))
    HARM[harm](home, client, client.get_experiment_by_name("tiny").experiment_id)
    sweeper.delete("tiny", home=home, yes=True)
    assert not experiments(uri_of(home)) and not list(home.glob("*/*"))


def test_deleting_a_copy_leaves_the_original(home, tmp_path):
    shutil.copytree(home / "sweeps/tiny", home / "sweeps/backup")
    with pytest.raises(InputError, match="is a copy of the sweep 'tiny'"):
        sweeper.rename("backup", "new", home=home, yes=True)
    sweeper.delete("backup", home=home, yes=True)
    for name, left_out in (("whole", ()), ("partial", ["artifacts"])):
        copy = shutil.copytree(home, tmp_path / name, ignore=shutil.ignore_patterns(*left_out))
        sweeper.delete("tiny", home=copy, yes=True)
        assert not experiments(uri_of(copy)) and not list(copy.glob("*/*"))
    assert_whole(home, "tiny")


def test_deleting_a_backup_from_before_a_rename_leaves_the_renamed_sweep(home, tmp_path):
    shutil.copytree(home / "sweeps/tiny", tmp_path / "backup")
    sweeper.rename("tiny", "new", home=home, yes=True)
    shutil.move(tmp_path / "backup", home / "sweeps/tiny")
    sweeper.delete("tiny", home=home, yes=True)
    assert stored_names(home) == experiments(uri_of(home)) == ["new"]
    assert_whole(home, "new")


def test_a_rename_leaves_the_name_that_was_given_in_mlflow(home, command):
    client = MlflowClient(uri_of(home))
    client.rename_experiment(client.get_experiment_by_name("tiny").experiment_id, "Table 1/2")
    status, said = command("rename", "tiny", "new", "--yes")
    assert status == 0 and "keeps the name that it was given there" in said
    assert experiments(uri_of(home)) == ["Table 1/2"]
    assert_whole(home, "new")


def test_a_registered_model_keeps_its_sweep_and_outlasts_a_rename_and_a_prune(home, tmp_path):
    client, (run, *_) = MlflowClient(uri_of(home)), trial_runs(uri_of(home), "tiny")[0]
    model = client.create_logged_model(run.info.experiment_id, "digits", run.info.run_id)
    (tmp_path / "MLmodel").write_text("{}")
    client.log_model_artifacts(model.model_id, str(tmp_path))
    client.create_registered_model("digits")
    client.create_model_version("digits", model.artifact_location)
    sweeper.rename("tiny", "new", home=home, yes=True)
    sweeper.prune("new", home=home, yes=True)
    with pytest.raises(InputError, match="models:/digits/1"):
        sweeper.delete("new", home=home, yes=True)
    with pytest.raises(InputError, match="models:/digits/1"):
        afresh(spec_of("new"), home)
    assert len(list(home.rglob("MLmodel"))) == 1
    client.delete_registered_model("digits")
    sweeper.delete("new", home=home, yes=True)
    assert not experiments(uri_of(home)) and not list(home.glob("*/*"))


def test_a_renamed_sweep_goes_on_as_if_nothing_had_happened(home, command, tmp_path):
    run_ids = sweeper.load("tiny", home=home).best().run_ids
    assert command("rename", "tiny", "new", "--yes")[0] == 0
    assert stored_names(home) == experiments(uri_of(home)) == ["new"]
    results = sweeper.load("new", home=home)
    assert (results.name, results.spec["name"], results.best().run_ids) == ("new", "new", run_ids)
    assert results.best().load_model(trust_code=True)
    assert command("best", "tiny")[0] == 2

    by_name = read_given_or_stored("new", ["search.trials=4"], home, trust_code=True)
    extended = run_without_ray(by_name.spec, home, mirrored=True)
    run_without_ray(spec_of(), home, mirrored=True)  # The old name is free.
    assert outcome(extended) == outcome(run_without_ray(spec_of(trials=4), home, mirrored=True))
    assert "exists already" in command("rename", "new", "tiny", "--yes")[1]
    sweeper.delete("tiny", home=home, yes=True)
    assert_whole(home, "new")


def test_a_name_that_mlflow_has_is_not_free(home):
    client = MlflowClient(uri_of(home))
    client.delete_experiment(client.create_experiment("theirs"))
    with pytest.raises(InputError, match="a deleted experiment called 'theirs'"):
        sweeper.rename("tiny", "theirs", home=home, yes=True)
    for change in (sweeper.delete, lambda name, **rest: afresh(spec_of(name), home)):
        with pytest.raises(InputError, match="belongs to another sweep or program"):
            change("theirs", home=home, yes=True)
    assert experiments(uri_of(home)) == ["theirs", "tiny"]


@pytest.mark.parametrize("version", [1, 2])
def test_a_sweep_of_a_release_is_renamed_pruned_resumed_and_deleted(version, own_folder):
    for images in HERE.glob("*.npz"):
        shutil.copy(images, own_folder)
    home, sweeps = (
        unpacked(version, "sweeps", own_folder / "runs"),
        recorded(version, "sweeps.json"),
    )
    shipped = [name for name in sweeps if not read_stored(home, name).sweep.user_code]
    name = next(name for name in shipped if name != "attacked")
    sweeper.rename(name, "new", home=home, yes=True)
    sweeper.prune("new", home=home, yes=True)
    after = run_without_ray(read_given_or_stored("new", [], home, False).spec, home, mirrored=True)
    assert {t.key: [t.contestant, t.config_id, t.seed] for t in after.trials} == {
        key: names for key, (*names, _) in sweeps[name]["finished"].items()
    }
    assert_whole(home, "new")
    sweeper.delete("new", home=home, yes=True)
    assert experiments(uri_of(home)) == stored_names(home) == sorted(sweeps.keys() - {name})
    assert not (home / "artifacts" / name).exists()


def test_a_fresh_start_keeps_nothing_of_the_old_sweep(home):
    old, spec = read_stored(home, "tiny"), spec_of(trials=1, seed=5)
    afresh(spec, home)
    run_without_ray(spec, home, mirrored=True)
    assert assert_whole(home, "tiny").header.id != old.header.id
    assert len(list(home.rglob(WEIGHTS))) == 2 * 2 and experiments(uri_of(home)) == ["tiny"]


@pytest.mark.parametrize(
    "override",
    [
        "search.trails=2",
        "arms.a.model=missing:Net",
        "data.train={set: own, path: nowhere}",
        "training.weights=HOME/sweeps/tiny/trials/a-0/weights.safetensors",
    ],
)
def test_a_bad_spec_is_refused_before_anything_goes(override, home, command):
    before, override = files_in(home), override.replace("HOME", str(home))
    status, said = command("run", "tiny", "--fresh", "--yes", "--trust-code", "--set", override)
    assert status == 2 and "removes" not in said
    assert files_in(home) == before


def test_a_fresh_start_spares_what_the_spec_names_by_a_path_with_spaces(home, tmp_path):
    (tmp_path / "my runs").symlink_to(home)
    weights = f"{tmp_path}/my runs/sweeps/tiny/trials/a-0/{WEIGHTS}"
    for arm in ({"start": weights}, {"command": f'sh train.sh --start "{weights}"'}):
        with pytest.raises(InputError, match="`--fresh` would delete"):
            afresh(spec_of() | {"arms": {"a": arm}}, home)


def test_pruning_changes_no_result_and_an_extension_has_a_winner_with_weights(home, command):
    before = sweeper.load("tiny", home=home)
    vote, verdict = before.ensemble("val/clean", size=4).sentence, before.compare().sentences
    lost = before.table().query(f"config_id != '{before.best().config_id}'").iloc[0]
    status, said = command("prune", "tiny", "--yes")
    assert status == 0 and "weights of 2 trials" in said
    assert len(list(home.rglob(WEIGHTS))) == 2 * 2
    assert "no weights to spare" in command("prune", "tiny")[1]
    assert command("sync", "tiny")[0] == 0
    assert command("score", "tiny", "{name: tilted, set: rotated}", "--trust-code")[0] == 0

    after = sweeper.load("tiny", home=home)
    assert (after.ensemble("val/clean", size=4).sentence, after.compare().sentences) == (
        vote,
        verdict,
    )
    assert len(after.ensemble("val/tilted", size=2).members) == 2
    with pytest.raises(SweeperError, match=r"dropped by `sweeper prune`.*To retrain"):
        after.best(where={"training.lr": lost["training.lr"]}).load_model(trust_code=True)

    run_without_ray(spec_of(trials=8), home, mirrored=True)
    sweeper.prune("tiny", home=home, yes=True)
    best = sweeper.load("tiny", home=home).best()
    assert best.config_id != before.best().config_id
    assert all(best.load_model(run_id, trust_code=True) for run_id in best.run_ids)
    assert {t.config_id for t in assert_whole(home, "tiny").trials if t.has_weights} == {
        best.config_id
    }


def test_every_winner_keeps_its_weights_and_so_does_what_could_still_win(home):
    stored = read_stored(home, "tiny")
    sweep = stored.header.sweep
    search = sweep.search.model_copy(update={"repeats": 2})
    sweep = sweep.model_copy(update={"objectives": ["val/clean", PARAMS], "search": search})
    configs = {
        "best": (0, 0.9, 50, "complete"),
        "beaten": (0, 0.8, 60, "complete"),
        "smallest": (0, 0.7, 10, "complete"),
        "to be retried": (0, 0.6, 70, "failed"),
        "to be resumed": (0, 0.6, 70, "interrupted"),
        "diverged": (0, 0.6, 70, "diverged"),
        "best of its search": (1, 0.5, 90, "complete"),
    }
    trials = []
    for name, (index, score, params, state) in configs.items():
        for repeat, ending in enumerate(["complete", state]):
            metrics = {"val/clean": score, PARAMS: params}
            own = {"config_id": name, "search": index, "metrics": metrics, "state": ending}
            trials.append(replace(stored.trials[0], number=len(trials), seed=repeat, **own))
    header = stored.header.model_copy(update={"sweep": sweep})
    needed = needed_weights(replace(stored, header=header, trials=trials))
    assert {t.config_id for t in trials if t.key not in needed} == {"beaten", "diverged"}


def test_a_programs_folders_are_pruned_and_it_is_listed_without_data(home, command, own_folder):
    programs.write(
        "loop.py",
        """
        def train(x, trial):
            (trial.folder / "model").write_text(str(x))
            return {"val/loss": x}
        """,
    )
    programs.run(programs.spec_of({"function": "loop:train", "x": programs.X}, trials=2))
    shutil.move(programs.HOME / "sweeps/own", home / "sweeps")
    assert "not in this MLflow: own (" in command("list")[1]
    synced(home, "own")
    sweeper.prune("own", home=home, yes=True)
    stored = assert_whole(home, "own")
    assert [t for t in stored.trials if FOLDER in t.files] == stored.winner("a").search
    assert {path.stat().st_nlink for path in home.rglob(FOLDER)} == {2}
    sweeper.delete("tiny", home=home, yes=True)
    assert "data" not in command("list")[1].splitlines()[0]


def test_the_list_counts_shared_files_once(home, command):
    files = files_in(home / "sweeps") | files_in(home / "artifacts")
    twice = sum(map(len, files.values())) + (home / "sweeps/tiny/holder").stat().st_size
    assert json.loads(command("list", "--json")[1])[0]["size"] == twice
    command("sync", "tiny")  # which joins what copying the workspace has parted
    weights = sum(len(content) for path, content in files.items() if path.name == WEIGHTS)
    size = json.loads(command("list", "--json")[1])[0]["size"]
    assert size == pytest.approx(twice - weights / 2, abs=weights / 16)
    assert f"{size / 1024:.1f} KiB" in command("list")[1]


def test_a_sweep_that_was_just_killed_can_be_renamed(home):
    with open_stored(home, "tiny", print) as workspace:
        workspace.update_header(state="running")
        sync(workspace, uri_of(home), print, thorough=False)
    sweeper.rename("tiny", "new", home=home, yes=True)
    assert assert_whole(home, "new").header.state == "interrupted"
