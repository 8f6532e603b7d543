"""A bundle is opened where the sender's folder, workspace and MLflow are all gone."""

import json
import os
import shutil
import stat
import sys
import zipfile
from contextlib import chdir, contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import sweeper
from sweeper.cli import build_app
from sweeper.errors import InputError
from sweeper.export.credentials import Credentials
from sweeper.export.packing import pack
from sweeper.export.project import relative_data
from sweeper.export.unpacking import extract
from sweeper.record import journal
from sweeper.spec.document import read_spec
from sweeper.vision.data.loading import fingerprinted
from tests.programs import support as programs
from tests.programs.support import write
from tests.support import run_without_ray

KEY, PASSWORD = "4f9a7c2e11b0d4f9a7c2e11b0d", "hunter2hunter2"
IMPORTED = 'import os; open(os.environ["IMPORTS"], "a").write("x")\n'
MODEL = """
import json
from pathlib import Path
from torch import nn

def Net(channels, classes, image_size, bias: bool = True):
    width = json.loads((Path(__file__).parent / "width.json").read_text())
    first = nn.Linear(channels * image_size**2, width, bias)
    return nn.Sequential(nn.Flatten(), first, nn.Linear(width, classes))
"""
FUNCTION = """
import random

def fit(x, trial):
    (trial.folder / "model.txt").write_text(str(x))
    return {"val/loss": x + random.random()}
"""


def command(*arguments):
    build_app()(list(map(str, arguments)), standalone_mode=False)


def scores(trials):
    return {
        (t.contestant, t.stage, t.config_id, t.seed): {
            name: value for name, value in t.metrics.items() if "seconds" not in name
        }
        for t in trials
    }


@contextmanager
def machine(folder):
    """What is imported from the folder is forgotten afterwards."""
    folder.mkdir(parents=True, exist_ok=True)
    with chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", list(sys.path))
        patch.setattr(sys, "meta_path", list(sys.meta_path))
        patch.setenv("IMPORTS", str(folder / "imports"))
        try:
            yield
        finally:
            for name in [name for name in sys.modules if name.startswith(("lab", "sweeper_kept_"))]:
                del sys.modules[name]


def write_images(path):
    images = np.random.default_rng(0).integers(128, size=(160, 8, 8), dtype=np.uint8)
    labels = np.arange(160) % 2
    images[labels == 1, :2] += 40
    path.parent.mkdir(exist_ok=True)
    np.savez(path, images=images, labels=labels)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """The bundle of a built-in model and the user's own, and what the sender knew of them."""
    sender, bundle = tmp_path_factory.mktemp("sender"), tmp_path_factory.mktemp("post") / "a.zip"
    with machine(sender):
        write("lab/__init__.py", IMPORTED)
        write("lab/nets.py", MODEL)
        write("lab/width.json", "3")
        write("lab/shifts.py", "def dim(images):\n    return images / 2\n")
        write_images(sender / "scans.npz")
        spec = {
            "name": "scans",
            "data": {"train": str(sender / "scans.npz"), "score": [{"set": "lab.shifts:dim"}]},
            "search": {"trials": 2, "confirm": 2},
            "probes": False,
            "training": {"epochs": 1, "lr": {"min": 1e-3, "max": 1e-1, "log": True}},
            "arms": {
                "cnn": {"model": "cnn", "depth": 1, "width": 2},
                "own": {"model": "lab.nets:Net"},
            },
        }
        run_without_ray(spec, "sweeper-runs", mirrored=True)
        results = sweeper.load("scans")
        weights = results.best(arm="own").load_model(trust_code=True).state_dict()
        command("pack", "scans", "--out", bundle)
        with pytest.raises(InputError, match="exists already"):
            command("pack", "scans", "--out", bundle)
        vote = results.ensemble("val/clean", size=8).sentence
        known = results._snapshot, results.compare().to_markdown(), vote, weights
        further = run_without_ray(read_spec(spec, ["search.trials=3"]), "sweeper-runs")
    shutil.rmtree(sender)
    return bundle, sender, *known, further


