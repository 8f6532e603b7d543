"""Folds, held-out domains and varied values of `data`: from the spec to the verdict."""

import pickle
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from mlflow import MlflowClient
from PIL import Image

import sweeper
from sweeper.cli.leaderboard import print_conclusion
from sweeper.cli.preview import print_preview
from sweeper.errors import InputError
from sweeper.programs.function import close_idle_processes
from sweeper.record.workspace import open_stored
from sweeper.results import Results
from sweeper.runtime.progress import Progress
from sweeper.runtime.resuming import load_inputs
from sweeper.runtime.running import run_assignment
from sweeper.search.scheduler import Scheduler
from sweeper.spec.resolve import resolve
from sweeper.trainer import Host, Rehearsal
from sweeper.vision.data.lazy import LazyImages
from sweeper.vision.training.follow_ups import transfers
from sweeper.vision.training.rescoring import score_kept_models
from tests.support import opened, run_without_ray, tiny_spec, toy_arm, trial_runs

DATA = {"train": "mnist-sample", "canvas": 28, "score_size": 100, "score": []}
SMALL, LARGE = "train_size=20", "train_size=200"


def ladder(*sizes, **changes):
    spec = tiny_spec(
        data=DATA | {"train_size": {"vary": list(sizes or (20, 200))}},
        search={"trials": 2, "confirm": 2, "pruner": "none"},
        arms={"linear": toy_arm(), "cnn": {"model": "cnn", "depth": 1, "width": 2}},
    )
    return spec | {"training": spec["training"] | {"epochs": 1}} | changes


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("settings")
    run_without_ray(ladder(), home, mirrored=True)
    return home


@pytest.fixture(scope="module")
def results(home):
    return sweeper.load("tiny", home=home, tracking_uri=f"sqlite:///{home}/mlflow.db")


def test_every_contestant_is_searched_and_confirmed_on_each_settings_own_data(results):
    table = results.table()
    assert table.groupby(["data.train_size", "arm", "stage"]).size().tolist() == [2] * 8
    assert table["seed"].is_unique
    seen = {(t.setting, t.curve[-1].step) for t in results._snapshot.trials}
    assert seen == {(SMALL, 20), (LARGE, 200)}
    for _, own in table.groupby(["setting", "arm"]):
        searched = own[own["stage"] == "search"]
        best = searched[searched["val/clean"] == searched["val/clean"].max()]
        assert set(own[own["stage"] == "confirm"]["config_id"]) <= set(best["config_id"])


def test_the_first_row_is_the_average_of_the_settings(results):
    found, table = results.compare(), results.table()
    means = table[table["stage"] == "confirm"].groupby(["arm", "setting"])["test/clean"].mean()
    gaps = (means["linear"] - means["cnn"])[[SMALL, LARGE]]
    assert found.pairs["setting"].tolist() == ["all", SMALL, LARGE]
    assert found.pairs["difference"].tolist() == pytest.approx([gaps.mean(), *gaps])
    assert found.pairs["sentence"][0].startswith("On average over 2 values of data.train_size: ")
    assert found.by_setting.set_index(["arm", "setting"])["mean"]["cnn", SMALL] == pytest.approx(
        means["cnn", SMALL]
    )
    assert LARGE in str(found) and len(found.to_json()["by_setting"]) == 6
    one = results.compare(where={"data.train_size": 200})
    assert one.pairs["difference"].tolist() == pytest.approx([gaps[LARGE]])


def test_nothing_is_ranked_across_settings(results, tmp_path):
    for query in (results.best, results.ensemble, results.images, results.export):
        with pytest.raises(InputError, match="--setting train_size=20"):
            query()
    with pytest.raises(InputError, match="no setting 7"):
        results.within(7)
    best = results.within(20).best()
    assert best == results.best(where={"data.train_size": 20})
    assert best._trial.setting == SMALL
    assert (
        set(results.pareto()["setting"]) == set(results.predictions()["setting"]) == {SMALL, LARGE}
    )
    images = [results.within(name).images("test/clean")[0] for name in results.settings]
    assert torch.equal(*images)
    assert results.within(LARGE).spec["data"]["train_size"] == 200


