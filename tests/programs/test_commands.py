"""Arms with a `command`."""

import io
import json
import os
import subprocess
import sys
import tarfile
import uuid
from pathlib import Path

import pytest

import sweeper
from sweeper import InputError, SweeperError
from sweeper.cluster import uploads
from sweeper.programs import folder
from sweeper.programs.command import arguments
from sweeper.record.stored_spec import read_given_or_stored
from sweeper.spec.resolve import resolve
from sweeper.user_code import scripts
from tests.programs.support import HOME, X, curve_of, output_of, run, spec_of, stored, write
from tests.support import processes_marked

pytestmark = pytest.mark.usefixtures("own_folder")
LOSS = r"loss ([\d.]+)"


def shell(source, words="", **options):
    write("train.sh", source)
    return {"command": f"sh train.sh {words}", **options}


@pytest.mark.parametrize(
    ("command", "options", "expected"),
    [
        ("t --seed {seed}", {"batch-size": 8}, "t|--seed|7|--batch-size|8"),
        ("t o.lr={o.lr} amp={amp}", {"o.lr": -1e-5, "amp": False}, "t|o.lr=-0.00001|amp=false"),
        ("t", {"on": True, "off": False, "none": None, "-j": 0}, "t|--on|-j|0"),
        ("t {a} b={a}", {"a": [1, 2], "c": [3, 4], "d": "-x"}, "t|1|2|b=[1,2]|--c|3|4|--d=-x"),
        ("t ${a} {{a}} '{b: 1}' \\ u", {"a": "{seed}"}, "t|${a}|{a}|{b: 1}|u|--a|{seed}"),
    ],
)  # fmt: skip
def test_options_take_the_forms_that_scripts_expect(command, options, expected):
    assert arguments(command, options, seed=7) == expected.split("|")


def test_a_value_stays_one_argument_and_meets_no_shell():
    write("echo.py", "import json, sys; print(json.dumps(sys.argv[1:])); print('loss 1')")
    text = """a b 'c" $(touch made) `touch made`; touch made > x {seed} \\"""
    arm = {"command": "python echo.py {model} text={model}", "model": text, "loss": "my:name"}
    (trial,) = run(spec_of(arm, LOSS))
    assert json.loads(output_of(trial).splitlines()[1]) == [
        text,
        f"text={text}",
        "--loss",
        "my:name",
    ]
    assert not Path("made").exists()


@pytest.mark.parametrize(
    ("arm", "message"),
    [
        ({"command": "t {rl}", "rl2": 1}, r"\{rl\} is no option of the arm. Did you mean 'rl2'"),
        ({"command": "t && u"}, "no shell runs it, so `&&`"),
        ({"command": "t > log"}, "no shell runs it, so `>`"),
        ({"command": "A=1 t"}, "with `env A=1"),
        ({"command": "t 'open"}, "no closing quotation"),
        ({"command": " "}, "give a program"),
        ({"command": None}, "write it as text"),
        ({"command": "t", "gpus": 2}, r"arms\.a\.gpus: \{gpus\} is Sweeper's own"),
        (
            {"command": "sh -c 't {x}'", "x": ["a", "$(b)"]},
            r"would run the value '\$\(b\)' as code",
        ),
        ({"command": "t", "a b": 1}, "an option's name"),
    ],
)
def test_a_mistake_in_the_command_is_named(arm, message):
    with pytest.raises(InputError, match=message):
        resolve(spec_of(arm))


@pytest.mark.parametrize("pattern", ["loss", "(a)(b)", "loss ("])
def test_a_pattern_needs_one_group(pattern):
    with pytest.raises(InputError, match=r"metrics\.val/loss\.pattern: "):
        resolve(spec_of({"command": "t"}, pattern))


def test_a_name_that_mlflow_would_refuse_is_refused_at_once():
    with pytest.raises(InputError, match="'val/acc@1' can't be a metric's name"):
        resolve(spec_of({"command": "t"}, metrics={"val/acc@1": {"goal": "max"}}))


def test_any_names_survive_being_stored_and_widened():
    options = {"opt": "sgd", "opt.a.b": [1, 2], "lr.min": 1, "lr.max": 2, "training.loss": "a:b"}
    spec = spec_of(
        {"command": "echo loss 1", **options}, LOSS, start_from={"arm": "a", "opt.a.b": 2}
    )
    sweep = resolve(spec)
    assert resolve(sweep.as_spec()).contestants == sweep.contestants
    assert [trial.point for trial in run(spec)] == [{"opt.a.b": 2}]
    spec["arms"]["a"]["opt.a.b"], spec["search"]["trials"] = [1, 2, 3], 3
    assert sorted(trial.point["opt.a.b"] for trial in run(spec)) == [1, 2, 3]