def test_a_bundle_opens_and_reports_without_running_its_code(models, tmp_path, capsys):
    bundle, sender, snapshot, verdict, vote, weights, _ = models
    with zipfile.ZipFile(bundle) as archive:
        assert not [n for n in archive.namelist() if str(sender).encode() in archive.read(n)]
    assert all("host" in trial.environment for trial in snapshot.trials)
    with machine(tmp_path):
        command("unpack", bundle)
        with pytest.raises(InputError, match="scans exists already"):
            command("unpack", bundle)
        os.chdir("scans")
        results = sweeper.load("scans")
        assert results.compare().to_markdown() == verdict
        assert scores(results._snapshot.trials) == scores(snapshot.trials)
        assert results._snapshot.header.id != snapshot.header.id
        assert not any("host" in trial.environment for trial in results._snapshot.trials)
        assert results.ensemble("val/clean", size=8).sentence == vote
        again = results.report().with_name("scans-tables")
        for table in Path("report-tables").iterdir():
            assert (again / table.name).read_text() == table.read_text()
        assert len(Path("trials.csv").read_text().splitlines()) == 1 + len(snapshot.trials)
        with pytest.raises(InputError, match="trust"):
            results.best(arm="own").load_model()
        assert not (tmp_path / "imports").exists()

        winners = [results._snapshot.winner(arm) for arm in ("cnn", "own")]
        kept = {trial.key for trial in results._snapshot.trials if trial.has_weights}
        assert kept == {t.key for each in winners for t in (*each.search, *each.confirmations)}
        assert len(kept) < sum(trial.has_weights for trial in snapshot.trials)
        os.chdir("project")
        loaded = results.best(arm="own").load_model(trust_code=True).state_dict()
        assert all(torch.equal(loaded[key], weights[key]) for key in weights)


def test_models_rerun_and_extend_with_the_same_scores(models, tmp_path):
    bundle, _, snapshot, *_, further = models
    folder = extract(bundle, tmp_path / "here")[1]
    assert "put or link these in project: data/scans.npz." in (folder / "README.md").read_text()
    with machine(folder / "project"):
        write_images(Path("data/scans.npz"))
        assert scores(run_without_ray("../spec.yaml", "afresh").trials) == scores(snapshot.trials)
        extended = run_without_ray(
            read_spec("../spec.yaml", ["search.trials=3"]), "../sweeper-runs"
        )
        assert scores(extended.trials) == scores(further.trials)
        begun = {trial.key: trial.started for trial in extended.trials}
        assert all(begun[trial.key] == trial.started for trial in snapshot.trials)


def test_only_paths_that_the_fingerprint_leaves_out_are_made_relative():
    def data(table, images, other):
        loader = {"set": "own", "path": "lab:load", "root": "/srv/photos"}
        scored = [loader, {"set": "own", "path": other}]
        return {"train": {"set": "own", "path": table, "root": images}, "score": scored}

    given = data("/a/scans.csv", "~/images/", "/b/scans.csv")
    header = {
        "sweep": {"data": given, "varied_data": {}, "settings": {}, "facts": {}},
        "written": {},
    }
    moved = relative_data(header)["sweep"]["data"]
    assert moved == data("data/scans.csv", "data/images", "data/2/scans.csv")
    assert fingerprinted(moved) == fingerprinted(given)


def pack_programs(spec, bundle, **options):
    trials = programs.run(spec, **options)
    pack(programs.stored(), bundle, table=lambda packed: "")
    return trials