def test_a_contestant_without_a_score_in_one_setting_has_no_average(results):
    snapshot = results._snapshot
    kept = [t for t in snapshot.trials if (t.contestant, t.setting) != ("cnn", SMALL)]
    found = Results(replace(snapshot, trials=kept)).compare()
    assert found.pairs["setting"].tolist() == [LARGE]
    assert found.arms["mean"].isna().tolist() == [False, True]
    assert f"cnn has no score on test/clean with {SMALL}, so it has no average." in found.sentences
    assert any(text.startswith(f"With {SMALL}: Unequal budgets") for text in found.warnings)


def test_mlflow_has_each_settings_runs_and_winners(home):
    uri = f"sqlite:///{home}/mlflow.db"
    tags = pd.DataFrame(run.data.tags for run in trial_runs(uri, "tiny")[0])
    assert tags.groupby("setting")["data_fingerprint"].nunique().tolist() == [1, 1]
    assert tags["data_fingerprint"].nunique() == 2
    assert sorted(tags[tags["winner"] == "best"]["setting"]) == [SMALL, SMALL, LARGE, LARGE]
    front = MlflowClient(uri).get_experiment_by_name("tiny").tags["mlflow.note.content"]
    assert "On average over" in front and f"Winner of cnn with {LARGE}" in front


def test_the_report_has_a_learning_curve_and_the_leaderboard_goes_by_setting(results, home, capsys):
    print_conclusion(results, with_report=True, location_flags="")
    printed = capsys.readouterr().out
    rows = [line.split()[0] for line in printed.splitlines() if line.startswith("train_size=")]
    assert rows == [SMALL, SMALL, LARGE, LARGE]
    assert f"sweeper best tiny --setting {SMALL}" in printed
    curve = pd.read_csv(home / "reports/tiny-figures/settings-learning-curve.csv")
    assert curve["data.train_size"].tolist() == [20, 20, 200, 200]
    assert curve["mean"].tolist() == pytest.approx(
        results.compare().by_setting["mean"][2:].tolist()
    )


def test_a_later_run_adds_a_setting_and_attacks_stay_within_one(tmp_path):
    def spec(*sizes):
        return ladder(*sizes, search={"trials": 1, "confirm": 1})

    first = run_without_ray(spec(20, 40), tmp_path)
    grown = run_without_ray(spec(10, 20, 40), tmp_path)
    assert grown.trials[: len(first.trials)] == first.trials
    assert {trial.setting for trial in grown.trials[len(first.trials) :]} == {"train_size=10"}
    assert grown.header.extensions == ["the setting train_size=10: added"]
    with pytest.raises(InputError, match="the setting train_size=10: removed"):
        run_without_ray(spec(20, 40), tmp_path)
    with pytest.raises(InputError, match="would not continue it"):
        run_without_ray(spec() | {"data": DATA | {"train_size": 20}}, tmp_path)

    with open_stored(tmp_path, "tiny", print) as workspace:
        score_kept_models(workspace, {"set": "fgsm", "epsilon": 0.1}, None, True, print)
        assert all("val/fgsm" in trial.metrics for trial in workspace.trials.values())
        for trial in list(workspace.trials.values()):
            kept = {k: v for k, v in trial.metrics.items() if "transfer_lead" not in k}
            workspace.save(replace(trial, metrics=kept))
        jobs = transfers(workspace, ["val/fgsm"], SMALL)
    assert [[trial.setting for trial, _ in job.rivals] for job in jobs] == [[SMALL], [SMALL]]


def test_the_stored_spec_gives_the_same_settings(capsys):
    score = {"set": "rotated", "name": "turned", "max_degrees": {"vary": [10, 30]}}
    sweep = resolve(ladder(data=DATA | {"canvas": {"vary": [28, 32]}, "score": [score]}))
    assert list(sweep.settings)[1] == "canvas=28,score.0.max_degrees=30"
    assert resolve(sweep.as_spec()) == sweep
    assert [each.facts["task"]["image_size"] for each in sweep.by_setting().values()] == [
        28,
        28,
        32,
        32,
    ]
    print_preview(sweep, Rehearsal())
    assert (
        "2 values of data.canvas and 2 values of data.score.0.max_degrees"
        in capsys.readouterr().out
    )


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"train_size": {"vary": [20]}}, "data.train_size: `vary` needs two"),
        ({"train_size": {"vary": [20, 20]}}, "listed twice"),
        ({"train_size": {"vary": [20, 1]}}, r"data.train_size.*with train_size=1\b"),
        ({"train_size": {"vary": list(range(2, 200))}}, "198 settings"),
        ({"score": {"vary": ["rotated", "gaussian-noise"]}}, "same sets for all"),
        ({"hold_out": "each"}, "no domain to hold out"),
        ({"folds": {"vary": [2, 3]}}, "data.folds: this can't be varied"),
    ],
)
def test_settings_that_make_no_sense_are_refused(data, message):
    with pytest.raises(InputError, match=message):
        resolve(ladder(data=DATA | data))


