import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from mlflow import MlflowClient
from mlflow.models import Model

import sweeper
from sweeper.errors import InputError
from sweeper.record.workspace import open_stored
from sweeper.results import Results
from sweeper.spec.document import read_spec
from sweeper.spec.resolve import resolve
from sweeper.tracking.reader import read_sweep
from sweeper.tracking.sync import sync
from tests.faults.rig import Rig, free_port
from tests.support import opened, run_in_process, tiny_spec

# As on a machine without Sweeper: importing it fails.
SERVE = """
import sys
sys.modules["sweeper"] = None
import mlflow, numpy
mlflow.set_tracking_uri(sys.argv[1])
images = numpy.load("images.npy")
numpy.save("scores.npy", [mlflow.pyfunc.load_model(uri).predict(images) for uri in sys.argv[2:]])
"""


@pytest.fixture(scope="module")
def results(trained_home):
    return sweeper.load("tiny", home=trained_home)


@pytest.fixture(scope="module")
def capsules(results, tmp_path_factory):
    return results.export(tmp_path_factory.mktemp("export"), arm="capsules", register="caps")


@pytest.fixture(scope="module")
def cnn(results, tmp_path_factory):
    return results.export(tmp_path_factory.mktemp("export"), arm="cnn")


def assert_served(folder, tracking_uri, models):
    """`models` gives, for each URI, the module that it must agree with."""
    images = torch.rand(300, 1, 40, 40)
    np.save(folder / "images.npy", images)
    command = [sys.executable, "-I", "-c", SERVE, tracking_uri, *models]
    subprocess.run(command, cwd=folder, check=True, timeout=600)
    for scores, model in zip(np.load(folder / "scores.npy"), models.values(), strict=True):
        np.testing.assert_allclose(scores, model(images).detach(), atol=1e-5)


def test_a_new_process_gets_the_same_scores(results, capsules, trained_home, tmp_path):
    own = results.export(tmp_path / "own", arm="own", trust_code=True)
    models = {
        capsules.model: results.best(arm="capsules").load_model(),
        capsules.registered: results.best(arm="capsules").load_model(),
        own.model.rename(tmp_path / "moved"): results.best(arm="own").load_model(trust_code=True),
    }
    assert_served(tmp_path, f"sqlite:///{trained_home}/mlflow.db", models)


def test_the_priors_go_with_the_model(tmp_path):
    priors = {"normalise": "moments", "size": 20, "poses": 3}
    arms = {"cnn": {"model": "cnn", "depth": 2, "width": 4, "priors": priors}}
    with opened(tmp_path, tiny_spec(arms=arms, search={"trials": 1, "confirm": 0})) as workspace:
        run_in_process(workspace)
        sync(workspace, uri := f"sqlite:///{tmp_path}/mlflow.db", print, thorough=False)
    found = sweeper.load("tiny", home=tmp_path)
    exported, model = found.export(tmp_path / "out"), found.best().load_model()
    assert model.normalised(torch.rand(1, 1, 40, 40)).shape == (1, 1, 20, 20)
    assert_served(tmp_path, uri, {exported.model: model})
    assert read_spec(exported.retrain, ())["arms"]["cnn"]["priors"].items() >= priors.items()


@pytest.mark.cluster
def test_a_server_holds_the_report_and_the_registered_model(trained_home, tmp_path, request):
    rig, port = Rig(tmp_path), free_port()
    request.addfinalizer(rig.clean_up)
    rig.serve_mlflow(port)
    uri = f"http://127.0.0.1:{port}"
    with open_stored(trained_home, "tiny", print) as workspace:
        sync(workspace, uri, print, thorough=False)
    remote = sweeper.load("tiny", home=tmp_path / "elsewhere", tracking_uri=uri)
    page = remote.report()
    attached = [path.read_bytes() for path in tmp_path.rglob("report.html")]
    assert page.read_bytes() in [each.partition(b"\n<!-- sweeper-stamp ")[0] for each in attached]
    registered = remote.export(tmp_path / "out", arm="cnn", register="best").registered
    assert_served(tmp_path, uri, {registered: remote.best(arm="cnn").load_model()})


def test_the_registry_may_be_another_database(results, trained_home, tmp_path, monkeypatch):
    tracking = f"sqlite:///{trained_home}/mlflow.db"
    registry = f"sqlite:///{shutil.copy(trained_home / 'mlflow.db', tmp_path)}"
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", registry)
    assert results.export(tmp_path / "out", arm="cnn", register="apart").registered
    for uri, count in ((registry, 1), (tracking, 0)):
        assert len(MlflowClient(tracking, uri).search_model_versions("name = 'apart'")) == count


def test_the_model_has_a_signature_and_installs_no_sweeper(capsules):
    signature = Model.load(capsules.model).signature
    assert signature.inputs.inputs[0].shape == (-1, 1, 40, 40)
    assert signature.outputs.inputs[0].shape == (-1, 10)
    for name in ("requirements.txt", "conda.yaml"):
        required = (capsules.model / name).read_text()
        assert "torch==" in required
        assert "sweeper" not in required
    assert not list(capsules.model.rglob("*.pkl"))


def test_the_code_of_every_family_is_complete(capsules):
    (package,) = (capsules.model / "code").iterdir()
    source = "\n".join(path.read_text() for path in package.rglob("*.py"))
    assert not re.search(r"""(import |from |["'])sweeper[. ]""", source)
    for module in re.findall(rf"from {package.name}\.([\w.]+) import", source):
        path = package / module.replace(".", "/")
        assert path.is_dir() or path.with_suffix(".py").exists(), module


def test_registering_again_adds_a_version(results, capsules, tmp_path):
    again = results.export(tmp_path, arm="cnn", register="caps")
    assert (capsules.registered, again.registered) == ("models:/caps/1", "models:/caps/2")


def test_the_spec_retrains_the_winner_on_fresh_seeds(results, cnn, tmp_path):
    with opened(tmp_path, read_spec(cnn.retrain, ["probes=false"])) as workspace:
        run_in_process(workspace)
    again, table = Results(workspace.snapshot({})), results.table()
    assert again.best().config == results.best(arm="cnn").config
    assert again.table()["config_id"].tolist() == [cnn.config_id] * 3
    assert again.spec["data"] == results.spec["data"]
    assert set(again.table()["seed"]).isdisjoint(table["seed"])


def test_the_ablation_is_based_on_the_winner(results, cnn):
    ablation, config = resolve(read_spec(cnn.ablation, ())), results.best(arm="cnn").config
    base, *changed = ablation.contestants.values()
    assert base.body({"training.lr": config["training"]["lr"]}) == config
    differences = [[k for k in base.fixed if arm.fixed[k] != base.fixed[k]] for arm in changed]
    assert differences == [["width"], ["norm"]]


def test_without_weights_the_specs_are_still_written(trained_home, tmp_path):
    snapshot = read_sweep("tiny", f"sqlite:///{trained_home}/mlflow.db")
    bare = Results(replace(snapshot, trials=[replace(t, files={}) for t in snapshot.trials]))
    with pytest.raises(InputError, match="not kept"):
        bare.export(tmp_path, register="gone")
    assert bare.export(tmp_path).model is None
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ablation.yaml", "retrain.yaml"]


def test_a_folder_that_cannot_be_made(results, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="can't export"):
        results.export(tmp_path / "file" / "below", arm="cnn")
