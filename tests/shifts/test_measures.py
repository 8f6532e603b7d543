"""Balanced accuracy, F1, AUROC and own metrics, and sweeps on uneven classes."""

import io

import numpy as np
import pytest
import scipy
import torch
from sklearn import metrics as sk

from sweeper.errors import InputError, SweeperError
from sweeper.record.workspace import open_workspace
from sweeper.report.page import write_report
from sweeper.results import Results
from sweeper.runtime.resuming import load_inputs
from sweeper.runtime.workers_code import code_for_workers
from sweeper.spec.document import read_written
from sweeper.spec.resolve import resolve
from sweeper.vision import measures
from sweeper.vision.data import ScoredSet, TrainingSet
from sweeper.vision.metrics import OVER_CLASSES, figure_name
from sweeper.vision.models import registry
from sweeper.vision.problem import problem_of
from sweeper.vision.spec.training_options import TrainingOptions
from sweeper.vision.task import GROUP, Task
from sweeper.vision.training import scoring
from sweeper.vision.training.rescoring import score_kept_models
from sweeper.vision.training.training_loss import TrainingLoss
from tests.models.support import narrowed, random_batch
from tests.support import run_without_ray, toy_arm

OWN = "tests.shifts.own_metrics"
pytestmark = pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")


def by_sklearn(labels, predicted, probabilities):
    present = np.unique(labels)
    return {
        "balanced_accuracy": sk.balanced_accuracy_score(labels, predicted),
        "f1": sk.f1_score(labels, predicted, labels=present, average="macro", zero_division=0),
        "auroc": np.mean([sk.roc_auc_score(labels == c, probabilities[:, c]) for c in present]),
    }


def answers_of(shares, kinds=None, count=120):
    """With `kinds`, there are only so many different rows of scores, so that many tie."""
    random = np.random.default_rng(0)
    labels = random.choice(len(shares), count, p=shares)
    logits = random.normal(np.eye(len(shares))[labels])
    return labels, logits[np.arange(count) % (kinds or count)]


@pytest.mark.parametrize("kinds", [None, 7, 1], ids=["distinct", "ties", "constant"])
@pytest.mark.parametrize("shares", [[0.9, 0.1], [0.6, 0.3, 0.1], [0.7, 0, 0.3, 0]], ids=str)
def test_the_metrics_are_scikit_learns(shares, kinds):
    labels, logits = answers_of(shares, kinds)
    answers = measures.Answers.from_logits(labels, logits)
    probabilities = scipy.special.softmax(logits, axis=1)
    found = {name: measures.value_of(name, answers) for name in OVER_CLASSES}
    assert found == pytest.approx(by_sklearn(labels, answers.predicted, probabilities))
    assert measures.probabilities_of(answers.log_odds) == pytest.approx(probabilities, abs=1e-6)


def test_a_bootstrap_draws_whole_patients():
    labels, logits = answers_of([0.6, 0.3, 0.1])
    answers, patients = measures.Answers.from_logits(labels, logits), np.arange(120) // 4
    first_draw = np.random.RandomState(0).randint(30, size=30)
    rows = np.concatenate([np.flatnonzero(patients == each) for each in first_draw])
    expected = by_sklearn(labels[rows], answers.predicted[rows], answers.log_odds[rows])
    found = {name: measures.resampled(name, answers, patients)[0] for name in OVER_CLASSES}
    assert found == pytest.approx(expected)


def test_a_trial_keeps_the_bootstrap_over_groups(tmp_path):
    problem = problem_of(resolve(scans(tmp_path, data={"metrics": "auroc"})))
    labels, logits = answers_of([0.7, 0.3], count=40)

    def spread(copies):
        rows = torch.arange(40).repeat_interleave(copies)
        answers = measures.Answers.from_logits(labels[rows], logits[rows])
        truth = torch.from_numpy(answers.labels)[:, None]
        images = ScoredSet(rows, truth, torch.arange(len(rows)), {GROUP: rows})
        scored = scoring.Scored(images, truth, None, None, {"auroc": 0.5}, answers)
        packed = scoring.pack_predictions({"test/clean": scored}, problem)
        return np.load(io.BytesIO(packed))["resampled/test/clean/auroc"].std()

    assert spread(copies=5) == pytest.approx(spread(copies=1))