def test_progress_bars_colours_and_per_cent_are_read_as_a_person_would():
    source = r"""
        for accuracy in 50 93.5; do
            printf '\raccuracy 1%%\raccuracy 2%%\r\033[32maccuracy \033[1m%s%%\033[0m\n' $accuracy
        done
        printf 'test 0.9\nloss 2\nloss 1e-4'
    """
    metrics = {
        "val/accuracy": {"goal": "max", "unit": "share", "pattern": r"accuracy (\S+)"},
        "test/loss": {"goal": "min", "pattern": r"test (\S+)"},
    }
    searched, confirmed = run(spec_of(shell(source), LOSS, metrics, confirm=1))
    assert curve_of(searched, "val/accuracy") == [(1, 0.5), (2, 0.935)]
    assert curve_of(searched) == [(1, 2), (2, 1e-4)]
    assert searched.metrics["val/loss"] == 1e-4
    assert (searched.metrics.get("test/loss"), confirmed.metrics["test/loss"]) == (None, 0.9)


@pytest.mark.parametrize(
    ("printed", "metrics", "message"),
    [
        ("Loss: 3", {}, r"matched no line that it printed\. Its last lines were:\n.*Loss: 3"),
        ("train loss 1\nval loss 2", {}, "with and without the word 'train' or 'val'"),
        ("loss 1", {"val/b": {"goal": "max", "pattern": "b(.)"}}, "pattern of val/b"),
        ("loss 93", {"val/b": {"goal": "max", "unit": "share", "pattern": LOSS}}, "reported 93"),
    ],
)
def test_a_pattern_that_misreads_stops_the_sweep_after_one_trial(printed, metrics, message):
    with pytest.raises(SweeperError, match=message):
        run(spec_of(shell(f"echo '{printed}'", x=X), LOSS, metrics, trials=5))
    assert [trial.state for trial in stored().trials] == ["failed"]


def test_a_doubtful_pattern_is_on_record_and_one_silent_config_only_fails():
    source = '[ "$2" = 2 ] || echo "Epoch 1, loss 3\nFinal loss 2"'
    trials = run(spec_of(shell(source, x=[1, 2, 3]), LOSS, sampler="grid"))
    assert [trial.state for trial in trials] == ["complete", "failed", "complete"]
    assert "'epoch' or 'final'" in trials[0].environment["pattern.val/loss"]


def test_a_slip_in_the_spec_can_be_mended_until_something_is_measured():
    arm = shell("echo loss $2", x=X)
    with pytest.raises(SweeperError, match="'hs' can't be run"):
        run(spec_of(arm | {"command": "hs train.sh"}, r"los (\S+)", trials=2))
    with pytest.raises(SweeperError, match="matched no line"):
        run(spec_of(arm, r"los (\S+)", trials=2))
    assert [trial.state for trial in run(spec_of(arm, LOSS, trials=2))] == ["complete"] * 2
    assert len(stored().replaced) == 2
    with pytest.raises(InputError, match=r"metrics\.val/loss"):
        run(spec_of(arm, r"loss (\S+)", trials=2))
    with pytest.raises(InputError, match=r"arms\.a\.command"):
        run(spec_of(arm | {"command": "bash train.sh"}, LOSS, trials=2))


def test_an_error_shows_the_last_lines_and_nan_diverges():
    source = """
        echo loss 1
        [ "$2" = error ] && { seq 50; echo "no such file" >&2; exit 2; }
        echo loss nan
        sleep 1000
    """
    failed, diverged = run(spec_of(shell(source, x=["error", "NaN"]), LOSS, sampler="grid"))
    assert (failed.state, diverged.state) == ("failed", "diverged")
    assert failed.reason.startswith("the program exited with status 2. Its last lines were:")
    assert failed.reason.split()[-4:] == ["50", "no", "such", "file"]
    assert "val/loss" not in diverged.metrics


def test_a_chatty_command_is_kept_within_bounds():
    (trial,) = run(spec_of(shell("seq 20000 | sed 's/^/loss /'; head -c 5000000 /dev/zero"), LOSS))
    assert trial.metrics["val/loss"] == curve_of(trial)[-1][1] == 20000
    assert len(trial.curve) < 1000
    assert len(output_of(trial)) < 66_000
    assert Path("runs/sweeps/own/journal").stat().st_size < 100_000