def test_functions_and_commands_rerun_and_extend_with_the_same_scores(tmp_path, monkeypatch):
    with machine(tmp_path / "sender" / "work"):
        write("lab_loop.py", FUNCTION)
        write("../train.sh", '#!/bin/sh\necho "loss: $1$2"\n').chmod(0o755)
        spec = programs.spec_of({"function": "lab_loop:fit", "x": programs.X}, r"loss: (\S+)")
        spec["arms"]["b"] = {"command": "../train.sh {x} {seed}", "x": [0.5, 0.25, 0.125]}
        spec["search"] |= {"trials": 2, "confirm": 1}
        trials = pack_programs(spec, tmp_path / "own.zip")
        further = programs.run(read_spec(spec, ["search.trials=3"]))
    shutil.rmtree(tmp_path / "sender")
    assert {trial.state for trial in further} == {"complete"}

    folder = extract(tmp_path / "own.zip", tmp_path / "here")[1]
    assert "cd project/here\nsweeper run ../../spec.yaml\n" in (folder / "README.md").read_text()
    assert len(list(folder.glob("sweeper-runs/sweeps/own/trials/a-*/folder.tar"))) == 2
    with machine(folder / "project" / "here"):
        assert scores(programs.run("../../spec.yaml")) == scores(trials)
        monkeypatch.setattr(programs, "HOME", folder / "sweeper-runs")
        extended = programs.run(read_spec("../../spec.yaml", ["search.trials=3"]))
        assert scores(extended) == scores(further)
        assert {t.started for t in trials} < {t.started for t in extended}


def test_a_bundle_holds_no_credentials_and_may_be_of_an_unfinished_sweep(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "0123456789abcdef")
    with machine(tmp_path / "sender"):
        write("train.sh", f"export HF_TOKEN={KEY}\nenv | tee $1/env\necho loss: 1\n")
        arm = {"command": "sh train.sh {folder}", "db": f"mysql://ada:{PASSWORD}@db/x", "x": [1, 2]}
        spec = programs.spec_of(arm, r"loss: (\S+)", trials=2)
        pack_programs(
            spec, tmp_path / "own.zip", stop_when=lambda report: report.state != "running"
        )
    folder = extract(tmp_path / "own.zip", tmp_path / "here")[1]
    everything = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert not [each for each in (KEY, PASSWORD, "0123456789abcdef") if each.encode() in everything]
    said = (folder / "README.md").read_text()
    assert "replaced by *** in train.sh, spec.yaml" in said
    assert "What a-0 saved is left out" in said
    assert "had not ended" in said


def test_of_the_files_that_a_module_reads_only_settings_are_packed(tmp_path):
    read = {
        "net.json": '{"width": 3}',
        "patients.json": json.dumps([{"name": "Ada"}]),
        "notes.json": json.dumps({str(row): "Ada" for row in range(10_000)}),
        "my_secrets.json": '{"door": "sesame"}',
    }
    with machine(tmp_path / "sender"):
        for name, text in read.items():
            write(name, text)
        opens = "".join(f"    open({name!r}).close()\n" for name in read)
        write("lab_loop.py", f"def fit(x, password):\n{opens}    return {{'val/loss': x}}\n")
        arm = {"function": "lab_loop:fit", "x": programs.X, "password": "sesame"}
        pack_programs(programs.spec_of(arm), tmp_path / "own.zip")
    folder = extract(tmp_path / "own.zip", tmp_path / "here")[1]
    assert [path.name for path in folder.glob("project/*.json")] == ["net.json"]
    assert not [name for name, text in contents(folder).items() if b"sesame" in text]
    assert "my_secrets.json, notes.json, patients.json." in (folder / "README.md").read_text()


@pytest.mark.parametrize(
    ("text", "cleaned"),
    [
        ("aws_secret_access_key = wJalr/K7MDENG+bPx", "aws_secret_access_key = ***"),
        ("user: sesame\npassword: sesame\n", "user: sesame\npassword: ***\n"),
        ("load --password 'sesame' --fast", "load --password '***' --fast"),
        ("export DB_PASSWORD=Secr3tpa$$word", "export DB_PASSWORD=***"),
        ('"-----BEGIN PRIVATE KEY-----\\nMII\\n-----END PRIVATE KEY-----"', '"***"'),
        ("PASSWORD=$(cat file)\nAPI_KEY=${KEY}\nsecret: false\n", None),
    ],
)
def test_only_credentials_are_taken_out_of_scripts_and_settings(text, cleaned):
    assert Credentials([text], []).out_of_code(text) == (cleaned or text)


