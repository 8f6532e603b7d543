"""One sweep through the real command, Ray and MLflow, watched from outside."""

import csv
import io
import ipaddress
import json
import os
import re
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest
import torch

import sweeper
from sweeper.cli import main
from sweeper.spec.document import to_yaml
from tests.support import (
    SWEEPER,
    assert_mirrored_exactly,
    processes_marked,
    sweeper_command,
    tiny_spec,
    wait_until,
)

SMALL = {"depth": 2, "width": 4, "kernel_size": [3, 5]}
SPEC = tiny_spec(
    data={"train": "mnist-sample", "train_size": 256, "score_size": 64},
    search={"trials": 2, "confirm": 2},
    probes=True,
    arms={"capsules": {"model": "capsnet", **SMALL}, "cnn": {"model": "cnn", **SMALL}},
)
# Every Python process of the sweep notes where it would connect, and is stopped if that is afar.
WATCHER = """
import os, sys

def watch(event, arguments):
    if event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event == "socket.getaddrinfo":
        host = arguments[0]
    else:
        return
    if host not in (None, "127.0.0.1", "::1", "localhost"):
        with open(os.environ["SWEEPER_TEST_CONTACTS"], "a") as file:
            print(host, file=file)
        raise OSError("only loopback may be contacted")

sys.addaudithook(watch)
"""


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder, mark = tmp_path_factory.mktemp("sweep"), uuid.uuid4().hex
    (folder / "spec.yaml").write_text(to_yaml(SPEC))
    (folder / "sitecustomize.py").write_text(WATCHER)
    (contacts := folder / "contacts").touch()
    # Without the switches that the test session has, so that the product's own are what is tested.
    switches = ("RAY_", "MLFLOW_", "OMP_NUM_")
    settings = {k: v for k, v in os.environ.items() if not k.startswith(switches)}
    settings |= {"HOME": str(folder), "PYTHONPATH": str(folder), "SWEEPER_TEST_MARK": mark}
    settings |= {"SWEEPER_TEST_CONTACTS": str(contacts)}
    with (folder / "out").open("w") as out, (folder / "err").open("w") as err:
        command = [*SWEEPER, "run", "spec.yaml", "--report"]
        driver = subprocess.Popen(command, cwd=folder, env=settings, stdout=out, stderr=err)
    addresses = set()
    while driver.poll() is None:
        for process in processes_marked(mark):
            with suppress(psutil.Error):
                for connection in process.net_connections():
                    addresses |= {end.ip for end in (connection.laddr, connection.raddr) if end}
        time.sleep(1)
    stdout, stderr = ((folder / name).read_text() for name in ("out", "err"))
    assert driver.returncode == 0, stderr
    home = folder / "sweeper-runs"
    return SimpleNamespace(**locals(), uri=f"sqlite:///{home / 'mlflow.db'}")


@pytest.fixture
def command(swept, capsys, monkeypatch):
    """Runs a command in this process, and gives its exit status, stdout and stderr."""
    monkeypatch.chdir(swept.folder)

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(list(arguments))
        return ended.value.code, *capsys.readouterr()

    return run


def test_it_ends_with_a_leaderboard_a_verdict_and_what_to_try(swept):
    assert swept.stdout.startswith("Verdict:")
    assert "\nLeaderboard of tiny, trained on mnist-sample" in swept.stdout
    assert "test/multimnist (zero-shot)" in swept.stdout
    assert re.search(r"Verdict:\n .*capsules", swept.stdout)
    assert f"Report: {swept.home / 'reports' / 'tiny.html'}\n" in swept.stdout
    assert swept.stdout.endswith("  sweeper ui tiny\n")


def test_a_log_has_plain_lines_and_none_of_rays(swept):
    notes = "Sweep tiny|Each trial|The asha pruner will stop no trial|Running: |Progress: "
    ours = rf"\d\d:\d\d:\d\d ({notes}|\[\d/8\] (capsules|cnn)-\d complete)"
    assert [line for line in swept.stderr.splitlines() if not re.match(ours, line)] == []
    assert "[8/8]" in swept.stderr
    assert "Progress: 8 of 8 trials.\n" in swept.stderr


def test_only_loopback_is_listened_on_or_contacted(swept):
    addresses = [ipaddress.ip_address(text.removeprefix("::ffff:")) for text in swept.addresses]
    assert addresses
    assert [address for address in addresses if not address.is_loopback] == []
    assert swept.contacts.read_text() == ""