STRAGGLERS = """
    sleep 1000 &
    (setsid sleep 1000 &)
    (env -i SWEEPER_TEST_MARK=$SWEEPER_TEST_MARK sleep 1000 &)
"""


def test_neither_the_end_of_a_trial_nor_pruning_leaves_a_process(monkeypatch):
    monkeypatch.setenv("SWEEPER_TEST_MARK", mark := uuid.uuid4().hex)
    source = f"""{STRAGGLERS}
        for epoch in 1 2 3; do echo loss $2; done
        [ $2 = 9 ] && trap '' TERM && sleep 1000
        echo loss $2
    """
    first = [{"arm": "a", "x": x} for x in (1, 2, 3, 4, 9, 0)]
    spec = spec_of(shell(source, x=[0, 1, 2, 3, 4, 9]), LOSS, trials=6, start_from=first)
    trials = run(spec)
    assert [trial.state for trial in trials] == ["complete"] * 4 + ["pruned", "complete"]
    assert trials[4].reason == "behind its rivals at step 1"
    assert not processes_marked(mark)


RESUMABLE = """
    import sys, sweeper
    trial = sweeper.current()
    saved = trial.folder / "state" / "epoch"
    saved.parent.mkdir(exist_ok=True)
    for epoch in range(int(saved.read_text()) + 1 if saved.exists() else 1, 4):
        print("epoch", epoch)
        saved.write_text(str(epoch))
        trial.log({"val/loss": 1 / epoch}, step=epoch if "--steps" in sys.argv else None)
"""


def epochs_of(trial):
    return [line[-1] for line in output_of(trial).splitlines() if line.startswith("epoch")]


@pytest.mark.parametrize("steps", [True, False])
def test_a_trial_resumes_with_its_folder_and_the_next_begins_with_none(steps):
    write("train.py", RESUMABLE)
    spec = spec_of({"command": "python train.py", "steps": steps, "x": X}, trials=2, keep=1)
    (stopped,) = run(spec, stop_when=lambda report: report.checkpoint)
    assert curve_of(stopped) == [(1, 1)]
    trials = run(spec)
    for trial in trials:
        assert epochs_of(trial) == ["1", "2", "3"]
        assert curve_of(trial) == [(1, 1), (2, 1 / 2), (3, 1 / 3)]
    assert ["train/restarts" in trial.metrics for trial in trials] == [not steps, False]
    assert ["folder.tar" in trial.files for trial in trials] == [True, False]
    with tarfile.open(fileobj=io.BytesIO(stored().read(trials[0], "folder.tar"))) as kept:
        assert kept.extractfile("state/epoch").read() == b"3"


def test_a_resumed_program_that_reports_nothing_starts_over():
    """Its folder is saved after its last epoch, but before it prints that epoch's score."""
    source = """
        [ -e $1/done ] && exit
        echo loss 5
        touch $1/done
        [ -e seen ] || { touch seen; sleep 1000; }
        echo loss 1
    """
    spec = spec_of(shell(source, "{folder}"), LOSS)
    run(spec, stop_when=lambda report: report.checkpoint)
    (trial,) = run(spec)
    assert (trial.state, trial.metrics["val/loss"]) == ("complete", 1)
    assert "starts over in an empty folder" in output_of(trial)


def test_a_folder_over_the_limit_is_not_saved_and_the_user_is_told(monkeypatch, capsys):
    monkeypatch.setattr(folder, "MOST_BYTES", 1000)
    (trial,) = run(spec_of(shell("head -c 1001 /dev/zero > $1/big; echo loss 1", "{folder}"), LOSS))
    assert (trial.state, list(trial.files)) == ("complete", ["output.txt"])
    assert "so it is not saved" in " ".join(capsys.readouterr().err.split())


def test_the_code_of_a_command_is_what_it_names_and_imports():
    write("run.sh", "python src/train.py --config base.yaml --data rows.csv")
    write("src/train.py", "import os, nets.small\n@main(config_path='conf')\ndef main(): ...")
    write("src/nets/small.py", "def build():\n    from .blocks import Block")
    write("src/conf/model/big.yaml", "_target_: lib.big.Net")
    others = ["base.yaml", "lib/big.py", "src/nets/blocks.py", "tool/__main__.py"]
    for name in (*others, "rows.csv", "src/unused.py"):
        write(name, "")
    named = scripts.named_in(["./run.sh", "-m", "tool", "out={folder}/a.yaml", "rows.csv"])
    found = {file for reference in named for file in scripts.files_of(reference)}
    assert found == {
        "run.sh",
        "src/train.py",
        "src/nets/small.py",
        "src/conf/model/big.yaml",
        *others,
    }


