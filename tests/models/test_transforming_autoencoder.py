import dataclasses
import itertools
import math

import pytest
import torch
from scipy.spatial.transform import Rotation

from sweeper.errors import UnbuildableError
from sweeper.vision import data
from sweeper.vision.models.registry import build
from sweeper.vision.models.transforming_autoencoder import (
    Parts,
    affine_pairs,
    shifted_pairs,
    viewpoint_pairs,
)
from sweeper.vision.task import Batch, Task
from tests.models.support import backpropagate, random_batch

TASK = Task(image_size=28, has_viewpoints=True)
every_transform = pytest.mark.parametrize("transform", ["shift", "affine", "viewpoint"])


def small(task=TASK, **options):
    torch.manual_seed(0)
    return build("transforming_autoencoder", {"capsules": 3} | options, task)


def spots(count=32):
    """Images of a soft spot, each somewhere near the middle."""
    torch.manual_seed(0)
    x, y = torch.arange(28) - 13.5 - (8 * torch.rand(2, count, 1) - 4)
    return (-(x[:, None] ** 2 + y[..., None] ** 2) / 4).exp()[:, None]


def centroids(images):
    """[B, 1, 2]: the true pose of a spot, as (x, y) from the image's centre."""
    axis, ink = torch.arange(28) - 13.5, images / images.sum((2, 3), keepdim=True)
    return torch.stack([ink.sum(2) @ axis, ink.sum(3) @ axis], -1)


def test_a_shift_moves_the_pose_as_it_moves_the_image():
    images = spots(200)
    pairs = shifted_pairs(images, 2, None)
    torch.testing.assert_close(centroids(pairs.targets), pairs.move(centroids(images)))
    assert len(pairs.move(torch.zeros(200, 1, 2)).unique(dim=0)) == 5 * 5


def test_an_affine_transform_moves_the_pose_as_it_moves_the_image():
    images = spots()
    pairs = affine_pairs(images, 2, 20, 0.2, None)
    poses = torch.eye(3).repeat(len(images), 1, 1, 1)
    poses[..., :2, 2] = centroids(images)
    moved = pairs.move(poses.flatten(2)).unflatten(2, (3, 3))
    torch.testing.assert_close(centroids(pairs.targets), moved[..., :2, 2], atol=0.05, rtol=0)
    assert (moved - poses)[..., :2, :].std(0).min() > 0.05
    torch.testing.assert_close(pairs.move(poses.flatten(2)[..., :6]), moved.flatten(2)[..., :6])


def test_a_change_of_viewpoint_gives_the_second_views_orientation_from_any_first():
    def orientations(views):
        turns = Rotation.from_euler("yx", views.numpy())
        return torch.from_numpy(turns.as_matrix()).float().flatten(1)[:, None]

    batch, first = random_batch(TASK, size=8), 2 * math.pi * torch.rand(8, 2)
    pairs = viewpoint_pairs(batch)
    assert pairs.targets is batch.other_view
    expected = orientations(first + batch.view_change)
    torch.testing.assert_close(pairs.move(orientations(first)), expected)


@pytest.mark.parametrize(
    ("transform", "entries"), [("shift", 2), ("affine", 6), ("affine", 9), ("viewpoint", 9)]
)
def test_moving_back_undoes_a_move(transform, entries):
    batch = random_batch(TASK, size=8)
    pairs, poses = small(transform=transform)._pairs(batch), torch.randn(8, 3, entries)
    assert not pairs.move(poses).allclose(poses, atol=0.1)
    torch.testing.assert_close(pairs.move_back(pairs.move(poses)), poses)


def test_both_ways_a_model_that_finds_and_draws_spots_is_shown_the_targets_and_makes_no_error():
    model, images, shown = small(capsules=1, max_shift=3, both_ways=True), spots(), []

    def recognise(seen):
        shown.append(seen)
        return Parts(centroids(seen), torch.ones(len(seen), 1, 1))

    def draw(parts):
        x, y = torch.arange(28) - 13.5 - parts.poses.permute(2, 0, 1)
        return (-(x[:, None] ** 2 + y[..., None] ** 2) / 4).exp().flatten(1)

    model.recognise, model.generator.forward, model.score_loss = recognise, draw, lambda *_: 0
    loss = model.loss(Batch(images, torch.zeros(32, 1), images[:, None]), torch.tensor(0.0))
    assert loss < 1e-6
    assert (centroids(shown[1]) - centroids(images)).abs().max() == pytest.approx(3, abs=1e-3)


