"""A sweep whose code is edited between runs, and its models afterwards."""

import json
import pickle
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import mlflow.pyfunc
import pytest
import torch

import sweeper
from sweeper import InputError, SweeperError
from sweeper.record.workspace import open_stored, read_stored
from sweeper.results import Results
from sweeper.runtime.workers_code import as_recorded
from sweeper.user_code.packaging import CodePackage
from sweeper.verdict.across_sweeps import combine
from sweeper.vision.training.rescoring import score_kept_models
from tests.own_code.test_reach import edit
from tests.support import assert_mirrored_exactly, run_without_ray, trial_runs

MINE = """
import torch.nn.functional as F
from torch import nn

from my_layers import hidden


def net(classes, image_size, width=8):
    return nn.Sequential(nn.Flatten(), *hidden(image_size**2, width), nn.Linear(width, classes))


def linear(classes, image_size):
    return nn.Sequential(nn.Flatten(), nn.Linear(image_size**2, classes, bias=True))


def softened(model, images, labels):
    return F.cross_entropy(model(images), labels, label_smoothing=0.0)


def moved(images):
    return images.roll(2, dims=2)
"""
LAYERS = "from torch import nn\ndef hidden(m, n): return nn.Linear(m, n), nn.ReLU()\n"
IMAGES = torch.rand(4, 1, 28, 28, generator=torch.Generator().manual_seed(0))


def spec(name="s", score=(), trials=1, **training):
    data = {"train": "mnist-sample", "canvas": 28, "shift": 0, "train_size": 40, "score_size": 20}
    return {
        "name": name,
        "data": data | {"score": list(score)},
        "search": {"sampler": "grid", "trials": trials, "confirm": 0},
        "probes": False,
        "training": {"epochs": 1, "batch_size": 20, "lr": 0.01} | training,
        "arms": {"a": {"model": "mine:net"}, "b": {"model": "mine:linear"}},
    }


@pytest.fixture(autouse=True)
def files(own_folder):
    Path("mine.py").write_text(MINE)
    Path("my_layers.py").write_text(LAYERS)


def run(written, **flags):
    """The keys of the trials that count."""
    return sorted(trial.key for trial in run_without_ray(written, Path("runs"), **flags).trials)


def stored(name="s"):
    return read_stored(Path("runs"), name)


def answers(results, arm="a"):
    return results.best(arm=arm).load_model(trust_code=True)(IMAGES)


def test_only_an_edit_that_matters_stops_a_sweep_and_only_its_arm_is_retrained():
    assert run(spec()) == ["a-0", "b-0"]
    edit("mine.py", "def net", "# A remark.\ndef net")
    edit("mine.py", "roll(2", "roll(3")
    assert run(spec()) == ["a-0", "b-0"]
    edit("my_layers.py", "ReLU", "Tanh")
    for flags in ({}, {"retry_failed": True}):
        with pytest.raises(InputError, match=r"my_layers.py \(hidden\) changed after a trained"):
            run(spec(), **flags)
    assert run(spec(), retrain_changed=True) == ["a-1", "b-0"] == run(spec())
    [old] = stored().replaced
    assert old.key == "a-0" and old.has_weights and old.seed == stored().trials[-1].seed

    edit("my_layers.py", "Tanh", "ReLU")
    assert run(spec(), retrain_changed=True) == ["a-0", "b-0"]
    assert [trial.key for trial in stored().replaced] == ["a-1"]


def test_a_shared_loss_retrains_the_contestants_that_use_it():
    written = spec(loss={"vary": ["none", "mine:softened"]})
    run(written)
    edit("mine.py", "smoothing=0.0", "smoothing=0.9")
    with pytest.raises(InputError, match=r"mine.py \(softened\) changed"):
        run(written)
    run(written, retrain_changed=True)
    assert {t.contestant for t in stored().replaced} == {
        f"{arm}[loss=mine:softened]" for arm in "ab"
    }
    assert len(stored().trials) == 4


def test_an_edited_model_takes_its_new_keywords_and_defaults():
    run(spec())
    edit("mine.py", "width=8", "units=3")
    edit("mine.py", ", width), nn.Linear(width", ", units), nn.Linear(units")
    run(spec(), retrain_changed=True)
    edit("mine.py", "units=3", "units=5")
    run(spec(), retrain_changed=True)
    best = Results(stored()).best(arm="a")
    assert best.config["units"] == 5 and "width" not in best.config
    assert best.metrics["cost/params"] == 785 * 5 + 6 * 10


@pytest.mark.parametrize("widths", [[5], [4, 5]])
def test_a_fix_and_a_retry_go_on_without_pooling(widths):
    fault = "assert not (self.training and self.out_features == 5); "
    layer = f"class L(nn.Linear):\n def forward(self, x): {fault}return super().forward(x)\n"
    Path("my_layers.py").write_text(LAYERS.replace("nn.Linear", "L") + layer)
    written = spec(trials=2)
    written["arms"]["a"]["width"] = widths
    run(written)
    edit("my_layers.py", fault, "")
    run(written, retry_failed=True)
    complete = [t for t in stored().trials if t.contestant == "a" and t.state == "complete"]
    assert [trial.code for trial in complete] == [stored().header.code_id] * len(widths)
    assert len(stored().replaced) == (2 if len(widths) > 1 else 0)


