"""What a user learns of a trial that prints, stops or fails."""

import io
import json
import os
import sys
from pathlib import Path

import pytest
from mlflow import MlflowClient

import sweeper
from sweeper.cli import main
from sweeper.cli.leaderboard import print_conclusion
from sweeper.errors import SweeperError
from sweeper.results import Results
from sweeper.runtime.running import HEAD_BYTES, TAIL_BYTES, Transcript
from sweeper.tracking.sync import sync
from tests.support import opened, run_in_process, tiny_spec, toy_arm, trial_runs
from tests.toy_models import Linear


class Chatty(Linear):
    def forward(self, images):
        if self.training:
            print("step", int(self.steps))
            if self.note == "stop" and self.steps == 0:
                breakpoint()
        elif self.note == "early":
            raise KeyError(len(images))
        return super().forward(images)


def spec(**arms):
    search = {"trials": 1, "confirm": 0}
    return tiny_spec(arms=arms, search=search, training={"epochs": 2, "batch_size": 32})


@pytest.fixture(autouse=True)
def chatty(monkeypatch):
    """As a notebook would have it."""
    monkeypatch.setattr(sys.modules["__main__"], "Chatty", Chatty, raising=False)


def test_output_is_kept_across_a_resumption_and_a_failure_names_its_place(tmp_path, capsys):
    written = spec(a={"model": "__main__:Chatty", "note": "stop"}, b=toy_arm(fault="raise"))
    uri = f"sqlite:///{tmp_path / 'mlflow.db'}"
    with opened(tmp_path, written) as workspace:
        run_in_process(workspace, stop_after=1)
    with opened(tmp_path, written) as workspace:
        run_in_process(workspace)
        sync(workspace, uri, print, thorough=False)
    good, bad = workspace.trials.values()
    assert workspace.read(good, "output.txt").decode() == "".join(f"step {n}\n" for n in range(8))
    [run] = [run for run in trial_runs(uri, "tiny")[0] if run.info.run_name == "a-0"]
    assert "output.txt" in [file.path for file in MlflowClient(uri).list_artifacts(run.info.run_id)]

    said = capsys.readouterr().err
    assert said.count("A breakpoint was skipped (test_debugging.py, line") == 1
    assert bad.reason.startswith("ValueError: the model tripped (toy_models.py, line")
    assert str(workspace.path(bad, "traceback.txt")) in said
    with pytest.raises(SweeperError, match=r"Every trial of b failed.*the model tripped"):
        print_conclusion(Results(workspace.snapshot({})), False, "")
    assert "a-0" in capsys.readouterr().out


@pytest.mark.parametrize("chunks", [1, 7, 100])
def test_a_long_output_keeps_its_beginning_and_its_end(chunks):
    whole, transcript = bytes(range(251)) * 700, Transcript(b"")
    size = len(whole) // chunks
    for start in range(0, len(whole), size):
        with transcript.recording():
            os.write(1, whole[start : start + size])
    assert transcript.text.startswith(whole[:HEAD_BYTES] + b"\n[...")
    assert transcript.text.endswith(b"...]\n" + whole[-TAIL_BYTES:])
    assert len(transcript.text) < HEAD_BYTES + TAIL_BYTES + 100


@pytest.fixture
def debugged(tmp_path, monkeypatch, capsys):
    def run(typed, **options):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        Path("s.yaml").write_text(json.dumps(spec(a={"model": "__main__:Chatty", **options})))
        with pytest.raises(SystemExit) as exited:
            main(["run", "s.yaml", "--debug"])
        assert list(Path().iterdir()) == [Path("s.yaml")]
        return exited.value.code, capsys.readouterr().out

    return run


def test_debug_trains_here_and_stops_at_a_breakpoint(debugged, monkeypatch):
    stops = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: stops.append(sys._getframe(1).f_locals))
    status, printed = debugged("", note="stop")
    assert status == 0 and "step 7" in printed
    assert [len(stop["images"]) for stop in stops] == [32]


@pytest.mark.parametrize(
    ("options", "typed", "shown"),
    [
        ({"fault": "raise"}, "p scores.shape", "torch.Size([32, 10])"),
        ({"fault": "memory"}, "p self.fault", "(Pdb) 'memory'"),
        ({"note": "early"}, "p images.shape", "torch.Size([2, 1, 40, 40])"),
    ],
)
def test_debug_opens_the_debugger_in_the_users_frame(debugged, options, typed, shown):
    status, printed = debugged(f"{typed}\n", **options)
    assert status == 1 and shown in printed


def test_from_python_the_users_own_error_is_raised():
    with pytest.raises(ValueError, match=r"^the model tripped$"):
        sweeper.debug(spec(a=toy_arm(fault="raise")))
