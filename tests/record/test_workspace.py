import errno
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweeper.errors import InputError, SweeperError
from sweeper.record import journal
from sweeper.record.migrations import FORMAT
from sweeper.record.trials import WEIGHTS
from sweeper.record.workspace import open_stored, open_workspace
from tests.support import opened, run_in_process, tiny_spec, toy_arm

SPEC = tiny_spec(arms={"a": toy_arm(dropout=0.2)})


def outcome(workspace):
    return {
        key: (t.state, t.seed, t.point, [e.step for e in t.curve], workspace.read(t, WEIGHTS))
        for key, t in workspace.trials.items()
    }


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    home = tmp_path_factory.mktemp("finished")
    with opened(home, SPEC) as workspace:
        run_in_process(workspace)
        return home, outcome(workspace)


def test_what_is_read_back_is_what_was_saved(tmp_path):
    with opened(tmp_path, SPEC | {"training": {"epochs": 4}}) as workspace:
        run_in_process(workspace, stop_after=7)
    with open_workspace(tmp_path, "tiny", pytest.fail) as again:
        assert (again.header, again.trials) == (workspace.header, workspace.trials)
    assert [len(trial.curve) for trial in again.trials.values()] == [4, 3]


@settings(max_examples=12)
@given(where=st.floats(0, 1), torn=st.booleans())
def test_a_damaged_journal_loses_no_trial(finished, tmp_path_factory, where, torn):
    home = shutil.copytree(finished[0], tmp_path_factory.mktemp("copy") / "home")
    path = home / "sweeps/tiny/journal"
    content = path.read_bytes()
    first_header = content.index(b"\n", 1) if torn else 0
    cut = first_header + int(where * (len(content) - first_header - 1))
    path.write_bytes(content[:cut] if torn else content[:cut] + b"\0" + content[cut + 1 :])
    if not torn and content[cut : cut + 1] == b"\n":
        return
    with opened(home, SPEC) as workspace:
        run_in_process(workspace)
        assert outcome(workspace) == finished[1]


def test_a_torn_record_is_reported_once(finished, tmp_path):
    home, notes = shutil.copytree(finished[0], tmp_path / "home"), []
    with (home / "sweeps/tiny/journal").open("ab") as file:
        file.write(b'\n1234abcd {"trial": {"ar')
    for _ in range(2):
        with open_stored(home, "tiny", notes.append) as workspace:
            assert outcome(workspace) == finished[1]
    assert len(notes) == 1
    assert "torn or damaged record" in notes[0]


def test_a_torn_checkpoint_restarts_its_trial_alone(finished, tmp_path, capsys):
    with opened(tmp_path, SPEC) as workspace:
        run_in_process(workspace, stop_after=3)
    (checkpoint,) = tmp_path.glob("sweeps/tiny/trials/a-1/checkpoint*")
    checkpoint.write_bytes(checkpoint.read_bytes()[:100])
    with opened(tmp_path, SPEC) as workspace:
        run_in_process(workspace)
        assert outcome(workspace) == finished[1]
    assert "checkpoint of a-1 is torn" in capsys.readouterr().err
    assert not list(tmp_path.rglob("checkpoint*"))


def test_a_sweep_has_one_writer(tmp_path):
    with opened(tmp_path, SPEC), pytest.raises(InputError, match=r"already running.*process \d+"):
        open_workspace(tmp_path, "tiny", print).__enter__()


def test_without_flock_a_dead_nodes_lock_is_named(tmp_path, monkeypatch):
    killed_elsewhere = f"""
import errno, fcntl, os, pathlib, platform, socket
def flock(*arguments): raise OSError(errno.ENOSYS, "no flock")
fcntl.flock, platform.node, socket.gethostname = flock, lambda: "node7", lambda: "node7"
from sweeper.record.workspace import open_workspace
with open_workspace(pathlib.Path({str(tmp_path)!r}), "tiny", print): os._exit(0)
"""
    subprocess.run([sys.executable, "-c", killed_elsewhere], check=True)
    monkeypatch.setattr("fcntl.flock", Mock(side_effect=OSError(errno.ENOSYS, "no flock")))
    with pytest.raises(InputError, match=r"on node7.*without flock") as refused:
        open_workspace(tmp_path, "tiny", print).__enter__()
    Path(str(refused.value).rpartition(" delete ")[2].rstrip(".")).unlink()
    with open_workspace(tmp_path, "tiny", print) as workspace:
        assert workspace.is_new


def test_a_newer_format_is_refused(finished, tmp_path):
    home = shutil.copytree(finished[0], tmp_path / "home")
    journal.append_entry(home / "sweeps/tiny/journal", {"header": {"format": FORMAT + 1}})
    with pytest.raises(SweeperError, match="newer Sweeper"):
        open_stored(home, "tiny", print).__enter__()
