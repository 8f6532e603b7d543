"""Intervals over images, effective robustness and the audit's plateau, on made-up results."""

import numpy as np
import pytest
from scipy.special import expit, logit

from sweeper.vision.analysis.predictions import read_predictions
from sweeper.vision.analysis.robustness import trend
from sweeper.vision.analysis.sampling_error import bootstrap_interval, gap_over_images
from sweeper.vision.audit.images import poor_gradients
from tests.analysis.builders import Study, predictions, sweep

LEVELS = list(range(1, 21))
NOISE = {"set": "gaussian-noise", "name": "noise", "severity": LEVELS}


def gap(metric, a, b):
    """Of two runs, from whether each is right [levels, objects]."""
    study = Study(sweep(score=[NOISE], metrics=[metric]))
    for arm, right in (("a", a), ("b", b)):
        answers = {f"test/noise/{level}": 1 - row for level, row in zip(LEVELS, right, strict=True)}
        study.add(arm, 0, stage="confirm", files=predictions(answers, np.zeros(a.shape[1], int)))
    return gap_over_images(
        *([run] for run in read_predictions(study.snapshot(), study.trials, metric))
    )


@pytest.mark.parametrize("metric", ["test/noise", "test/noise/worst"])
def test_twenty_copies_of_each_image_are_no_more_evidence_than_one(metric):
    a, b = (np.random.default_rng(0).random((2, 300)) < [[0.8], [0.7]]).astype(int)
    once = bootstrap_interval((a - b).astype(float), np.arange(300))
    assert gap(metric, np.tile(a, (20, 1)), np.tile(b, (20, 1))) == pytest.approx(once, abs=0.007)


def test_the_worst_level_is_each_runs_own():
    a, b = np.ones((2, 20, 100), int)
    a[3, :10] = b[17, :40] = 0
    found = gap("test/noise/worst", a, b)
    assert found.estimate == pytest.approx(0.3) and 0.19 < found.low < 0.3 < found.high < 0.41


def test_a_better_trained_model_is_not_above_the_line():
    study = Study(sweep())
    for number, clean in enumerate([0.8, 0.9, 0.95, 0.98, 0.99, 0.995]):
        metrics = {"val/clean": clean, "val/affnist": expit(0.8 * logit(clean) - 1)}
        study.add("ab"[number > 2], 0, {"x": number}, metrics=metrics)
        assert (trend(study.snapshot(), "val/affnist") is None) == (number < 4)
    line = trend(study.snapshot(), "val/affnist")
    assert [line.height(trial) for trial in study.trials] == pytest.approx([0] * 6, abs=1e-9)
    robust = study.add("b", 0, metrics={"val/clean": 0.9, "val/affnist": 0.88})
    assert trend(study.snapshot(), "val/affnist").height(robust) > 0.1


@pytest.mark.parametrize(
    ("by_epsilon", "noise_lead", "sign"),
    [
        ({0.1: 0.395, 0.3: 0.41}, -0.5, "does not fall with epsilon"),
        ({0.1: 0.97, 0.6: 0.97}, -0.5, "does not fall with epsilon"),
        ({0.1: 0.6, 0.3: 0.2}, 0.05, "noise of the same size lowers accuracy 5 points"),
        ({0.1: 0.6, 0.3: 0.2}, 0.01, None),
        ({0.3: 0.0, 1: 0.0}, -0.1, None),
        ({0.001: 0.98, 0.002: 0.98}, 0, None),
    ],
)
def test_signs_of_poor_gradients(by_epsilon, noise_lead, sign):
    attack = {"set": "pgd", "name": "pgd", "norm": "linf", "epsilon": list(by_epsilon)}
    metrics = {f"val/pgd/{epsilon}": value for epsilon, value in by_epsilon.items()}
    metrics[f"gradients/pgd/{max(by_epsilon)}/noise_lead"] = noise_lead
    study = Study(sweep(["a"], score=[attack])).confirm("a", [0.98, 0.98], metrics=metrics)
    found = [message for _, message in poor_gradients(study.snapshot())]
    assert [sign in warning for warning in found] == ([True] if sign else [])
