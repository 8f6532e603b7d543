"""Real sweeps with levels, groups and attacks, through every query."""

import shutil
from statistics import fmean

import numpy as np
import pytest

from sweeper.cli.leaderboard import print_conclusion
from sweeper.errors import InputError
from sweeper.record.workspace import open_stored
from sweeper.report.page import write_report
from sweeper.results import Results
from sweeper.spec.resolve import resolve
from sweeper.vision import data
from sweeper.vision.analysis.predictions import read_predictions
from sweeper.vision.problem import problem_of
from sweeper.vision.training.rescoring import score_kept_models
from tests.support import opened, run_in_process, tiny_spec

OWN = "tests.shifts.own_shifts"
SCORE = [
    {"name": "noise", "set": "gaussian-noise", "severity": [1, 5]},
    {"name": "attack", "set": "pgd", "epsilon": [0.1, 0.6], "steps": 3, "restarts": 1},
    {"set": f"{OWN}:speckle", "amount": [0.1, 0.3]},
    {"name": "shifted", "of": ["noise", "speckle", "rotated"]},
    {"name": "mixed", "of": ["clean", "multimnist"]},
]
ARMS = {
    "honest": {"model": f"{OWN}:Pixels"},
    "hiding": {"model": f"{OWN}:Pixels", "hides": True},
}


def spec(score, objective, **changes):
    block = {
        "train": "mnist-sample",
        "shift": 0,
        "train_size": 320,
        "score_size": 80,
        "score": score,
    }
    search = {"trials": 2, "confirm": 2, "sampler": "random", "pruner": "none"}
    return tiny_spec(data=block, search=search, objective=objective, arms=ARMS) | changes


def run(home, written):
    with opened(home, written) as workspace:
        options = data.DataOptions.parse(written["data"])
        workspace.update_header(fingerprint=data.load(options).fingerprint)
        run_in_process(workspace)
        return workspace.snapshot({})


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("shifts")


@pytest.fixture(scope="module")
def snapshot(home):
    return run(home, spec(SCORE, "val/noise/worst"))


def test_only_clean_and_the_objective_are_scored_during_training(snapshot):
    for trial in snapshot.trials:
        early, last = ({m for m in point.metrics if "val/" in m} for point in trial.curve)
        assert early == {
            f"val/{n}" for n in ("clean", "noise", "noise/worst", "noise/1", "noise/5")
        }
        assert last >= {m for m in problem_of(snapshot.sweep).accuracies if "val/" in m}
        assert trial.is_tested == (trial.stage == "confirm")


@pytest.mark.parametrize(
    ("curves", "followed"),
    [
        ("auto", ["rotated"]),
        ("none", []),
        (["noise/5"], ["noise/5"]),
        ("all", ["fgsm", "noise/1", "noise/5", "rotated", "fog"]),
    ],
)
def test_what_is_followed_when_the_objective_is_clean(curves, followed):
    written = spec(["fgsm", SCORE[0], "rotated", "fog"], "val/clean")
    written["data"]["curves"] = curves
    assert problem_of(resolve(written)).followed == [f"val/{name}" for name in ("clean", *followed)]


def test_groups_are_made_of_their_parts(snapshot):
    found = snapshot.trials[-1].metrics
    parts = [found[f"test/{name}"] for name in ("noise", "speckle", "rotated")]
    assert (found["test/shifted"], found["test/shifted/worst"]) == (fmean(parts), min(parts))
    losses = [found[f"test/{name}/log_loss"] for name in ("noise", "speckle", "rotated")]
    assert found["test/shifted/log_loss"] == fmean(losses)
    assert not {"test/attack/log_loss", "test/mixed/log_loss", "test/noise/1/log_loss"} & {*found}


def test_the_stored_predictions_give_every_accuracy(snapshot):
    trial = snapshot.trials[-1]
    for metric in problem_of(snapshot.sweep).accuracies:
        [stored] = read_predictions(snapshot, [trial], metric)
        assert stored.accuracy() == pytest.approx(trial.metrics[metric]), metric
        assert ((stored.confidence > 0.099) & (stored.confidence <= 1)).all()


