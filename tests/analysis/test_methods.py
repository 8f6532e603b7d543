"""The methods paragraph tells what happened, and nothing that the record lacks."""

import shutil
import subprocess
from dataclasses import replace

import pytest

from sweeper.errors import SweeperError
from sweeper.record.workspace import read_stored
from sweeper.runtime import running
from sweeper.spec.search import SAMPLERS
from sweeper.user_code.provenance import PresentCode
from sweeper.verdict.methods import methods
from sweeper.verdict.methods.search import SAMPLING
from tests.analysis.builders import Study, program, programs, vary
from tests.analysis.test_compute import X, contest, tuned
from tests.releases.stored import FORMATS, unpacked
from tests.search.test_training_time import play, spec
from tests.support import run_without_ray, tiny_spec, toy_arm

AWKWARD = "a_b%c&d#e$f{g}h~i^j\\k`--λ Ω ά'<>|\x02"


def holds(text, *phrases):
    assert [phrase for phrase in phrases if phrase not in text] == [], text


def lacks(text, *phrases):
    assert [phrase for phrase in phrases if phrase in text] == [], text


def with_header(snapshot, **changes):
    return replace(snapshot, header=snapshot.header.model_copy(update=changes))


def test_a_program_without_data_gets_only_what_was_recorded():
    assert methods(contest((100, 50), sampler="qmc", pruner="none").snapshot()) == (
        'We compared a (the command "python train.py") and b (the command "python train.py"). '
        "For each method we searched x from 0 to 1. We ran one search for each method, which tried "
        "four configurations drawn from a quasi-random Sobol sequence, with one seed per "
        "configuration. From each search we selected the configuration with the lowest val/loss. "
        "We retrained each selected configuration on three fresh seeds, and report the mean "
        "val/loss over seeds. That metric also chose the configurations, so it is not a held-out "
        "test score. Confidence intervals are 95% Student's t intervals with Satterthwaite's "
        "degrees of freedom, and cover the variance between seeds and that of the search's "
        "outcome. The latter was estimated by resampling the configurations that were tried. All "
        "14 trials ran to completion. Summed over all trials, training took 17.5 min: 11.7 min for "
        "a (6.7 min searching, 5.0 min on fresh seeds) and 5.8 min for b (3.3 min searching, "
        "2.5 min on fresh seeds)."
    )


def test_images_in_settings_with_a_trial_that_diverges(tmp_path):
    data = {"train": "mnist-sample", "train_size": {"vary": [32, 64]}, "score_size": 16}
    data["score"] = ["affnist", "multimnist"]
    arms = {"sound": toy_arm(), "wild": toy_arm(fault="nan")}
    training = {"epochs": 1, "batch_size": 4, "lr": [0.01, 0.1]}
    search = {"confirm": 2, "pruner": "none"}
    snapshot = run_without_ray(
        tiny_spec(data=data, arms=arms, training=training, search=search), tmp_path
    )
    text = methods(snapshot)
    holds(
        text,
        "a subset of MNIST (10 classes; 32 to 64 training, 16 validation and 16 test images)",
        "affnist (regenerated from the held-out images by affNIST's recipe, not the published set)",
        "zero-shot, as training saw single objects only), each with 16 validation and 16 test",
        "used Adam, one epoch, batches of 4",
        "two values of data.train_size (32 and 64)",
        "the learning rate over {0.01, 0.1}",
        "This exhausted the search space of sound.",
        "No final score on test/affnist was obtained for wild.",
        "Of 12 trials, 8 ran to completion and 4 diverged (4 of wild).",
        "Trials ran on a CPU (",
        "PyTorch 2.",
    )
    lacks(text, "at least", "Optuna")
    assert all(trial.metrics["cost/seconds"] > 0 for trial in snapshot.trials)
    holds(methods(snapshot.within(64)), "64 training,", "train_size=64 alone", "Of 6 trials")


@pytest.mark.parametrize("version", FORMATS)
def test_an_earlier_release_recorded_no_sizes_and_no_processor(version, tmp_path):
    home = unpacked(version, "sweeps", tmp_path)
    snapshots = [read_stored(home, folder.name) for folder in home.glob("sweeps/*")]
    ended = [each for each in snapshots if any(trial.is_over for trial in each.trials)]
    assert len(ended) > 3
    for snapshot in ended:
        text = methods(snapshot)
        holds(text, "The data came from", "training took")
        lacks(text, "test images", "0.3.0", "Optuna", "AMD", "Intel")
        assert snapshot.header.state == "finished" or "exhausted" not in text


def test_what_happened_counts_and_not_what_was_planned(tmp_path):
    cut = play(tmp_path, spec(training_time=None, trials=5, sampler="tpe"), stop_after=22)
    text = methods(with_header(cut, state="interrupted"))
    holds(text, "3 configurations for fast and 2 for slow", "was interrupted", "1 was unfinished")
    holds(text, "No final score on val/loss was obtained.", "We used Optuna")
    lacks(text, "retrained", "Confidence", "five")

    play(tmp_path, spec(training_time=None, trials=5, sampler="tpe"))
    longer = play(tmp_path, spec(training_time=None, trials=12, sampler="tpe"))
    text = methods(longer)
    holds(text, "tried 12 configurations", "extended once after it had begun", "5 -> 12")
    earlier = len(longer.trials) - 2 * (12 + 2)
    assert earlier and "selected at an earlier stage" in text


