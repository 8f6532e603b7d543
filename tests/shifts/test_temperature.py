import pytest
import torch
import torch.nn.functional as F

from sweeper.vision.training.scoring import Calibration, measure


def calibrated(count=4000):
    """Logits, and labels that are drawn from their own probabilities."""
    generator = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(count, 10, generator=generator)
    return logits, torch.multinomial(logits.softmax(1), 1, generator=generator)


def figures(scores, labels, shifted=None):
    scored = scores if shifted is None else shifted
    probabilities = Calibration.fitted(scores, labels).probabilities(scored)
    return measure(probabilities, scored.argmax(1, keepdim=True), labels)


def test_the_temperature_undoes_overconfidence():
    logits, labels = calibrated()
    assert Calibration.fitted(3 * logits, labels).temperature == pytest.approx(3, rel=0.03)
    found = figures(3 * logits, labels)
    assert found["log_loss"] == pytest.approx(
        F.cross_entropy(logits, labels[:, 0]).item(), abs=1e-3
    )
    assert found["calibration_error"] < 0.03


@pytest.mark.parametrize(
    "form",
    [
        lambda z: 1e3 * z - 7,
        lambda z: 1e-3 * z + 0.5,
        lambda z: z.softmax(1),
        lambda z: z.log_softmax(1),
        lambda z: z.sigmoid(),
        lambda z: (z / 2).exp(),
    ],
)
def test_logits_lengths_and_probabilities_of_one_model_score_alike(form):
    logits, labels = calibrated()
    shifted = logits.roll(1, 0) + logits
    expected = figures(logits, labels, shifted)
    assert figures(form(logits), labels, form(shifted)) == pytest.approx(expected, rel=2e-3)
    assert expected["log_loss"] > figures(logits, labels)["log_loss"]


def test_the_calibration_error_by_hand():
    probabilities = torch.tensor([[0.9, 0.1]] * 2 + [[0.4, 0.6]] * 2).double()
    found = measure(
        probabilities, torch.tensor([[0], [0], [1], [1]]), torch.tensor([[0], [1], [1], [1]])
    )
    assert found["calibration_error"] == pytest.approx((0.4 + 0.4) / 2)


def test_a_perfect_validation_score_does_not_make_a_model_certain():
    logits = calibrated(100)[0]
    labels = logits.argmax(1, keepdim=True)
    logits.scatter_add_(1, labels, torch.full((100, 1), 3.0))
    confidence = Calibration.fitted(logits, labels).probabilities(logits).amax(1)
    assert 0.9 < confidence.mean() < 0.9999


@pytest.mark.parametrize("scores", [torch.zeros(4, 3), torch.eye(3)[[0, 1, 2, 2]].log()])
def test_constant_and_infinite_scores_give_finite_figures(scores):
    found = figures(scores, torch.tensor([[0], [1], [2], [0]]))
    assert all(0 <= value < 28 for value in found.values())