@pytest.mark.parametrize("name", ["noise/5", "shifted", "shifted/worst", "mixed"])
def test_every_query_takes_them(snapshot, name):
    results, metric = Results(snapshot), f"val/{name}"
    searched = results.table().query("stage == 'search'")
    assert results.best(metric).metrics[metric] == searched[metric].max()
    assert results.pareto(metric, "val/clean")[metric].max() == searched[metric].max()
    [pair] = results.compare(f"test/{name}").pairs.itertuples()
    assert pair.sampling_low <= pair.difference <= pair.sampling_high
    alone = results.ensemble(f"test/{name}", size=1)
    [member] = (trial for trial in snapshot.trials if trial.key in alone.members)
    assert alone.accuracy == pytest.approx(member.metrics[f"test/{name}"])
    assert 0 <= results.ensemble(f"test/{name}", size=3).accuracy <= 1


def test_lower_is_better_in_calibration_and_test_figures_choose_nothing(snapshot):
    results, metric = Results(snapshot), "val/shifted/log_loss"
    searched = results.table().query("stage == 'search'")
    assert results.best(metric).metrics[metric] == searched[metric].min()
    assert "points" not in results.compare("test/shifted/log_loss").sentences[0]
    with pytest.raises(InputError, match="would spoil the test score"):
        results.best("test/shifted/log_loss")
    with pytest.raises(InputError, match="no vote"):
        results.ensemble("test/attack/worst")
    with pytest.raises(InputError, match="no metric 'val/attack/log_loss'"):
        resolve(spec(SCORE, "val/attack/log_loss"))


def test_calibration_as_the_objective(tmp_path):
    found = run(tmp_path, spec(SCORE[:1], "val/noise/log_loss", arms={"a": ARMS["honest"]}))
    losses = [config.mean("val/noise/log_loss") for config in found.ranking("a")]
    assert losses[0] < losses[1]
    assert all("val/noise/log_loss" in point.metrics for point in found.trials[0].curve)
    assert Results(found).compare().metric == "test/noise/log_loss"


def test_the_audit_catches_a_model_that_hides_its_gradients(snapshot):
    [warning] = [each for each in Results(snapshot).compare().warnings if "gradients" in each]
    assert warning.startswith("The winner of hiding")
    assert "have no gradient" in warning and "another arm's adversarial images" in warning


def test_short_tables_leave_out_levels_and_the_report_draws_them(snapshot, tmp_path, capsys):
    print_conclusion(Results(snapshot), False, "")
    printed = capsys.readouterr().out
    assert "test/noise/worst" in printed and "noise/5" not in printed and "log_loss" not in printed
    page = write_report(snapshot, tmp_path).read_text(encoding="utf-8")
    for title in ("Parts of test/shifted", "test/attack", "Above the line on val/noise"):
        assert f"<h3>{title}</h3>" in page
    tables = {path.stem: path.read_text() for path in tmp_path.glob("*-tables/*.md")}
    assert "noise/5" in tables["parts"] and "noise/5" not in tables["scores"]
    assert "test/shifted/calibration" in tables["calibration"]


def test_scoring_later_gives_what_the_sweep_would_have(snapshot, home, tmp_path):
    shutil.copytree(home, tmp_path, dirs_exist_ok=True)
    entries = [SCORE[0] | {"name": "again"}, SCORE[1] | {"name": "anew"}]
    entries.append({"name": "later", "of": ["again", "speckle", "rotated"]})
    entries.append({"name": "wider", "of": ["later", "fog"]})
    with open_stored(tmp_path, "tiny", print) as workspace:
        for entry in [*entries, entries[0]]:
            score_kept_models(workspace, entry, None, True, print)
        with pytest.raises(InputError, match="another set called 'noise'"):
            score_kept_models(workspace, {"name": "Noise", "set": "fog"}, None, True, print)
        later = workspace.snapshot({})
    for trial in (trial for trial in later.trials if trial.has_weights):
        for metric, value in trial.metrics.items():
            twin = metric.replace("/noise/", "/again/").replace("/attack/", "/anew/")
            assert trial.metrics[twin.replace("/shifted", "/later")] == pytest.approx(value), metric
    assert not np.isnan(Results(later).compare("test/wider/worst").pairs["sampling_low"][0])


def test_a_stored_function_is_imported_only_with_consent(tmp_path):
    arms = {"cnn": {"model": "cnn", "depth": 1, "width": 2}}
    stored = run(tmp_path, spec(SCORE[2:3], None, arms=arms, search={"trials": 1, "confirm": 0}))
    assert stored.sweep.user_code == {f"{OWN}:speckle"}
    with (
        open_stored(tmp_path, "tiny", print) as workspace,
        pytest.raises(InputError, match="trust"),
    ):
        score_kept_models(workspace, "fog", None, False, print)