def test_auroc_is_the_same_for_logits_lengths_and_probabilities():
    labels, logits = answers_of([0.6, 0.3, 0.1], count=600)
    logits, found = torch.from_numpy(logits), []
    offsets = 5 * torch.linspace(-1, 1, 600)[:, None]  # which a softmax ignores
    for scores in (logits, 40 * logits + offsets, logits.softmax(1), (2 * logits + 2).sigmoid()):
        calibration = scoring.Calibration.fitted(scores, torch.from_numpy(labels)[:, None])
        answers = measures.Answers.from_logits(labels, calibration.logits(scores).numpy())
        found.append(measures.value_of("auroc", answers))
    assert found == pytest.approx([found[0]] * 4, abs=1e-4)


def test_probabilities_that_round_to_one_keep_their_order():
    labels, logits = answers_of([0.8, 0.2])
    plain, sure = (measures.Answers.from_logits(labels, k * logits) for k in (1, 1000))
    assert measures.value_of("auroc", sure) == measures.value_of("auroc", plain)


@pytest.mark.parametrize("name", OVER_CLASSES)
@pytest.mark.parametrize("shares", [[0.85, 0.15], [0.5, 0.3, 0.1, 0.1]], ids=str)
def test_guessing_rarely_passes_for_more_than_chance(name, shares):
    labels, logits = answers_of(shares, count=300)
    source = np.arange(300)
    score, error = measures.chance(name, labels, source)
    steady, *random = measures.guessed(name, measures.Answers.from_logits(labels, logits), source)
    assert steady <= score and np.mean(random) == pytest.approx(score, abs=0.01)
    assert 0.8 * np.std(random) < error < 2 * np.std(random)


def test_even_sampling_and_weights_give_each_class_the_same_say():
    labels = torch.tensor([0] * 1800 + [2] * 200)
    train = TrainingSet(torch.zeros(2000, 1, 4, 4).byte(), labels, 4, 4, shift=0)
    drawn = torch.cat([batch.labels[:, 0] for batch in train.batches(500, 0, evenly=True)])
    assert drawn.bincount().tolist() == pytest.approx([1000, 0, 1000], abs=70)
    assert labels.bincount(train.class_weights[labels]).tolist() == pytest.approx(
        [1000, 0, 1000], abs=0.1
    )


@pytest.mark.parametrize(
    "options",
    [
        {"loss": "cross_entropy", "label_smoothing": 0.1},
        {"priors": {"poses": 3, "pool_in_training": True}},
    ],
    ids=["smoothed", "poses"],
)
def test_class_weights_reach_the_loss(options):
    task = Task(image_size=29)
    model = registry.build("cnn", narrowed("cnn") | options, task).eval()
    batch, cpu = random_batch(task, size=4), torch.device("cpu")
    plain, weighted = (
        TrainingLoss(model, TrainingOptions(balance=balance), cpu, torch.full([10], 3.0))(batch)
        for balance in (None, "weights")
    )
    torch.testing.assert_close(weighted, 3 * plain)


def scans(folder, sick=30, test_labels=None, **changes):
    """A spec for 300 images, of which the sick ones are a little brighter at the top."""
    random, labels = np.random.default_rng(0), (np.arange(300) < sick).astype(int)
    images = random.integers(0, 200, (300, 8, 8))
    images[:, :4] += 45 * labels[:, None, None]
    arrays = {"x_train": images.astype(np.uint8), "y_train": labels}
    if test_labels is not None:
        others = random.integers(0, 200, (len(test_labels), 8, 8), np.uint8)
        arrays |= {"x_test": others, "y_test": test_labels}
    np.savez(folder / "scans.npz", **arrays)
    train = {"set": "own", "path": str(folder / "scans.npz"), "val_share": 0.25, "test_share": 0.25}
    return {
        "name": "scans",
        "data": {"train": train, "canvas": 8, "score": []} | changes.pop("data", {}),
        "search": {"trials": 1, "confirm": 2},
        "probes": False,
        "training": {"epochs": 4, "batch_size": 16, "lr": 0.02},
        "arms": {"plain": toy_arm(), "even": toy_arm(training={"balance": "sampling"})},
    } | changes


