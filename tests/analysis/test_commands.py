"""`compare`, `ensemble` and `export` as a user types them. `report` is tested with its page."""

import json

import pytest

from sweeper.cli import main


@pytest.fixture
def command(trained_home, capsys):
    def command(*arguments, status=0):
        with pytest.raises(SystemExit) as ended:
            main([*map(str, arguments), "--home", str(trained_home)])
        printed = capsys.readouterr()
        assert ended.value.code == status, printed.err
        return printed

    return command


def test_compare_prints_the_verdict_before_its_tables(command):
    printed = command("compare", "tiny").out
    order = ["test/affnist", "Each arm's winner,", "Differences in", "Warning:", "were chosen by"]
    assert sorted(order, key=printed.index) == order


def test_compare_as_json(command):
    plain = json.loads(command("compare", "tiny", "--metric", "test/clean", "--json").out)
    assert plain["metric"] == "test/clean"
    assert [arm["seeds"] for arm in plain["arms"]] == [2, 2, 2]
    assert len(plain["pairs"]) == 3
    assert list(plain["changes"]) == ["cnn", "own"]


@pytest.mark.parametrize(("flag", "mark"), [("--markdown", "| :-- |"), ("--latex", r"\toprule")])
def test_tables_for_a_paper_keep_their_warnings_on_stderr(command, flag, mark):
    printed = command("compare", "tiny", flag)
    assert printed.out.count(mark) == 5
    assert "Warning" not in printed.out
    assert "Warning: depth differs" in printed.err


def test_ensemble(command):
    plain = json.loads(command("ensemble", "tiny", "--size", 3, "--json").out)
    assert len(plain["members"]) == 3
    assert f"{plain['accuracy']:.2%}" in command("ensemble", "tiny", "--size", 3).out


def test_export_goes_to_a_folder_named_for_the_sweep(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plain = json.loads(command("export", "tiny", "--arm", "cnn", "--json").out)
    assert plain["model"] == "tiny-export/model"
    assert all((tmp_path / plain[key]).exists() for key in ("retrain", "ablation", "model"))
    assert "exists already" in command("export", "tiny", "--arm", "cnn", status=2).err


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("compare tny", "Did you mean 'tiny'"),
        ("compare tiny --json --latex", "Choose one of"),
        ("compare tiny --metric afnist", "Did you mean 'test/affnist'"),
        ("compare tiny --where dept=2", "Did you mean 'depth'"),
        ("compare tiny --where depth=99", "no config with depth=99"),
        ("ensemble tiny --size 99", "from 1 to 6"),
        ("export tiny --arm own", "--trust-code"),
        ("export tiny --arm cnn --register a'b", "use letters"),
    ],
)
def test_a_mistake_exits_with_2(command, arguments, complaint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = command(*arguments.split(), status=2)
    assert complaint in printed.err
    assert not printed.out
    assert not list(tmp_path.iterdir())


def test_methods_needs_mlflow_alone(command):
    text, latex = (command("methods", "tiny", *flags).out for flags in ([], ["--latex"]))
    assert text.count("\n") == 1 and "taken from the full grid" in text
    assert "failed (2 of own)" in text and r"failed (2 of \texttt{own})" in latex