def test_a_fix_for_one_arm_retrains_another_that_shares_the_code():
    fault = "assert not (self.training and self.out_features == 5); "
    layer = f"class L(nn.Linear):\n def forward(self, x): {fault}return super().forward(x)\n"
    Path("my_layers.py").write_text(LAYERS.replace("nn.Linear", "L") + layer)
    written = spec()
    written["arms"]["b"] = written["arms"]["a"] | {"width": 5}
    run(written)
    edit("my_layers.py", fault, "")
    run(written, retry_failed=True)
    complete = [trial for trial in stored().trials if trial.state == "complete"]
    assert {t.contestant: t.code for t in complete} == dict.fromkeys("ab", stored().header.code_id)


def test_an_edited_shift_with_levels_is_named():
    Path("mine.py").write_text(
        Path("mine.py").read_text() + "def rolled(images, by=1): return images.roll(by, dims=2)\n"
    )
    written = spec(score=[{"set": "mine:rolled", "by": [1, 2]}])
    run(written)
    edit("mine.py", "roll(by,", "roll(-by,")
    with pytest.raises(InputError, match="the outputs of mine:rolled differ"):
        run(written)


def test_a_shift_is_judged_by_its_images():
    written = spec(score=["mine:moved"])
    run(written)
    edit("mine.py", "roll(2, dims=2)", "roll(1, dims=2).roll(1, dims=2)")
    assert run(written) == ["a-0", "b-0"]
    edit("mine.py", "roll(1", "roll(-1")
    with pytest.raises(InputError, match="the outputs of mine:moved differ"):
        run(written)
    run(written | {"name": "other"})
    with pytest.raises(InputError, match="the function that makes them was edited"):
        combine([stored(), stored("other")], "test/moved")
    assert run(written, retrain_changed=True) == ["a-1", "b-1"] == run(written)
    assert combine([stored(), stored("other")], "test/moved")


LOADER = """
import torch
def sets(copies=0):
    images = torch.rand(120, 1, 28, 28, generator=torch.Generator().manual_seed(0))
    images[100 : 100 + copies] = images[:copies]
    pairs = list(zip(images * 1.0, [0, 1] * 60))
    return {"train": pairs[:80], "val": pairs[80:100], "test": pairs[100:]}
def leaky():
    return sets(4)["test"]
"""


def test_a_loader_is_kept_and_judged_by_its_images():
    Path("loader.py").write_text(LOADER)
    written = spec() | {"data": {"train": {"set": "loader:sets"}, "score": [], "shift": 0}}
    run(written)
    assert [path.read_text() for path in Path("runs").glob("sweeps/s/code/*/loader.py")] == [LOADER]
    edit("loader.py", "images * 1.0", "images")
    assert run(written) == ["a-0", "b-0"]
    edit("loader.py", "[0, 1]", "[1, 0]")
    with pytest.raises(InputError, match="the outputs of loader:sets differ"):
        run(written)
    assert run(written, retrain_changed=True) == ["a-1", "b-1"]

    said = []
    with open_stored(Path("runs"), "s", print) as workspace:
        entry = {"name": "leaky", "path": "loader:leaky"}
        score_kept_models(workspace, entry, None, True, said.append)
    [warning] = [each for each in stored().header.data_warnings if "leaky" in each and "4" in each]
    assert f"Warning: {warning}" in said
    run(written)
    assert warning in stored().header.data_warnings


@pytest.mark.parametrize(("gpu", "is_usable"), [(0, True), ("auto", False)])
def test_further_scores_take_no_gpu_that_is_unwanted_or_unusable(monkeypatch, gpu, is_usable):
    run(spec() | {"resources": {"gpu": gpu}})
    monkeypatch.setattr("sweeper.vision.training.process.has_usable_gpu", lambda: is_usable)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with open_stored(Path("runs"), "s", print) as workspace:
        assert "val/rotated" in score_kept_models(workspace, "rotated", None, True, print)


def test_an_edit_between_two_sweeps_is_named_where_their_arms_share_that_code():
    run(spec("one"))
    edit("my_layers.py", "ReLU", "Tanh")
    run(spec("two"))
    results = Results(combine([stored("one"), stored("two")], None)[0])
    said = "my_layers.py (hidden) was edited between one and two"
    assert any(said in warning for warning in results.compare().warnings)
    assert not any("edited" in each for each in results.compare(arms=["one/b", "two/a"]).warnings)


def test_a_worker_that_starts_after_an_edit_imports_what_was_recorded():
    run(spec())
    package = as_recorded(CodePackage(folders=[str(Path.cwd())]), stored())
    Path("mine.py").write_text("half an edit")
    for name in ("mine", "my_layers"):
        del sys.modules[name]
    pickle.loads(pickle.dumps(package)).open()
    mine = __import__("mine")
    assert mine.net(10, 28) and mine.__file__ == str(Path("mine.py").resolve())


