"""The attacks against Foolbox's, in every family, and on scores that flatten."""

import warnings
from functools import cache

import pytest
import torch
from torch import nn

from sweeper.vision import data
from sweeper.vision.data.score_list import read_single
from sweeper.vision.layers.losses import margin_loss
from sweeper.vision.models import registry
from sweeper.vision.spec.training_options import TrainingOptions
from sweeper.vision.training.learner import Learner
from tests.models.support import narrowed

with warnings.catch_warnings(action="ignore"):
    import foolbox

pytestmark = pytest.mark.xdist_group("attacks")

THIN = {
    "capsnet": {"width": 8, "primary_types": 2},
    "cnn": {"width": 8},
    "efficient_capsnet": {"width": 8},
    "matrix_capsnet": {"width": 8},
}
SLOW = ("matrix_capsnet", "resnet18", "hvc", "efficient_capsnet", "transforming_autoencoder")
FAMILIES = [
    pytest.param(name, marks=[pytest.mark.cluster] * (name in SLOW))
    for name in (*(each.name for each in registry.FAMILIES), "tests.shifts.own_shifts:Pixels")
]


@cache
def digits():
    block = {"train": "mnist-sample", "canvas": 29, "shift": 0, "train_size": 1600, "score": []}
    loaded = data.load(data.DataOptions.parse(block | {"score_size": 50}))
    clean = loaded.scored["test/clean"]
    return loaded, clean.images / 255, clean.labels


@cache
def trained(name):
    loaded, epochs = digits()[0], 1 + 2 * (name in SLOW)
    torch.manual_seed(0)
    options = {} if ":" in name else narrowed(name) | THIN.get(name, {})
    model = registry.build(name, options, loaded.task)
    rate = {"resnet18": 1e-3, "matrix_capsnet": 3e-2}.get(name, 1e-2)
    training = TrainingOptions.parse({"epochs": epochs, "lr": rate, "schedule": "one_cycle"})
    learner = Learner(model, training, loaded.train.steps(32), torch.device("cpu"))
    for epoch in range(epochs):
        for batch in loaded.train.batches(32, epoch, None, model.needs_other_view):
            learner.step(batch)
    return model.eval()


def attacked(model, rows=slice(None), **entry):
    _, images, labels = digits()
    attack = read_single({"set": "pgd"} | entry).attack()
    return attack(model, images[rows], labels[rows], torch.arange(len(images))[rows])


def accuracy(model, images):
    with torch.no_grad():
        return (model(images).argmax(1) == digits()[2][:, 0]).float().mean().item()


class Through(nn.Module):
    def __init__(self, model, ending):
        super().__init__()
        self.model, self.ending = model, ending

    def forward(self, images):
        return self.ending(self.model(images))


@pytest.mark.parametrize(("norm", "epsilon"), [("linf", 0.04), ("l2", 0.8)])
@pytest.mark.parametrize("name", FAMILIES)
def test_pgd_is_as_strong_as_foolbox(name, norm, epsilon):
    model, (_, images, labels) = trained(name), digits()
    if (name, norm) == ("matrix_capsnet", "l2"):
        epsilon /= 2  # Briefly trained, it would have no image left.
    # Foolbox climbs cross-entropy, so it is given logits, which is its best case.
    target = foolbox.PyTorchModel(Through(model, model.logits).eval(), (0, 1), device="cpu")
    rival = (foolbox.attacks.LinfPGD if norm == "linf" else foolbox.attacks.L2PGD)(rel_stepsize=0.1)
    torch.manual_seed(0)
    theirs = accuracy(model, rival(target, images, labels[:, 0], epsilons=epsilon)[1])
    model.zero_grad()
    ours = attacked(model, norm=norm, epsilon=epsilon)
    assert 0 < theirs < accuracy(model, images), "or this epsilon would tell nothing"
    assert accuracy(model, ours) <= theirs + 0.02
    sizes = torch.linalg.vector_norm(ours - images, {"l2": 2}.get(norm, torch.inf), dim=(1, 2, 3))
    assert sizes.max() <= epsilon + 1e-5 and 0 <= ours.min() < ours.max() <= 1
    assert all(parameter.grad is None for parameter in model.parameters())