def test_an_affine_poses_position_is_what_a_shift_moves():
    model, images = small(transform="affine", max_rotation=0, max_distortion=0), spots()
    pairs, parts = affine_pairs(images, 2, 0, 0, None), model.recognise(images)
    before, _ = model.part_positions(images)
    model.recognise = lambda _: Parts(pairs.move(parts.poses), parts.presence)
    shifts = (centroids(pairs.targets) - centroids(images)).expand_as(before)
    torch.testing.assert_close(model.part_positions(images)[0] - before, shifts, atol=1e-3, rtol=0)
    assert small(transform="affine", free_last_row=True).part_positions(images) is None
    assert small(transform="viewpoint").part_positions(images) is None


def test_viewpoints_need_a_training_set_that_has_them():
    assert small(transform="viewpoint").needs_other_view and not small().needs_other_view
    with pytest.raises(UnbuildableError, match="like smallnorb"):
        small(Task(28), transform="viewpoint")


def test_presence_gates_each_capsules_drawing():
    generator, poses = small().generator, torch.randn(1, 3, 2)
    presence = torch.tensor([0.0, 0.25, 1.0])
    alone = [generator(Parts(poses, only.view(1, 3, 1))) for only in torch.eye(3)]
    expected = sum(gate * drawing for gate, drawing in zip(presence, alone, strict=True))
    torch.testing.assert_close(generator(Parts(poses, presence.view(1, 3, 1))), expected)


@pytest.mark.parametrize("supervised", [False, True])
def test_labels_reach_the_recognition_units_only_if_supervised(supervised):
    batch, gradients = random_batch(TASK), []
    for labels in (batch.labels, batch.labels + 1):
        model = small(supervised=supervised)
        backpropagate(model, dataclasses.replace(batch, labels=labels))
        gradients.append(model.recognition.weight.grad)
    assert torch.equal(*gradients) != supervised


@pytest.mark.parametrize(
    ("gain", "error", "correlation"), [(1, 0, 1), (0.5, 0.5, 1), (0, 1, 0), (-1, 2, -1)]
)
def test_pose_figures_of_a_recogniser_whose_fidelity_is_known(gain, error, correlation):
    model, images = small(capsules=1), spots()
    model.recognise = lambda shown: Parts(gain * centroids(shown), torch.ones(len(shown), 1, 1))
    figures = model.diagnostics(Batch(images, torch.zeros(32, 1), images[:, None]))
    assert figures["pose_error"] == pytest.approx(error, abs=1e-4)
    assert figures["pose_correlation"] == pytest.approx(correlation, abs=1e-4)


@every_transform
def test_figures_repeat_and_draw_none_of_the_trainings_random_numbers(transform):
    model, batch = small(transform=transform), random_batch(TASK)
    state = torch.get_rng_state()
    assert model.diagnostics(batch) == model.diagnostics(batch)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("transform", ["shift", "affine"])
def test_training_on_real_digits_improves_drawings_and_poses(transform):
    block = {"train": "mnist-sample", "canvas": 28, "shift": 2, "score_size": 1}
    train = data.load(data.DataOptions.parse(block)).train
    model, watched = small(transform=transform, capsules=10), next(train.batches(256, seed=0))
    before, optimizer = (
        model.diagnostics(watched),
        torch.optim.Adam(model.parameters(), lr=1e-2, fused=True),
    )
    for batch in itertools.islice(train.batches(32, seed=1), 200):
        optimizer.zero_grad()
        backpropagate(model, batch)
        optimizer.step()
    after = model.diagnostics(watched)
    assert after["reconstruction_error"] < watched.images.var(0).mean()
    assert after["pose_correlation"] > max(0.2, before["pose_correlation"] + 0.1)
