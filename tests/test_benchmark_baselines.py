"""A speed-up means something only if both sides compute the same."""

import pytest
import torch

import sweeper
from benchmarks import baselines
from benchmarks.epoch import WINNERS
from sweeper.vision.task import Batch


def copy_weights(model, baseline):
    for ours, theirs in zip(model.parameters(), baseline.parameters(), strict=True):
        is_votes = hasattr(baseline, "routing") and theirs is baseline.routing.weight
        theirs.data.copy_(ours.permute(1, 0, 3, 2) * model.routed[0].gain if is_votes else ours)


@pytest.mark.parametrize(
    ("name", "size", "options"),
    [
        ("sabour_capsnet", 28, {}),
        ("aff_capsnet", 28, {}),
        ("convnet_avg", 28, {}),
        *((family, 40, options) for family, options in WINNERS.items()),
    ],
)
def test_a_baseline_has_the_scores_and_loss_of_sweepers_model(name, size, options):
    torch.manual_seed(0)
    model = sweeper.build_model(name, image_size=size, **options)
    baseline = getattr(baselines, name)(size, **options)
    copy_weights(model, baseline)
    images, labels = torch.rand(16, 1, size, size), torch.randint(10, (16,))
    with torch.no_grad():
        loss = model.loss(Batch(images, labels[:, None], images[:, None]), torch.zeros(()))
        torch.testing.assert_close(loss, baseline.loss(images, labels), rtol=1e-4, atol=1e-6)
        torch.testing.assert_close(model(images), baseline(images), rtol=1e-3, atol=1e-5)
