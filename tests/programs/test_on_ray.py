"""Sweeps of programs as people run them, with real workers."""

import json
import os
import signal
import subprocess
import sys
import sysconfig
import uuid
import venv
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from sweeper.spec.document import to_yaml
from tests.programs.support import HOME, output_of, spec_of, stored, write
from tests.support import assert_mirrored_exactly, processes_marked, wait_until

LOSS = r"loss (\S+)"


class Terminal:
    def __init__(self):
        self.python, self.mark = sys.executable, uuid.uuid4().hex
        self.variables = {
            "SWEEPER_HOME": str(HOME),
            "SWEEPER_TEST_MARK": self.mark,
            "RAY_OVERRIDE_RESOURCES": '{"CPU": 2, "GPU": 0}',
        }

    def start(self, *arguments):
        with Path("log").open("w") as log:
            return subprocess.Popen(
                [self.python, "-m", "sweeper", *arguments],
                env=os.environ | self.variables,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    def run(self, *arguments):
        assert self.start(*arguments).wait(600) == 0, Path("log").read_text()
        return " ".join(Path("log").read_text().split())

    def await_no_processes(self):
        wait_until(lambda: not processes_marked(self.mark), "every process has ended", timeout=30)


@pytest.fixture
def terminal(own_folder):
    terminal = Terminal()
    yield terminal
    for process in processes_marked(terminal.mark):
        with suppress(psutil.Error):
            process.kill()


def python_without_torch(folder):
    """An environment with all the other packages of this one."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.startswith(("torch", "functorch", "safetensors")):
            (packages / entry.name).symlink_to(entry)
    python = str(folder / "bin" / "python")
    assert (
        b"No module" in subprocess.run([python, "-c", "import torch"], capture_output=True).stderr
    )
    return python


HELD_ONCE = """
    echo "run $(cat $1/runs 2>/dev/null)"
    echo -n + >> $1/runs
    (setsid sleep 1000 &)
    (env -i SWEEPER_TEST_MARK=$SWEEPER_TEST_MARK sleep 1000 &)
    echo "$1" >> folders
    while [ $4 = 1 ] && [ ! -e open ]; do echo waiting; sleep 0.2; done
    [ $4 = 3 ] && echo "now it hangs" && sleep 1000
    echo loss $4.$2
"""
QUIET = """
    import random, time
    def train(x):
        began = time.monotonic()
        while x == 3 and time.monotonic() - began < 7:
            pass
        return x + 3 + random.random()
"""


def test_without_torch_a_sweep_survives_its_driver_and_reaches_its_report(terminal, tmp_path):
    terminal.python = python_without_torch(tmp_path / "env")
    write("train.sh", HELD_ONCE)
    write("mine.py", QUIET)
    script = {"command": "sh train.sh {folder} {seed}", "x": [1, 2, 3]}
    spec = spec_of(script, LOSS, sampler="grid", confirm=2, parallel=1, stall_timeout=5)
    write("spec.yaml", to_yaml(spec))

    def saved_runs():
        trials = snapshot.trials if (snapshot := stored()) else []
        return max((output_of(t).count("run ") for t in trials if t.checkpoint), default=0)

    for runs, number in enumerate([signal.SIGKILL, signal.SIGINT], start=1):
        driver = terminal.start("run", "spec.yaml")
        wait_until(lambda d=driver, n=runs: d.poll() is not None or saved_runs() == n, "it saves")
        assert driver.poll() is None, Path("log").read_text()
        driver.send_signal(number)
        driver.wait(120)
        terminal.await_no_processes()

    Path("open").touch()
    spec["arms"]["b"] = {"function": "mine:train", "x": [1, 2, 3]}
    write("spec.yaml", to_yaml(spec))
    terminal.run("run", "spec.yaml")
    terminal.await_no_processes()
    folders = list(map(Path, Path("folders").read_text().split()))
    wait_until(lambda: not any(each.parents[1].exists() for each in folders), "the folders go")

    trials = {trial.key: trial for trial in stored().trials}
    assert [line for line in output_of(trials["a-0"]).splitlines() if line.startswith("run")] == [
        *("run ", "run +", "run ++")
    ]
    assert [key for key, trial in trials.items() if trial.state != "complete"] == ["a-2"]
    assert "no progress for 5" in trials["a-2"].reason
    assert "now it hangs" in trials["a-2"].reason
    assert "now it hangs" in output_of(trials["a-2"])
    assert_mirrored_exactly(f"sqlite:///{HOME.resolve()}/mlflow.db", "own", 10)

    verdict = terminal.run("compare", "own")
    assert "val/loss" in verdict
    assert "points" not in verdict
    terminal.run("report", "own")
    assert "val/loss" in next(Path().glob("**/*own*/**/*.html")).read_text()


DISTRIBUTED = """
    import json, os, pathlib, time
    import torch, torch.distributed as dist
    import sweeper

    trial = sweeper.current()
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    seen = [os.environ[name] for name in ("CUDA_VISIBLE_DEVICES", "MASTER_PORT")]
    pathlib.Path(f"seen-{trial.config['x']}-{rank}").write_text(json.dumps(seen))
    while len(list(pathlib.Path().glob("seen-*"))) < 4:
        time.sleep(0.1)
    total = torch.tensor(float(trial.config["x"]))
    dist.all_reduce(total)
    trial.log({"val/loss": total + 100 * rank})
    dist.barrier()
    if trial.config["x"] == 2:
        trial.log({"val/loss": float("nan")})
        time.sleep(1000)
    dist.destroy_process_group()
"""


def test_two_torchrun_trials_on_one_node_each_have_their_own_cards_and_port(terminal):
    terminal.variables["RAY_OVERRIDE_RESOURCES"] = '{"CPU": 2, "GPU": 4}'
    write("train.py", DISTRIBUTED)
    arm = {"command": "torchrun --nproc-per-node {gpus} train.py", "x": [1, 2]}
    write("spec.yaml", to_yaml(spec_of(arm, sampler="grid") | {"resources": {"gpu": 2}}))
    terminal.run("run", "spec.yaml")
    terminal.await_no_processes()

    trials = sorted(stored().trials, key=lambda trial: trial.point["x"])
    assert [trial.state for trial in trials] == ["complete", "diverged"], trials
    assert [[point.metrics["val/loss"] for point in t.curve] for t in trials] == [[2], [4]]
    seen = [json.loads(path.read_text()) for path in sorted(Path().glob("seen-*"))]
    assert (seen[0], seen[2]) == (seen[1], seen[3])
    assert sorted(f"{seen[0][0]},{seen[2][0]}".split(",")) == ["0", "1", "2", "3"]
    assert seen[0][1] != seen[2][1]