def test_further_scores_are_of_the_model_that_was_trained():
    def scores(name, **options):
        with open_stored(Path("runs"), "s", print) as workspace:
            entry = {"name": name, "set": "rotated"}
            score_kept_models(workspace, entry, None, True, print, **options)
        return [trial.metrics[f"val/{name}/log_loss"] for trial in stored().trials]

    run(spec())
    before = scores("before")
    edit("my_layers.py", "ReLU", "Tanh")
    edit("mine.py", "bias=True", "bias=False")
    with pytest.raises(InputError, match=r"my_layers.py \(hidden\) changed.*--as-trained"):
        scores("after")
    assert scores("after", as_trained=True) == before


def test_mlflow_has_the_code_the_trained_models_and_the_replaced_trials():
    git = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Begin"], ["rev-parse", "HEAD"]):
        commit = subprocess.check_output([*git, *command], text=True).strip()
    home, uri = Path("runs"), f"sqlite:///{Path.cwd()}/runs/mlflow.db"
    run(spec(), mirrored=True)
    results = sweeper.load("s", home=home)
    trained = answers(results)
    assert type(results.best(arm="a").load_model(trust_code=True).module[1]) is torch.nn.Linear
    [kept] = home.glob("artifacts/s/*/artifacts/code/*")
    assert (kept / "mine.py").read_text() == MINE
    assert f"\ntorch=={version('torch')}\n" in (kept / "requirements.txt").read_text()

    edit("my_layers.py", "ReLU", "Tanh")
    assert torch.equal(answers(results), trained)
    with pytest.raises(InputError, match="trust_code"):
        results.best(arm="a").load_model()
    with pytest.raises(InputError, match=r"my_layers.py \(hidden\) changed.*--as-trained"):
        results.export("out", arm="a", trust_code=True)
    exported = results.export("out", arm="a", trust_code=True, as_trained=True).model
    assert sorted(path.name for path in exported.glob("code/*.py")) == ["mine.py", "my_layers.py"]

    run(spec(), retrain_changed=True, mirrored=True)
    retrained = sweeper.load("s", home=home)
    assert len(retrained.table()) == 2 and not torch.equal(answers(retrained), trained)
    served = mlflow.pyfunc.load_model(exported).predict(IMAGES.numpy())
    assert torch.allclose(torch.from_numpy(served), trained)
    assert_mirrored_exactly(uri, "s", trials=3)
    runs = {each.info.run_name: each.data.tags for each in trial_runs(uri, "s")[0]}
    marks = {name: (tags["replaced"], "winner" in tags) for name, tags in runs.items()}
    assert marks == {
        "a-0 (replaced)": ("true", False),
        "a-1": ("false", True),
        "b-0": ("false", True),
    }
    commits = [runs[name]["mlflow.source.git.commit"] for name in ("b-0", "a-1")]
    assert commits == [commit, f"{commit}-dirty"]

    (kept / "my_layers.py").write_text(LAYERS.replace("ReLU", "ELU"))
    with pytest.raises(SweeperError, match=r"my_layers.py, which 's' kept, is damaged"):
        answers(results)


def test_a_model_loads_where_its_files_are_gone():
    run(spec())
    trained = answers(Results(stored()))
    for name in ("mine", "my_layers"):
        Path(f"{name}.py").unlink()
        del sys.modules[name]
    assert torch.equal(answers(Results(stored())), trained)


def test_a_model_whose_settings_changed_is_refused():
    Path("act.json").write_text(json.dumps("ReLU"))
    edit("my_layers.py", "nn.ReLU", "getattr(nn, json.loads(Path('act.json').read_text()))")
    edit("my_layers.py", "from torch", "import json\nfrom pathlib import Path\nfrom torch")
    run(spec())
    Path("act.json").write_text(json.dumps("Tanh"))
    with pytest.raises(InputError, match=r"act.json, which mine:net reads, changed"):
        answers(Results(stored()))


def test_a_notebooks_model_is_kept_and_its_edit_is_refused(monkeypatch):
    def define(text):
        monkeypatch.setitem(sys.modules, "__main__", session := type(sys)("__main__"))
        Path("cell.py").write_text(text)
        exec(compile(text, "cell.py", "exec"), vars(session))
        return spec() | {"arms": {"a": {"model": session.linear}}}

    text = MINE.replace("from my_layers import hidden", "")
    run(define(text))
    trained = answers(Results(stored()))
    [kept] = Path("runs").glob("sweeps/s/code/*/__main__.py")
    assert "bias=True" in kept.read_text() and "softened" not in kept.read_text()
    assert run(define(text.replace("def linear", "# A remark.\ndef linear"))) == ["a-0"]
    assert torch.equal(answers(Results(stored())), trained)
    written = define(text.replace("True))", "True), nn.Tanh())"))
    for attempt in (lambda: run(written), lambda: answers(Results(stored()))):
        with pytest.raises(InputError, match=r"your notebook or script \(linear\) changed"):
            attempt()
    assert run(written, retrain_changed=True) == ["a-1"]