def test_an_edited_script_never_shares_a_contest_with_the_old_one():
    spec = spec_of(shell("echo loss 1", x=X), LOSS, trials=3)

    def edit(report):
        if report.state == "complete":
            write("train.sh", "echo loss 2")

    with pytest.raises(SweeperError, match=r"train\.sh changed while the sweep ran"):
        run(spec, stop_when=edit)
    assert [trial.state for trial in stored().trials] == ["complete", "interrupted"]
    with pytest.raises(InputError, match=r"train\.sh changed after a trained"):
        run(spec)
    write("train.sh", "# As it was.\necho loss 1")
    assert [trial.metrics["val/loss"] for trial in run(spec)] == [1] * 3
    write("train.sh", "echo loss 2")
    assert [trial.metrics["val/loss"] for trial in run(spec, "retrain")] == [2] * 3
    snapshot = stored()
    kept = {snapshot.read_code(code, "train.sh") for code in snapshot.header.code.values()}
    assert {b"echo loss 1", b"echo loss 2"} <= kept


def test_a_node_without_the_sweeps_folder_runs_the_recorded_code():
    write("lib/loss.sh", "echo loss 1")
    spec = spec_of(shell("sh lib/loss.sh", x=X), LOSS, trials=2)

    def remove(report):
        if report.state == "complete":
            for name in ("train.sh", "lib/loss.sh"):
                Path(name).unlink(missing_ok=True)

    assert [trial.metrics["val/loss"] for trial in run(spec, stop_when=remove)] == [1, 1]


def test_a_stored_command_is_run_by_the_sweeps_name_only_with_consent():
    run(spec_of({"command": "echo loss 1"}, LOSS))
    with pytest.raises(InputError, match="This would run 'echo loss 1'"):
        read_given_or_stored("own", [], HOME, trust_code=False)
    assert read_given_or_stored("own", [], HOME, trust_code=True).spec["name"] == "own"


def test_the_whole_folder_travels_with_a_job_but_no_secret_environment_or_workspace():
    for name in ("data/rows.csv", ".env", "env/pyvenv.cfg", "old/sweeps/a/journal"):
        write(name, "")
    files = uploads.gather(spec_of(shell("", model="llama:latest"), LOSS))
    assert set(map(str, files)) == {"train.sh", "data/rows.csv"}


def test_a_hydra_script_runs_as_it_stands():
    write("conf/config.yaml", "seed: 0\nverbose: true\noptimizer: {lr: 0.1, name: sgd}")
    source = """
        import hydra, logging
        @hydra.main(config_path="conf", config_name="config", version_base=None)
        def main(config):
            assert config.verbose is False and config.seed
            logging.info(f"loss {2 * config.optimizer.lr}")
        main()
    """
    write("train.py", source)
    command = "python train.py optimizer.lr={optimizer.lr} verbose={verbose} seed={seed}"
    (trial,) = run(spec_of({"command": command, "optimizer": {"lr": 1e-5}, "verbose": False}, LOSS))
    assert trial.metrics["val/loss"] == 2e-5


def test_debugging_shows_the_output_and_a_failure(capsys):
    sweeper.debug(spec_of(shell("echo loss 0.5"), LOSS))
    assert "loss 0.5\n" in capsys.readouterr().out
    with pytest.raises(SweeperError, match="exited with status 4"):
        sweeper.debug(spec_of(shell("exit 4"), LOSS))


def test_outside_a_sweep_a_script_runs_alone_and_imports_no_library():
    source = """
        import sys
        before = set(sys.modules)
        import sweeper
        trial = sweeper.current()
        trial.log({"val/loss": 1}, step=3)
        assert (bool(trial), trial.seed, trial.config, trial.score(None)) == (False, 0, {}, {})
        assert list(trial.folder.iterdir()) == []
        imported = {name.partition(".")[0] for name in set(sys.modules) - before}
        print(*imported - sys.stdlib_module_names)
    """
    variables = os.environ | {"TMPDIR": str(Path.cwd())}
    printed = subprocess.check_output([sys.executable, write("alone.py", source)], env=variables)
    assert printed.split() == [b"sweeper"]
