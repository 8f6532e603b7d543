"""What format 1 lacked, or did otherwise: confidences, a sound attack, and counts of FLOPs."""

import shutil
from pathlib import Path

import pytest
import torch

import sweeper
from sweeper.record.workspace import open_stored, read_stored
from sweeper.results import Results
from sweeper.spec.document import read_written
from sweeper.verdict.across_sweeps import combine
from sweeper.vision import data
from sweeper.vision.training.rescoring import score_kept_models
from sweeper.vision.training.weights import load_model
from tests.releases.stored import HERE, recorded, unpacked
from tests.support import assert_mirrored_exactly, run_without_ray

SMALL = {"depth": 2, "width": 4, "kernel_size": [3, 5]}
SPEC = {
    "name": "stored",
    "data": {"train": "mnist-sample", "train_size": 1000, "score_size": 200},
    "search": {"sampler": "grid", "confirm": 1},
    "probes": False,
    "training": {"epochs": 2, "batch_size": 32, "lr": 1e-2},
    "arms": {
        "capsules": {"model": "capsnet", "primary_types": 2, **SMALL},
        "cnn": {"model": "cnn", **SMALL},
    },
}


@pytest.fixture(scope="module")
def digits():
    return data.load(data.DataOptions.parse(SPEC["data"]))


def test_stored_models_score_what_was_recorded(home, digits):
    results, clean = sweeper.load("stored", home=home), digits.scored["val/clean"]
    assert sorted(results.table().state) == ["complete"] * 3 + ["interrupted"]
    for arm in SPEC["arms"]:
        best = results.best(arm=arm)
        with torch.no_grad():
            predicted = best.load_model()(clean.images / 255).argmax(1)
        accuracy = (predicted == clean.labels[:, 0]).float().mean().item()
        assert accuracy == pytest.approx(best.metrics["val/clean"], abs=0.006)


def test_a_stored_sweep_resumes_from_its_checkpoint(home, capsys):
    finished = [trial for trial in read_stored(home, "stored").trials if trial.is_over]
    trials = run_without_ray(SPEC, home, mirrored=True).trials
    assert "resumes after 1,000 images" in capsys.readouterr().err
    assert trials[:3] == finished
    assert_mirrored_exactly(f"sqlite:///{home}/mlflow.db", "stored", trials=6)


def test_stored_predictions_and_their_images_come_out_without_confidences(home, capsys):
    results = sweeper.load("stored", home=home)
    best, frame = results.best(), results.predictions("val/affnist")
    assert "that kept none" in capsys.readouterr().err
    assert frame["confidence"].isna().all()
    images, labels = results.images("val/affnist")
    own = frame[frame["run_id"] == best.run_id]
    assert labels.tolist() == own["label"].tolist()
    assert (best.load_model()(images).argmax(1).numpy() == own["predicted"]).mean() > 0.99


@pytest.fixture
def attacked(tmp_path):
    """The spec of a sweep in `tmp_path` that has the flawed `fgsm`, and got `bim` later."""
    unpacked(1, "sweeps", tmp_path)
    return recorded(1, "sweeps.json")["attacked"]["spec"]


def score(home, name, entry):
    with open_stored(home, name, print) as workspace:
        score_kept_models(workspace, entry, None, False, print)
    return read_stored(home, name)


def test_scores_of_the_flawed_attack_open_with_their_label(attacked, tmp_path, capsys):
    results = sweeper.load("attacked", home=tmp_path)
    assert "fgsm and bim come from a flawed attack" in capsys.readouterr().err
    for metric in ("test/fgsm", "test/bim"):
        assert f"{metric} (flawed attack)" in results.compare(metric).sentences[0]
    assert "(flawed attack)" in results.report(tmp_path / "report.html").read_text("utf-8")
    with pytest.raises(sweeper.InputError, match=r"flawed attack.*can't be run"):
        results.images("test/fgsm", run_id=results.best().run_id)


def test_nothing_is_trained_or_scored_with_the_flawed_attack(attacked, tmp_path):
    before, way_out = read_stored(tmp_path, "attacked"), r"flawed attack.*sweeper score attacked"
    for spec in (attacked, before.sweep.as_spec()):
        with pytest.raises(sweeper.InputError, match=way_out):
            run_without_ray(spec, tmp_path)
    flawed = {"set": "fgsm", "name": "more", "climbs": "training_loss"}
    for entry in (flawed, {"name": "both", "of": ["fgsm", "pgd"]}):
        with pytest.raises(sweeper.InputError, match=way_out):
            score(tmp_path, "attacked", entry)
    with pytest.raises(sweeper.InputError, match="holds scores from the flawed attack"):
        score(tmp_path, "attacked", "fgsm")
    after = read_stored(tmp_path, "attacked")
    assert (after.header, after.trials) == (before.header, before.trials)


def test_its_kept_models_get_the_scores_of_a_new_sweep_from_a_sound_attack(attacked, tmp_path):
    corrected, sound = run_without_ray(attacked | {"name": "new"}, tmp_path), {"name": "sound"}
    old = score(tmp_path, "attacked", sound | {"set": "fgsm"})
    assert "flawed" not in Results(old).compare("test/sound").sentences[0]
    assert {t.key: t.metrics["val/sound"] for t in old.trials} == {
        t.key: t.metrics["val/fgsm"] for t in corrected.trials
    }
    with pytest.raises(sweeper.InputError, match="flawed attack"):
        combine([corrected, old], "test/fgsm")
    rescored = score(tmp_path, "new", sound | {"set": "fgsm"})
    assert combine([rescored, old], "test/sound")[1] == "test/sound"


def test_a_model_that_was_misread_and_miscounted_loads_as_it_was_but_trains_no_further(own_folder):
    unpacked(1, "own-model", own_folder)
    Path("tests/release_1").mkdir(parents=True)  # where the stored sweep names it
    shutil.copy(HERE / "format_1" / "own_models.py", "tests/release_1")
    stored = read_stored(own_folder, "own")
    trial = stored.trials[0]
    assert trial.metrics["cost/flops"] == 2 * 4 * 10
    weights = stored.read(trial, "weights.safetensors")
    assert load_model(stored.sweep, trial, weights).module.limit == 0

    spec = stored.sweep.as_spec()
    misread = read_written(spec, ["arms.rows.limit=none"]).spec
    with pytest.raises(sweeper.InputError, match=r"(?s)limit: 0(\.0)? -> null.*name=NEW"):
        run_without_ray(misread, own_folder)
    with pytest.raises(sweeper.InputError, match=r"(?s)would not continue it.*name=NEW"):
        run_without_ray(spec, own_folder)
