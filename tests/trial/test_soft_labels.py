"""Mixed and smoothed labels mean the same to every family and every loss."""

from dataclasses import replace
from typing import get_args

import pytest
import torch
import torch.nn.functional as F

from sweeper.vision.layers.losses import batch_loss, cross_entropy, presence
from sweeper.vision.models import registry
from sweeper.vision.task import Task
from tests.models.support import narrowed, random_batch

TASK = Task(image_size=29)
EVERY_LOSS = [
    (family.name, loss)
    for family in registry.FAMILIES
    for loss in get_args(family.options.model_fields["loss"].annotation)
    if family.name != "resnet18" or loss == "cross_entropy"
] + [("tests.models.test_contract:OwnNet", "cross_entropy")]


def build(name, task=TASK, **options):
    torch.manual_seed(0)
    options = narrowed(name) | options
    if "reconstruction" in options:
        options["reconstruction"] = "none"
    return registry.build(name, options, task)


def loss_of(model, batch, **changes):
    torch.manual_seed(0)
    with torch.no_grad():
        return model.loss(replace(batch, **changes), torch.tensor(0.5))


@pytest.mark.parametrize(("name", "loss"), EVERY_LOSS)
def test_the_loss_of_a_mixture_is_the_mixture_of_the_losses(name, loss):
    model, batch = build(name, loss=loss), random_batch(TASK, size=3)
    first, second = batch.labels, torch.tensor([[7], [1], [0]])
    soft = presence(first, 10).lerp(presence(second, 10), 0.3)
    ends = loss_of(model, batch), loss_of(model, batch, labels=second)
    assert ends[0] != ends[1]
    torch.testing.assert_close(loss_of(model, batch, soft_labels=soft), torch.lerp(*ends, 0.3))

    pairs = random_batch(replace(TASK, labels_per_image=2), size=3)
    soft = presence(pairs.labels, 10)
    torch.testing.assert_close(loss_of(model, pairs, soft_labels=soft), loss_of(model, pairs))


@pytest.mark.parametrize(("name", "loss"), EVERY_LOSS)
def test_an_image_of_weight_two_counts_as_two(name, loss):
    model, batch = build(name, loss=loss), random_batch(TASK, size=3)
    scores = torch.rand(3, 10, requires_grad=True)
    weighted = replace(batch, weights=torch.tensor([2.0, 0, 1]))
    rows = [0, 0, 2]
    losses = (
        batch_loss(weighted, model.score_loss, scores),
        model.score_loss(scores[rows], batch.labels[rows]),
    )
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(each, scores) for each in losses))

    # The model's whole loss heeds the weights, and they change nothing else in it.
    none, once, twice = (loss_of(model, batch, weights=torch.full([3], w)) for w in (0.0, 1.0, 2.0))
    torch.testing.assert_close(once, loss_of(model, batch))
    assert none < once
    torch.testing.assert_close((none + twice) / 2, once)


@pytest.mark.parametrize("name", [family.name for family in registry.FAMILIES])
def test_cross_entropy_reads_a_familys_logits(name):
    model = build(name, loss="cross_entropy")
    scores, labels = torch.rand(4, 10), torch.arange(4)
    expected = F.cross_entropy(model.logits(scores), labels)
    torch.testing.assert_close(model.score_loss(scores, labels[:, None]), expected)


def test_an_impossible_class_that_is_absent_costs_nothing():
    logits = torch.tensor([[0.0, 0.0, -torch.inf]])
    assert cross_entropy(logits, torch.tensor([[0.5, 0.5, 0]])) == torch.tensor(2.0).log()