def test_each_domain_is_held_out_in_turn_and_judges_winners_that_never_saw_it(tmp_path):
    rng = np.random.default_rng(0)
    for domain, label, number in product("ab", "xy", range(12)):
        (folder := tmp_path / "images" / domain / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (8, 8), np.uint8)).save(folder / f"{number}.png")
    train = {"set": "own", "path": str(tmp_path / "images"), "domains": True, "size": 8}
    spec = ladder(data={"train": train, "hold_out": "each"}, arms={"linear": toy_arm()})
    results = Results(run_without_ray(spec, tmp_path))
    table, found = results.table(), results.compare()
    assert table["hold_out"].unique().tolist() == results.spec["data"]["hold_out"] == ["a", "b"]
    assert table["test/unseen"].notna().tolist() == (table["stage"] == "confirm").tolist()
    assert found.metric == "test/unseen" and "training domains alone" in found.notes[0]
    assert found.arms["mean"][0] == pytest.approx(table["test/unseen"].mean())
    shared = load_inputs(results._sweep, None, None).data
    assert all(isinstance(each.train.images, LazyImages) for each in shared.values())
    assert len(run_without_ray(results.spec, tmp_path).trials) == len(table)


def test_a_function_gets_the_images_of_its_own_setting(tmp_path):
    spec = ladder(
        arms={"own": {"function": "tests.toy_models:count_images"}},
        metrics={"val/total": {"goal": "max"}},
        objective="val/total",
        search={"trials": 1, "confirm": 0},
    )
    del spec["training"]
    with opened(tmp_path, spec) as workspace:
        host = Host(1, 0, load_inputs(workspace.header.sweep, None, None).data)
        scheduler = Scheduler(workspace, Progress())
        while job := scheduler.next_job():
            for report in run_assignment(job, host):
                scheduler.report(job, report)
        close_idle_processes()
    totals = {trial.setting: trial.metrics["val/total"] for trial in workspace.trials.values()}
    assert totals == {SMALL: 20, LARGE: 200}


def test_settings_share_their_images():
    def loaded(data):
        return load_inputs(resolve(ladder(data=DATA | data)), None, None)

    plain, shared = loaded({}), loaded({"train_size": {"vary": [1000, 2000, "all", 10**6]}})
    assert len(pickle.dumps(shared.data)) < 1.3 * len(pickle.dumps(plain.data))
    assert torch.equal(shared.data["train_size=all"].train.images, plain.data.train.images)
    assert len(pickle.dumps(loaded({"folds": 5}).data)) < 2 * len(pickle.dumps(plain.data))
    assert "train_size=all and train_size=1000000 have the very same data" in shared.warnings[0]


@pytest.mark.parametrize(
    ("sizes", "objective", "judged"),
    [
        ((8, 16, 16), None, "test/unseen"),
        ((8, 32), None, "test/unseen/balanced_accuracy"),
        ((8, 8), "val/clean/auroc", "test/unseen/auroc"),
        ((8, 8), "val/clean/brier", "test/unseen/brier"),
    ],
)
def test_the_held_out_domain_judges_by_a_metric_that_suits(sizes, objective, judged, tmp_path):
    rng = np.random.default_rng(0)
    for domain, (label, size) in product("ab", enumerate(sizes)):
        (folder := tmp_path / domain / str(label)).mkdir(parents=True)
        for number, image in enumerate(rng.integers(0, 256, (size, 8, 8), np.uint8)):
            Image.fromarray(image).save(folder / f"{number}.png")
    train = {"set": "own", "path": str(tmp_path), "domains": True, "size": 8}
    data = {"train": train, "hold_out": "each", "metrics": ["tests.shifts.own_metrics:brier"]}
    spec = ladder(data=data, objective=objective, metrics={"val/clean/brier": {"goal": "min"}})
    with opened(tmp_path / ".home", spec | {"arms": {"linear": toy_arm()}}) as workspace:
        snapshot = workspace.snapshot({})
    assert snapshot.verdict_metric == snapshot.margin_metric == judged
    assert snapshot.verdict_metric.is_minimised == judged.endswith("brier")
