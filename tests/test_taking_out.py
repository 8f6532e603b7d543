"""Predictions, images, models and studies, as a researcher takes them out of a sweep."""

from dataclasses import replace

import numpy as np
import optuna
import pytest
import torch
from optuna.trial import TrialState
from optuna.visualization import matplotlib as plots

import sweeper
from sweeper.errors import InputError, SweeperError
from sweeper.results import Results
from sweeper.tracking.sync import sync
from sweeper.vision import data
from sweeper.vision.training.rescoring import score_kept_models
from tests.analysis.builders import Study, arm, curve, sweep, vary, varying
from tests.support import opened, run_in_process, tiny_spec

SETS = [
    *("affnist", "multimnist"),
    {"set": "shot-noise", "name": "noise", "severity": [1, 5]},
    {"set": "pgd", "epsilon": 0.02, "steps": 2},
]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    home, spec = tmp_path_factory.mktemp("taken"), tiny_spec()
    spec["data"] |= {"score": SETS}
    spec["search"] |= {"confirm": 2, "keep": 1}
    spec["training"] |= {"lr": {"min": 0.02, "max": 0.05}, "epochs": 4}
    with opened(home, spec) as workspace:
        loaded = data.load(data.DataOptions.parse(workspace.header.sweep.data))
        workspace.update_header(fingerprint=loaded.fingerprint)
        run_in_process(workspace)
        score_kept_models(workspace, "rotated", None, False, print)
        sync(workspace, f"sqlite:///{home}/mlflow.db", print, thorough=False)
    return sweeper.load("tiny", home=home)


@pytest.mark.parametrize("metric", ["test/affnist", "val/clean", "test/multimnist", "test/noise"])
def test_predictions_give_each_runs_score(results, metric):
    frame = results.predictions(metric)
    assert list(frame)[:6] == ["run_id", "arm", "image", "label", "predicted", "confidence"]
    assert not frame.duplicated(["run_id", "set", "image"]).any()
    assert frame["confidence"].between(0, 1).all()
    accuracy = (frame["label"] == frame["predicted"]).groupby(frame["run_id"]).mean()
    assert len(accuracy) == (2 if metric.startswith("test/") else 3)
    assert accuracy.tolist() == pytest.approx(
        results.table().set_index("run_id")[metric][accuracy.index].tolist()
    )


@pytest.mark.parametrize("name", ["affnist", "noise/5", "pgd", "rotated"])
def test_each_seeds_model_gives_its_predictions_on_the_images(results, name):
    metric, best = f"test/{name}", results.best()
    for run_id, frame in results.predictions(metric).groupby("run_id"):
        images, labels = results.images(metric, run_id=run_id if name == "pgd" else None)
        assert labels.tolist() == frame["label"].tolist()
        assert best.load_model(run_id)(images).argmax(1).tolist() == frame["predicted"].tolist()
    first, second = (best.load_model(run_id)(images) for run_id in best.run_ids[-2:])
    assert not torch.equal(first, second)


def test_what_cannot_be_taken_out_says_why(results):
    best, table = results.best(), results.table()
    (loser,) = set(table["run_id"]) - set(best.run_ids)
    for words, call in {
        "is no run of config": lambda: best.load_model(loser),
        "such as test/noise/1": lambda: results.images("test/noise"),
        "name the run": lambda: results.images("test/pgd"),
        "leave it out": lambda: results.images("test/clean", run_id=best.run_id),
        "is no accuracy": lambda: results.predictions("cost/params"),
        "has no metric": lambda: results.predictions("affnist"),
    }.items():
        with pytest.raises(InputError, match=words):
            call()
    with pytest.raises(SweeperError, match="were not kept"):
        results.images("val/pgd", run_id=loser)


def test_other_images_are_never_passed_off_as_the_scored_ones(results):
    header = results._snapshot.header.model_copy(update={"digests": {"test/clean": "other"}})
    with pytest.raises(InputError, match="don't give the images"):
        Results(replace(results._snapshot, header=header)).images("test/clean")


@pytest.fixture
def searched():
    space = arm(
        head=vary("max", "avg"), dense=[[8], [8, 8]], lr={"min": 1e-3, "max": 1.0, "log": True}
    )
    study, rng = Study(varying({"a": space, "b": arm()})), np.random.default_rng(0)
    states = [*["complete"] * 8, "pruned", "diverged", "running"]
    for at, state in enumerate(states):
        point = {"dense": [8] * (1 + at // 2 % 2), "lr": float(10 ** rng.uniform(-3, 0))}
        name = f"a[head={('max', 'avg')[at % 2]}]"
        study.add(name, at / 10, point, state=state, curve=curve((0.1, 0.2), (0.3, at / 10)))
    return Results(study.snapshot())


def test_a_study_has_the_configs_that_ended(searched):
    study = searched.to_optuna("a")
    assert [trial.state for trial in study.trials[7:]] == [
        *(TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL)
    ]
    best = searched.best(arm="a")
    assert study.best_value == best.metrics["val/affnist"]
    assert study.best_params == {"head": "avg", "dense": "[8, 8]", "lr": best.config["lr"]}
    assert study.best_trial.intermediate_values == {1000: 0.2, 2000: 0.7}
    narrowed = searched.to_optuna("a", where={"head": "max"})
    assert [trial.params["head"] for trial in narrowed.trials] == ["max"] * 5
    with pytest.raises(InputError, match="Name a or b"):
        searched.to_optuna()


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_optuna_plots_and_stores_the_study(searched, tmp_path):
    study = searched.to_optuna("a")
    assert {axes.get_xlabel() for axes in plots.plot_slice(study)} == {"head", "dense", "lr"}
    for plot in (plots.plot_parallel_coordinate, plots.plot_intermediate_values):
        assert plot(study).has_data()
    stored = optuna.create_study(storage=f"sqlite:///{tmp_path}/s.db", directions=study.directions)
    stored.add_trials(study.trials)
    assert stored.best_params == study.best_params


def test_a_notebook_shows_the_verdict_and_users_text_as_text():
    note = "<script>$x$</script>"
    study = Study(sweep({"a": arm(note=[note, "plain"])}, sampler="grid"))
    study.add("a", 0.5, {"note": "plain"})
    results = Results(study.confirm("a", [0.7, 0.8, 0.9], {"note": note}).snapshot())
    html = results._repr_html_()
    assert results.compare()._repr_html_() in html
    assert "<h4>a scores 80.00% on test/affnist</h4>" in html
    assert "<script>" not in html
    assert "&lt;script&gt;$x$&lt;/script&gt;" in html