def test_nothing_is_left_behind(swept):
    wait_until(lambda: not processes_marked(swept.mark), "Ray's processes end", timeout=30)
    assert not (swept.folder / ".ray").exists()
    assert not (swept.folder / "ray_results").exists()
    assert_mirrored_exactly(swept.uri, "tiny", trials=8)


def test_the_tracking_uri_alone_gives_the_best_model(swept):
    results = sweeper.load("tiny", tracking_uri=swept.uri)
    table, best = results.table(), results.best(arm="capsules")
    searched = table[(table.arm == "capsules") & (table.stage == "search")]
    confirmed = table[(table.arm == "capsules") & (table.stage == "confirm")]
    assert best.metrics["val/affnist"] == searched["val/affnist"].max()
    assert best.metrics["test/affnist"] == pytest.approx(confirmed["test/affnist"].mean())
    assert searched["test/affnist"].isna().all()
    assert best.load_model()(torch.rand(3, 1, 40, 40)).shape == (3, 10)


def test_queries_print_results_to_stdout_and_freshness_to_stderr(command):
    assert json.loads(command("list", "--json")[1])[0]["trials"] == 8
    status, text, notes = command("trials", "tiny", "--csv")
    rows = list(csv.DictReader(io.StringIO(text)))
    assert (status, len(rows)) == (0, 8)
    assert "MLflow was last written at" in notes
    records = json.loads(command("trials", "tiny", "--json")[1])
    assert [record["run_id"] for record in records] == [row["run_id"] for row in rows]
    size = records[0]["kernel_size"]
    best = json.loads(command("best", "tiny", "--json", "--where", f"kernel_size={size}")[1])
    assert best["config"]["kernel_size"] == size
    assert best["run_id"] in {row["run_id"] for row in rows}
    for arguments in (["list"], ["trials", "tiny"], ["best", "tiny"]):
        assert "mnist-sample" in command(*arguments)[1]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["best", "tinny"], "Did you mean 'tiny'"),
        (["best", "tiny", "--metric", "test/affnist"], "Did you mean 'val/affnist'"),
        (["best", "tiny", "--arm", "cnm"], "Did you mean 'cnn'"),
        (["run", "spec.yaml", "--set", "training.epochs=3"], "training.epochs: 2 -> 3"),
        (["run", "spec.yaml", "--set", "search.trails=3"], "search.trails: unknown key"),
        (["run", "spec.yaml", "--set", "name=../up"], "can't be a name"),
        (["run", "quick", "--set", "data.train=mnist", "--data", "none"], "none"),
        (["check", "missing.yaml"], "missing.yaml"),
        (["score", "tiny", "rotatd"], "Did you mean 'rotated'"),
    ],
)
def test_a_mistake_exits_with_2_and_names_its_cause(command, arguments, complaint):
    status, text, notes = command(*arguments)
    assert (status, text) == (2, "")
    assert complaint in notes


def test_check_shows_spaces_sizes_fairness_and_time(swept):
    unfair = "arms.cnn.kernel_size=[3, 9]"
    text = sweeper_command("check", swept.folder / "spec.yaml", "--time", "--set", unfair).stdout
    assert "capsules (capsnet): up to 2 configs" in text
    assert re.search(r"Parameters: [\d,]+ to [\d,]+", text)
    assert re.search(r"warning: .*kernel.size", text)
    assert re.search(r"Estimated duration: [\d.]+ s", text)


def test_score_adds_a_set_without_retraining(swept, command):
    before = sweeper.load("tiny", home=swept.home).table()
    status, text, _ = command("score", "tiny", "{name: again, set: affnist}")
    after = sweeper.load("tiny", home=swept.home).table()
    assert status == 0
    assert "test/again" in text
    assert after[before.columns].equals(before)
    for split in ("val", "test"):
        assert after[f"{split}/again"].equals(after[f"{split}/affnist"])
    assert_mirrored_exactly(swept.uri, "tiny", trials=8)


def test_running_a_finished_sweep_again_trains_nothing(swept, command):
    status, text, notes = command("run", "spec.yaml")
    assert status == 0
    assert text.startswith("Verdict:")
    assert "8 trials already done" in notes
    assert "Each trial takes" not in notes


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"torch", "ray", "mlflow", "pandas", "pydantic"}),
        *(([query, "tiny"], {"torch", "ray"}) for query in ("best", "compare")),
    ],
)
def test_commands_import_only_what_they_need(swept, arguments, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "sweeper", *arguments]
    done = subprocess.run(command, cwd=swept.folder, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & unwanted
