"""`check` refuses what `run` would."""

import pytest

from sweeper.cli import main
from sweeper.spec.document import to_yaml
from tests.support import tiny_spec


@pytest.fixture
def check(tmp_path, trained_home, capsys):
    def run(spec, *flags):
        (tmp_path / "spec.yaml").write_text(to_yaml(spec))
        places = ["--home", str(trained_home), "--data", str(tmp_path)]
        with pytest.raises(SystemExit) as ended:
            main(["check", str(tmp_path / "spec.yaml"), *places, *flags])
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        ({"train": "mnist"}, "SWEEPER_MIRROR=off forbids"),
        ({"train": "mnist-sample", "score": "usps"}, "SWEEPER_MIRROR=off forbids"),
        ({"train": "mnist-sample", "score": "affnist-official"}, "no published checksum"),
        (
            {"train": "mnist", "score": {"name": "n", "path": "night.npz"}},
            "night.npz does not exist",
        ),
    ],
)
def test_a_missing_file(check, data, complaint):
    status, _, notes = check(tiny_spec("new", data=data))
    assert (status, complaint in notes) == (2, True), notes


def test_a_file_that_run_would_download_is_left_alone(check, monkeypatch, tmp_path):
    monkeypatch.setenv("SWEEPER_MIRROR", "http://127.0.0.1:9")
    status, text, _ = check(tiny_spec("new", data={"train": "mnist"}))
    assert (status, "`sweeper data mnist` downloads it" in text) == (0, True)
    assert not (tmp_path / "mnist").exists()


def test_a_change_that_cannot_resume(check):
    status, _, notes = check(tiny_spec())
    assert (status, "arms.own: removed" in notes) == (2, True)


def test_contestants_and_idle_settings_are_shown(check):
    flags = ["--set", "arms.cnn.norm={vary: [batch, none]}", "--set", "training.momentum=0.5"]
    status, text, notes = check(tiny_spec("new"), *flags)
    assert (status, "cnn (cnn): 2 contestants, each with up to 2 configs" in text) == (0, True)
    assert "arms.cnn.training.momentum has no effect" in notes