def test_only_uneven_classes_change_the_default_objective(tmp_path):
    assert resolve(scans(tmp_path, sick=140)).objective == "val/clean"
    assert resolve(scans(tmp_path, 140, np.arange(40) // 38)).objective == "val/clean"
    assert resolve(scans(tmp_path, sick=90)).objective == "val/clean/balanced_accuracy"


def test_a_model_that_names_the_commonest_class_is_not_crowned(tmp_path):
    spec = scans(tmp_path, search={"sampler": "grid"})
    spec["training"] |= {"balance": [None, "weights"], "lr": 0.005, "epochs": 3}
    snapshot = run_without_ray(spec | {"arms": {"a": toy_arm()}}, tmp_path)
    plain, weighted = sorted(snapshot.trials, key=lambda t: bool(t.point["training.balance"]))
    assert plain.metrics["val/clean/balanced_accuracy"] == 0.5
    assert plain.metrics["val/clean"] > weighted.metrics["val/clean"]
    assert Results(snapshot, tmp_path).best().config_id == weighted.config_id
    assert Results(snapshot, tmp_path).ensemble().members[0] == weighted.key


def test_a_stored_sweep_keeps_its_objective(tmp_path, monkeypatch):
    spec = scans(tmp_path, arms={"a": toy_arm()}, search={"trials": 1, "confirm": 0})
    with monkeypatch.context() as earlier:
        earlier.setattr("sweeper.vision.data.loading.has_uneven_classes", lambda options: False)
        assert run_without_ray(spec, tmp_path).sweep.objective == "val/clean"
    assert run_without_ray(spec, tmp_path).sweep.objective == "val/clean"


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scans")
    noise = {"set": "gaussian-noise", "name": "noise", "severity": [1, 2]}
    data = {"metrics": ["f1", "balanced_accuracy", f"{OWN}:brier"], "score": [noise]}
    declared = {"val/clean/brier": {"goal": "min"}}
    spec = scans(folder, data=data, metrics=declared, objective="val/clean/auroc")
    spec["training"] |= {"lr": 0.005}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(measures, "_RESAMPLES", 200)
        patch.setattr(measures, "_GUESSES", 30)
        snapshot = run_without_ray(spec, folder)
    return snapshot, Results(snapshot, folder)


def test_stored_scores_follow_from_the_kept_probabilities(swept):
    snapshot, results = swept
    frame = results.predictions(probabilities=True).query("contestant == 'even'")
    tested = [t for t in snapshot.trials if t.is_tested and t.contestant == "even"]
    for trial, rows in zip(tested, np.arange(len(frame)).reshape(2, -1), strict=True):
        run = frame.iloc[rows]
        probabilities = run[["probability_0", "probability_1"]].to_numpy()
        expected = by_sklearn(run["label"], run["predicted"], probabilities)
        expected["brier"] = sk.brier_score_loss(run["label"], probabilities[:, 1])
        assert {k: trial.metrics[f"test/clean/{k}"] for k in expected} == pytest.approx(expected)
        assert all("val/clean/auroc" in point.metrics for point in trial.curve)
    with pytest.raises(SweeperError, match=r"data\.probabilities: all"):
        results.predictions("test/noise", probabilities=True)


@pytest.mark.parametrize("metric", [None, "test/noise/f1", "val/clean/brier", "test/noise/brier"])
def test_each_metric_has_intervals_over_seeds_and_over_images(swept, metric):
    comparison = swept[1].compare(metric)
    pair = comparison.pairs.iloc[0]
    assert comparison.metric == (metric or "test/clean/auroc")
    assert comparison.metric.goal == ("min" if "brier" in comparison.metric else "max")
    assert pair["low"] < pair["difference"] < pair["high"]
    assert pair["sampling_low"] < pair["difference"] < pair["sampling_high"]


def test_naming_the_commonest_class_is_at_chance(swept):
    arms = swept[1].compare("test/clean/balanced_accuracy").arms.set_index("arm")
    assert arms["at_chance"].to_dict() == {"plain": True, "even": False}


def test_the_report_draws_the_objective(swept, tmp_path):
    assert "val/clean/auroc" in write_report(swept[0], tmp_path / "report").read_text()


def test_probabilities_are_kept_within_a_limit_unless_all_are_asked_for(tmp_path, monkeypatch):
    monkeypatch.setattr(scoring, "_KEPT_PROBABILITIES", 200)
    for keep in ("auto", "all"):
        spec = scans(tmp_path, name=keep, arms={"a": toy_arm()}, data={"probabilities": keep})
        results = Results(run_without_ray(spec | {"search": {"confirm": 1}}, tmp_path), tmp_path)
        assert "probability_1" in results.predictions(probabilities=True)
        if keep == "auto":
            with pytest.raises(SweeperError, match="No run has kept every"):
                results.predictions("val/clean", probabilities=True)
    assert "probability_1" in results.predictions("val/clean", probabilities=True)


def test_a_set_that_is_scored_later_gets_the_metrics(tmp_path):
    spec = scans(tmp_path, arms={"a": toy_arm()}, search={"confirm": 1})
    run_without_ray(spec, tmp_path)
    with open_workspace(tmp_path, "scans", print) as workspace:
        names = score_kept_models(workspace, "gaussian-noise", None, True, print)
    assert "test/gaussian-noise/balanced_accuracy" in names


def test_a_split_with_one_class_has_no_auroc(tmp_path):
    sweep = resolve(scans(tmp_path, test_labels=np.zeros(20, int), data={"metrics": "auroc"}))
    [warning] = load_inputs(sweep, None, None).warnings
    assert "test/clean has no image of the class '1'" in warning and "no auroc" in warning


@pytest.mark.parametrize(
    ("entry", "declared", "complaint"),
    [
        ("auc", None, "'auc' is not balanced_accuracy, f1, auroc or a function"),
        (f"{OWN}:brier", None, "nothing says whether more brier is better"),
        ("sklearn.metrics:log_loss", None, "another metric is called log_loss"),
        (f"{OWN}:by_class", "by_class", "return one number"),
        (f"{OWN}:undefined", "undefined", "gave nan on val/clean"),
    ],
)
def test_a_bad_metric_is_refused_before_training(tmp_path, entry, declared, complaint):
    metrics = {f"val/clean/{declared}": {"goal": "max"}} if declared else None
    with pytest.raises(InputError, match=complaint):
        load_inputs(resolve(scans(tmp_path, data={"metrics": entry}, metrics=metrics)), None, None)


def test_an_edit_to_an_own_objective_is_noticed(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    source = "def doubt(labels, probabilities):\n    return probabilities.min(axis=1).mean()\n"
    (tmp_path / "edited_metric.py").write_text(source)
    spec = scans(tmp_path, arms={"a": toy_arm()}, data={"metrics": "edited_metric:doubt"})
    spec |= {"metrics": {"val/clean/doubt": {"goal": "min"}}, "objective": "val/clean/doubt"}
    spec |= {"search": {"sampler": "grid"}, "training": {"epochs": 1, "lr": [0.001, 0.1]}}
    snapshot = run_without_ray(spec, tmp_path)
    least = min(snapshot.trials, key=lambda trial: trial.metrics["val/clean/doubt"])
    assert Results(snapshot, tmp_path).best().config_id == least.config_id
    run_without_ray(spec, tmp_path)
    (tmp_path / "edited_metric.py").write_text(source.replace("mean()", "sum()"))
    with pytest.raises(InputError, match=r"edited_metric:doubt.*--retrain-changed"):
        run_without_ray(spec, tmp_path)


def test_a_metric_from_a_notebook_travels_to_the_workers(tmp_path):
    def doubt(labels, probabilities):
        return probabilities.min(axis=1).mean()

    spec = read_written(scans(tmp_path, data={"metrics": [doubt]})).spec
    [reference] = spec["data"]["metrics"]
    spec["metrics"] = {f"val/clean/{figure_name(reference)}": {"goal": "min"}}
    assert list(code_for_workers(resolve(spec)).objects) == [reference]