@pytest.mark.parametrize("name", FAMILIES)
def test_nothing_withstands_an_attack_without_limit(name):
    assert accuracy(trained(name), attacked(trained(name), epsilon=1)) == 0


ENDINGS = {
    "large logits": lambda logits: 1e4 * logits,
    "faint logits": lambda logits: 1e-20 * logits - 1e-18,
    "probabilities": lambda logits: (4 * logits).softmax(1),
    "probabilities of exactly 0 and 1": lambda logits: nn.Softmax(1)(1e4 * logits),
    "probabilities, copied": lambda logits: (4 * logits).softmax(1).clone(),
    "log-probabilities": lambda logits: (4 * logits).log_softmax(1),
    "lengths": lambda logits: (logits - logits.mean(1, keepdim=True)).sigmoid().clone(),
}


@pytest.mark.parametrize("kind", ["fgsm", "bim", "pgd"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_the_form_of_the_scores_buys_no_robustness(kind, ending):
    plain = trained("tests.shifts.own_shifts:Pixels")
    dressed = Through(plain, ENDINGS[ending])
    before, after = (accuracy(m, attacked(m, set=kind, epsilon=0.05)) for m in (plain, dressed))
    assert after <= before + 0.041 < accuracy(plain, digits()[1])


def test_images_on_which_the_training_loss_is_flat_are_attacked():
    def lengths(logits):
        return (8 * (logits - logits.topk(2).values.mean(1, keepdim=True))).sigmoid()

    model = Through(trained("tests.shifts.own_shifts:Pixels"), lengths)
    model.score_loss = margin_loss
    images, labels = digits()[1].clone().requires_grad_(), digits()[2]
    [gradient] = torch.autograd.grad(model.score_loss(model(images), labels), images)
    assert (gradient.flatten(1) == 0).all(1).float().mean() > 0.5
    assert accuracy(model, attacked(model, set="bim", epsilon=0.3)) == 0


def test_fgsm_is_the_closed_form_on_a_linear_model():
    model, (_, images, labels) = trained("tests.shifts.own_shifts:Pixels"), digits()
    with torch.no_grad():
        first, second = model(images).topk(2).indices.T
        weight = model.module.linear.weight
        expected = (images + 0.1 * (weight[second] - weight[first]).sign().view_as(images)).clamp(
            0, 1
        )
        found = attacked(model, set="fgsm")
    is_right = first == labels[:, 0]
    torch.testing.assert_close(found[is_right], expected[is_right])
    assert torch.equal(found[~is_right], images[~is_right])


def test_a_model_may_change_its_input_in_place():
    plain = trained("tests.shifts.own_shifts:Pixels")
    found = attacked(lambda images: plain(images.mul_(2) / 2), epsilon=0.05)
    torch.testing.assert_close(found, attacked(plain, epsilon=0.05))


def test_random_starts_depend_on_no_batch_and_no_seed():
    model = trained("tests.shifts.own_shifts:Pixels")
    whole = attacked(model, epsilon=0.05)
    torch.manual_seed(1)
    torch.testing.assert_close(attacked(model, slice(7, 20), epsilon=0.05), whole[7:20])


def test_a_pair_falls_when_either_label_leaves_the_top_two():
    model, (_, images, _) = trained("tests.shifts.own_shifts:Pixels"), digits()
    with torch.no_grad():
        both = model(images).topk(2).indices
    attack = read_single({"set": "pgd", "epsilon": 0.3}).attack()
    after = model(attack(model, images, both, torch.arange(len(images)))).topk(2).indices
    assert (after.sort().values != both.sort().values).any(1).all()