def test_a_budget_in_time_and_a_margin(tmp_path):
    written = spec(training_time=90, confirm=3, margin=0.01, max_searches=2, max_confirm=3)
    holds(
        methods(play(tmp_path, written)),
        "We ran two independent searches for each method",
        "a budget of 1 min 30 s of training time",
        "Each search tried 9 configurations for fast and 3 for slow.",
        "equivalence margin of 0.01 on val/loss",
        "and one search; further searches were added by Stein's",
    )


def test_lost_retried_and_replaced_trials():
    study = contest((100, 50))
    slow = "it ran past search.trial_timeout (5 min) while training"
    for state, reason in (("failed", slow), ("complete", "")):
        study.add("b", 9, {"x": 0.1}, state=state, reason=reason, seed=77)
    study.add("a", 9, {"x": 0.5}, stage="confirm", repeat=3, state="diverged")
    old = replace(study.trials[0], number=100, replaced=True, metrics={})
    holds(
        methods(study.snapshot("out of time", replaced=[old])),
        "Of these seeds, one gave no finite score and had to be left out.",
        "A limit on wall-clock time ended the search early",
        "Of 17 trials, 15 ran to completion, 1 diverged (1 of a) and 1 failed (1 of b).",
        "one exceeded a time limit",
        "We ran one failed trial again with the same seed.",
        "discarded after a change",
        "training took at least",
        "The time of one trial was not recorded.",
    )


def test_many_variants_get_the_range_of_their_times():
    study = Study(programs({"a": program(depth=vary(1, 2, 3, 4))}))
    for depth, name in enumerate(study.sweep.contestants, 1):
        study.confirm(name, [0.1, 0.2], metrics={"cost/seconds": 10 * depth})
    holds(
        methods(study.snapshot()),
        "In a we varied depth (1, 2, 3 or 4), which gave four variants.",
        "We trained each variant on two seeds, after a first run that is not counted",
        "5.0 min: 30 s to 2.0 min for each of four variants of a (10 s to 40 s in first runs, ",
    )


def test_mixed_hardware_and_versions():
    study = contest((100, 50))
    machines = {
        "a": {"device": "cuda", "gpu": "H100", "processor": "Xeon", "version.python": "3.11.7"},
        "b": {"device": "cpu", "threads": "2", "version.python": "3.12.1"},
    }
    study.trials = [replace(t, environment=machines[t.contestant]) for t in study.trials]
    holds(
        methods(study.snapshot()),
        "7 trials on a GPU (H100) and 7 trials on a CPU (two threads per trial)",
        "Python 3.11.7 (in some trials 3.12.1)",
    )


def test_a_package_is_named_although_it_is_imported_under_another_name(own_folder):
    (own_folder / "pictures.py").write_text("import PIL\n\ndef train():\n    return PIL\n")
    assert [name.lower() for name in PresentCode(["pictures:train"]).packages()] == ["pillow"]


def test_a_programs_card_is_recorded_without_torch(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'NVIDIA H100'; echo 'NVIDIA H100'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert running._environment.__wrapped__(has_gpu=True)["gpu"] == "NVIDIA H100"
    assert "gpu" not in running._environment.__wrapped__(has_gpu=False)


def test_every_sampler_has_its_words():
    assert SAMPLING.keys() == SAMPLERS.keys()


def test_a_sweep_without_an_ended_trial_has_no_methods():
    with pytest.raises(SweeperError, match="has ended"):
        methods(Study(programs()).snapshot())


@pytest.fixture
def awkward():
    arm = program(f"run {AWKWARD} http://me:secret@db/", mode=vary(AWKWARD, "β"), λ_1=X)
    study = Study(programs({"ωmega_1": arm}, "val/λ_%"))
    for name in study.sweep.contestants:
        study.confirm(name, [0.1, 0.2], {"λ_1": 0.5})
    return methods(with_header(study.snapshot(), extensions=[AWKWARD]), latex=True)


def test_users_names_stay_text_in_latex(awkward):
    assert awkward.isascii() and "\n" not in awkward and "secret" not in awkward
    holds(awkward, r"\texttt{$\omega$mega\_\allowbreak{}1}", r"b\%c\&d\#e\$f\{g\}", r"95\%")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_latex_compiles_without_any_package(awkward, tmp_path):
    page = rf"\documentclass{{article}}\begin{{document}}{awkward}\end{{document}}"
    (tmp_path / "paper.tex").write_text(page)
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout


def test_a_list_of_large_numbers_has_commas_only_between_them():
    study = Study(programs({"a": program(width=[1024, 2048])}))
    text = methods(study.confirm("a", [0.1, 0.2], {"width": 1024}).snapshot())
    holds(text, "width over {1024, 2048}")


@pytest.mark.parametrize("configs", [3, 8])
def test_a_sampler_is_credited_only_with_the_configs_that_it_chose(configs):
    text = methods(tuned(configs, trials=configs).snapshot())
    assert "drawn from a quasi-random Sobol sequence" in text
    assert ("Gaussian process" in text) == (configs > 3)