@pytest.mark.parametrize(
    ("code", "cleaned"),
    [
        (f'wandb.login(key="{KEY}")', 'wandb.login(key="***")'),
        (f'os.environ["HF_TOKEN"] = "{KEY}"', 'os.environ["HF_TOKEN"] = "***"'),
        ('URI = "postgresql://ada:word@db/word"', 'URI = "postgresql://ada:***@db/word"'),
        ('URI = f"postgresql://ada:{password}@db"', None),
        (f'login("hf_{"aB" * 17}")', 'login("***")'),
        ('connect(password="open5esame")', 'connect(password="***")'),
        ('connect(password="0pen$e&ame*")', 'connect(password="***")'),
        ('connect(user="sesame", password="sesame")', 'connect(user="sesame", password="***")'),
        (f'OpenAI("sk-proj-{"aB3" * 12}")', 'OpenAI("***")'),
        ('password = getpass("Password: ") or ""', None),
        ('api_key = "OPENAI_API_KEY"', None),
        ('frozen = ["cls_token", "patch_embed1.proj.weight"]', None),
        ("mask_token = self.embedding1(x)", None),
        ('pad_token = "<|endoftext|>"', None),
        ('tokenizer = "llama-3-8b-instruct"', None),
    ],
)
def test_only_credentials_are_taken_out_of_code(code, cleaned):
    assert Credentials([], [code]).out_of_code(code) == (cleaned or code)


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_a_damaged_bundle_is_refused_or_else_gives_the_very_same_files(models, tmp_path):
    whole, expected = models[0].read_bytes(), contents(extract(models[0], tmp_path / "whole")[1])
    listing = len(whole) - whole.index(b"PK\x01\x02")

    @settings(max_examples=20)
    @given(st.integers(1, len(whole)) | st.integers(1, listing), st.integers(0, 8))
    def check(back, bit):
        damaged = bytearray(whole[:-back] if bit == 8 else whole)
        if bit < 8:
            damaged[-back] ^= 1 << bit
        (tmp_path / "b.zip").write_bytes(damaged)
        try:
            folder = extract(tmp_path / "b.zip", tmp_path / "out")[1]
        except InputError as error:
            assert "nothing was unpacked" in str(error)
            assert sorted(path.name for path in tmp_path.iterdir()) == ["b.zip", "whole"]
        else:
            assert contents(folder) == expected
            shutil.rmtree(folder)

    check()


def link(name):
    member = zipfile.ZipInfo(name)
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return member


@pytest.mark.parametrize(
    ("member", "words"),
    [
        ("scans/project/../../../escaped", "points outside"),
        ("/escaped", "points outside"),
        ("scans/project/..\\..\\escaped", "points outside"),
        (link("scans/project/data"), "points outside"),
        ("other/spec.yaml", "is no part of one"),
        ("scans/mlflow.py", "is no part of one"),
        ("scans/sweeper-runs/mlflow.db", "doesn't list mlflow.db"),
    ],
)
def test_a_member_that_does_not_belong_is_refused(models, tmp_path, member, words):
    with zipfile.ZipFile(shutil.copy(models[0], tmp_path / "b.zip"), "a") as archive:
        archive.writestr(member, "..")
    with pytest.raises(InputError, match=words):
        extract(tmp_path / "b.zip", tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["b.zip"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"files": {"../../../../x": 0}}, "outside its folder"),
        ({"contestant": "../../x"}, "outside its folder"),
        ({"files": {"weights.safetensors": 0}}, "weights.safetensors of .* is damaged or missing"),
    ],
)
def test_a_record_that_does_not_match_its_folder_is_refused(models, tmp_path, change, words):
    folder = extract(models[0], tmp_path / "scans")[1]
    record = folder / "sweeper-runs/sweeps/scans/journal"
    last = json.loads(record.read_bytes().splitlines()[-1].partition(b" ")[2])
    journal.append_entry(record, last | {"trial": last["trial"] | change})
    bundle = shutil.make_archive(tmp_path / "b", "zip", tmp_path, "scans")
    with pytest.raises(InputError, match=words):
        extract(Path(bundle), tmp_path / "out")
