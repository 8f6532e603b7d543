"""What a release stored opens whole, and goes on to the end that the release would have reached."""

import pytest

import sweeper
from sweeper.record.journal import read_journal
from sweeper.record.migrations import FORMAT
from sweeper.record.workspace import open_workspace, read_stored
from sweeper.tracking.reader import read_sweep
from tests.releases.stored import cases, recorded, unpacked
from tests.releases.test_curves import TOLERANCE
from tests.support import assert_mirrored_exactly, run_without_ray

SWEEPS = list(cases("sweeps.json"))


@pytest.mark.parametrize(("version", "name"), SWEEPS)
def test_the_journal_and_mlflow_hold_all_that_the_release_stored(version, name, tmp_path):
    home, released = unpacked(version, "sweeps", tmp_path), recorded(version, "sweeps.json")[name]
    journal = (home / "sweeps" / name / "journal").read_bytes()
    local, mirrored = read_stored(home, name), read_sweep(name, f"sqlite:///{home}/mlflow.db")
    assert (local.header, local.trials) == (mirrored.header, mirrored.trials)
    assert [trial.key for trial in local.trials] == list(released["stored"])
    for trial in local.trials:
        contestant, state, points, metrics = released["stored"][trial.key]
        assert (trial.contestant, trial.state, len(trial.curve)) == (contestant, state, points)
        assert metrics.items() <= trial.metrics.items()
        assert all(local.read(trial, file) for file in trial.files)
    assert set(released["columns"]) <= set(sweeper.load(name, home=home).table())
    assert (home / "sweeps" / name / "journal").read_bytes() == journal


@pytest.mark.parametrize(("version", "name"), [each for each in SWEEPS if each[1] != "attacked"])
def test_an_interrupted_sweep_ends_as_it_would_have(version, name, users_folder, capsys):
    home = unpacked(version, "sweeps", users_folder / "runs")
    released, before = recorded(version, "sweeps.json")[name], read_stored(home, name)
    after = run_without_ray(released["spec"], home, mirrored=True)
    assert "resumes after" in capsys.readouterr().err
    assert after.header.extensions == before.header.extensions
    assert {
        t.key: [t.contestant, t.config_id, t.seed, [p.metrics["train/loss"] for p in t.curve]]
        for t in after.trials
    } == {
        key: [*names, pytest.approx(losses, rel=TOLERANCE)]
        for key, (*names, losses) in released["finished"].items()
    }
    uri = f"sqlite:///{home}/mlflow.db"
    assert_mirrored_exactly(uri, name, len(after.trials))
    assert read_sweep(name, uri).trials == after.trials == read_stored(home, name).trials


def test_a_release_meets_a_header_that_it_refuses_before_any_trial_that_it_cant_read(tmp_path):
    journal = unpacked(2, "sweeps", tmp_path) / "sweeps/frozen/journal"
    released = len(read_journal(journal)[0])
    with open_workspace(tmp_path, "frozen", print) as workspace:
        workspace.save(workspace.trials["own-0"])
    header, trial = read_journal(journal)[0][released:]
    assert header["header"]["format"] == trial["trial"]["format"] == FORMAT
