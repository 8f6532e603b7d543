import dataclasses

import pytest
import torch

from benchmarks.plain_em_routing import with_plain_routing
from sweeper.errors import UnbuildableError
from sweeper.vision import data
from sweeper.vision.models.matrix_capsnet import MatrixCapsNetOptions, spread_loss
from sweeper.vision.models.registry import build_model
from sweeper.vision.task import Task
from tests.models.support import backpropagate, random_batch

TASK = Task(image_size=28)
STEADIED = {"norm": "batch", "transform_init": "identity"}


def small(**options):
    torch.manual_seed(0)
    sizes = {"width": 8, "primary_types": 2, "capsule_types": 2}
    return build_model("matrix_capsnet", image_size=TASK.image_size, **sizes | options)


def test_the_grids_are_the_published_ones():
    with torch.device("meta"):
        model = build_model("em_capsnet", image_size=32, channels=2, classes=5)
    layers = [*model.hidden, model.classes]
    assert [layer.child_count for layer in layers] == [grid**2 * 32 for grid in (14, 6, 4)]


@pytest.mark.parametrize("options", [{}, STEADIED])
def test_the_benchmarks_two_sides_take_the_same_step(options):
    model, batch = small(**options).double(), random_batch(TASK, size=4)
    batch = dataclasses.replace(batch, images=batch.images.double())
    plain = with_plain_routing(model)
    torch.testing.assert_close(backpropagate(model, batch), backpropagate(plain, batch))
    for ours, theirs in zip(model.parameters(), plain.parameters(), strict=True):
        assert (ours.grad - theirs.grad).norm() <= 1e-6 * theirs.grad.norm()


@pytest.mark.parametrize("iterations", [1, 2, 3, 4, 5])
def test_fits_real_digits_at_any_number_of_iterations(iterations):
    block = {"train": "mnist-sample", "canvas": 28, "train_size": 10, "score_size": 1}
    batch = next(data.load(data.DataOptions.parse(block)).train.batches(10, seed=0))
    model = small(routing_iterations=iterations)
    optimizer, losses = torch.optim.Adam(model.parameters(), lr=1e-2), []
    while len(losses) < 200 and not (losses and losses[-1] < 0.9 * losses[0]):
        optimizer.zero_grad()
        losses.append(backpropagate(model, batch).item())
        optimizer.step()
    assert all(parameter.isfinite().all() for parameter in model.parameters())
    assert losses[-1] < 0.9 * losses[0]
    assert len(model.couplings(batch.images)) == iterations


def test_only_transforms_near_the_identity_carry_poses_to_the_classes():
    images = random_batch(TASK, size=8).images
    random, identity = (
        small(transform_init=start).class_vectors(images).std(0).mean()
        for start in ("random", "identity")
    )
    assert identity > 20 * random


def test_batch_norm_centres_each_class_in_training_and_scores_images_alone():
    model, images = small(**STEADIED), random_batch(TASK, size=8).images
    torch.testing.assert_close(model(images).logit().mean(0), torch.zeros(10), atol=1e-3, rtol=0)
    model.eval()
    torch.testing.assert_close(model(images[:1]), model(images)[:1])


def test_normalised_activations_are_float32_under_autocast():
    model, batch = small(**STEADIED), random_batch(TASK, size=4)
    with torch.autocast("cpu", torch.bfloat16):
        scores = model(batch.images)
    assert scores.dtype == torch.float32
    model.score_loss(scores, batch.labels).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_coordinates_are_the_centres_of_the_receptive_fields():
    offsets = small().classes.offsets.view(3, 3, 2, 4, 4)
    # A class capsule's child sees 17 pixels, and the next child starts 4 further on.
    centres = (8.5 + 4 * torch.arange(3)) / 28
    torch.testing.assert_close(offsets[:, 0, 0, 0, -1], centres)
    torch.testing.assert_close(offsets[0, :, 0, 1, -1], centres)
    assert small(coordinate_addition=False).classes.offsets is None


@pytest.mark.parametrize(
    ("labels", "expected"), [([0], 0.3**2), ([1], 0.7**2), ([0, 1], 0.0), ([0, 2], 0.3**2 + 1.1**2)]
)
def test_spread_loss_counts_each_lead_that_falls_short(labels, expected):
    loss = spread_loss(torch.tensor([[0.9, 0.7, 0.1]]), torch.tensor([labels]), margin=0.5)
    assert loss.item() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("progress", "margin"), [(0.0, 0.2), (0.5, 0.55), (1.0, 0.9)])
def test_the_margin_rises_over_the_training(progress, margin):
    model, batch = small(), random_batch(TASK)
    expected = spread_loss(model(batch.images), batch.labels, margin)
    torch.testing.assert_close(model.loss(batch, torch.tensor(progress)), expected)


@pytest.mark.parametrize("loss", ["margin", "cross_entropy", "binary_cross_entropy"])
def test_the_other_losses_reach_the_first_convolution(loss):
    model = small(loss=loss)
    backpropagate(model, random_batch(TASK))
    assert 0 < model.stem.weight.grad.norm() < torch.inf


def test_without_convolutional_capsules_their_options_make_no_new_config():
    alone = {"capsule_layers": 1}
    other = alone | {"capsule_types": 3, "capsule_kernel_size": 5}
    assert MatrixCapsNetOptions(**alone).canonical() == MatrixCapsNetOptions(**other).canonical()


def test_a_window_larger_than_its_grid_is_unbuildable():
    with pytest.raises(UnbuildableError, match="3×3 kernel is larger than the 1×1 map"):
        small(capsule_layers=5)
