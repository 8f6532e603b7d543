"""What the priors do to images, scores, gradients and costs."""

import copy
import io
import math
from dataclasses import replace

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import sweeper
from sweeper.errors import InputError
from sweeper.vision.data.geometry import affine_matrices, centre, render_affine, to_float
from sweeper.vision.models import registry, with_priors
from sweeper.vision.models.costs import measure
from sweeper.vision.spec.weight_files import load_into
from sweeper.vision.task import Batch, Task
from sweeper.vision.training.weights import serialise
from tests.models.support import backpropagate, narrowed, random_batch

OWN = "tests.models.with_priors"
MOMENTS = {"normalise": "moments", "size": 28}
POSED = MOMENTS | {"poses": 3}
NAMES = [*(family.name for family in registry.FAMILIES), f"{OWN}:Plain"]
HALFWAY = torch.tensor(0.5)


def built(name="cnn", task=None, **priors):
    torch.manual_seed(0)
    options = {} if ":" in name else narrowed(name)
    return registry.build(name, options | {"priors": priors}, task or Task()).eval()


def blobs(count=3, channels=1, side=12, seed=0):
    """8-bit noise with ragged edges, in the middle of a blank canvas of 40."""
    generator = torch.Generator().manual_seed(seed)
    pixels = torch.randint(-255, 256, (count, channels, side, side), generator=generator)
    return centre(pixels.clamp(min=0) / 255, 40)


def smooth_shape():
    """uint8 [1, 1, 40, 40]: two soft spots, so that it has a slant and no symmetry."""
    rows, columns = torch.meshgrid(torch.arange(40.0), torch.arange(40.0), indexing="ij")
    spots = [(15, 21, 200), (24, 18, 130)]
    ink = sum(top * (-((rows - y) ** 2 + (columns - x) ** 2) / 12).exp() for y, x, top in spots)
    return ink.round().to(torch.uint8)[None, None]


def moments(images):
    """Of each image: the centre from the middle [B, 2], and the covariance [B, 2, 2]."""
    steps = torch.arange(images.shape[-1]) - (images.shape[-1] - 1) / 2
    points, inks = torch.cartesian_prod(steps, steps), images.sum(1).flatten(1)
    spreads = [torch.cov(points.T, aweights=ink, correction=0) for ink in inks]
    return inks @ points / inks.sum(1, keepdim=True), torch.stack(spreads)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    normalise=st.sampled_from(["position", "moments"]),
    size=st.sampled_from([None, 15, 28]),
    poses=st.integers(1, 4),
    channels=st.integers(1, 3),
    side=st.integers(1, 20),
    shift=st.tuples(st.integers(-10, 10), st.integers(-10, 10)),
    seed=st.integers(0, 1000),
)
def test_a_whole_pixel_shift_changes_no_bit(normalise, size, poses, channels, side, shift, seed):
    model = built(task=Task(channels=channels), normalise=normalise, size=size, poses=poses)
    images = blobs(2, channels, side, seed)
    assert torch.equal(model(images), model(images.roll(shift, (2, 3))))


@pytest.mark.parametrize("name", NAMES)
def test_every_family_becomes_shift_invariant(name):
    images = blobs()
    moved = images.roll((7, -13), (2, 3))
    model, bare = built(name, normalise="position", size=28), built(name)
    assert torch.equal(model(images), model(moved))
    assert not torch.equal(bare(images), bare(moved))


def test_position_only_moves_the_object():
    image = torch.zeros(1, 1, 40, 40)
    image[..., 3:7, 30:32] = torch.tensor([[0.2, 0.9], [1, 0.5], [0.5, 1], [0.9, 0.2]])
    shown = built(normalise="position", size=10).normalised(image)
    torch.testing.assert_close(shown, centre(image[..., 3:7, 30:32], 10))


@pytest.mark.parametrize("exponent", [0, 0.4, 1])
def test_each_pose_is_centred_upright_and_of_the_standard_height(exponent):
    image = to_float(smooth_shape())
    model = built(normalise="moments", size=56, width_exponent=exponent, poses=3, degrees=25)
    centres, spreads = moments(model.normalised(image, 3))
    assert centres.abs().max() < 0.15
    assert spreads[:, 0, 1].abs().max() < 1
    assert spreads[:, 0, 0].sqrt().tolist() == pytest.approx([2 * 5.8] * 3, rel=0.02)
    [before] = moments(image)[1]
    proportional = 2 * 5.8 * before.det().sqrt() / before[0, 0]
    width = proportional ** (1 - exponent) * (2 * 3.8) ** exponent
    assert spreads[1, 1, 1].sqrt().item() == pytest.approx(width.item(), rel=0.03)


def test_moments_undo_slant_and_size():
    image, model = smooth_shape(), built(**MOMENTS)
    changed = render_affine(image, torch.tensor([[[1.3, 0], [0.5, 1.3]]]), 40)
    image, changed = to_float(image), to_float(changed)
    assert (image - changed).abs().max() > 0.4
    assert (model.normalised(image) - model.normalised(changed)).abs().max() < 0.06


@pytest.mark.parametrize("normalise", ["none", "position", "moments"])
def test_a_pose_is_the_image_rotated_and_then_normalised(normalise):
    image, model = smooth_shape(), built(normalise=normalise, poses=3, degrees=40)
    matrices = affine_matrices(torch.tensor([40.0, 0, -40]))
    rotated = to_float(render_affine(image.expand(3, -1, -1, -1), matrices, 40))
    poses = model.normalised(to_float(image), 3)
    assert (poses - model.normalised(rotated)).abs().max() < 0.06
    assert (poses[0] - poses[2]).abs().max() > 0.15


@pytest.mark.parametrize("pooling", ["max", "mean"])
@pytest.mark.parametrize(("name", "are_logits"), [("cnn", True), ("capsnet", False)])
def test_log_probabilities_or_lengths_are_pooled(name, are_logits, pooling):
    model, images = built(name, **POSED, pooling=pooling), blobs()
    each = torch.stack([model.model(model.normalised(image[None], 3)) for image in images])
    each = each.log_softmax(2) if are_logits else each
    torch.testing.assert_close(model(images), each.amax(1) if pooling == "max" else each.mean(1))


@pytest.mark.parametrize("name", NAMES)
def test_every_family_trains_on_the_pooled_scores(name):
    """The loss changes with the pooling just as the classification loss of the scores does."""
    batch, found = random_batch(Task()), []
    batch = replace(batch, images=blobs(2))
    for pooling in ("max", "mean"):
        model = built(name, **POSED, degrees=60, pooling=pooling, pool_in_training=True).train()
        loss = model.loss(batch, torch.tensor(1.0))
        found.append(torch.stack([loss, model.score_loss(model(batch.images), batch.labels)]))
    of_loss, of_scores = (found[0] - found[1]).tolist()
    assert of_scores != 0 and of_loss == pytest.approx(of_scores, rel=0.05)


def test_poses_leave_training_alone_unless_asked():
    batch, losses = random_batch(Task()), []
    for priors in (MOMENTS, POSED, POSED | {"pool_in_training": True}):
        model = built(**priors).train()
        losses.append((model.loss(batch, HALFWAY).item(), model(batch.images).sum().item()))
    assert losses[0] == losses[1] != losses[2]


@pytest.mark.parametrize("name", ["capsnet", "viewpoint_autoencoder", f"{OWN}:Plain"])
@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
def test_coloured_pairs_with_soft_labels_are_learned_from(name, precision):
    task = Task(channels=3, labels_per_image=1 + (name == "capsnet"), has_viewpoints=True)
    model = built(name, task, **POSED, pool_in_training=True).train()
    batch = replace(random_batch(task), soft_labels=torch.rand(2, 10).softmax(1))
    with torch.autocast("cpu", torch.bfloat16, precision is torch.bfloat16):
        shown = model.normalised(batch.images, 3)
        loss = backpropagate(model, batch)
    assert torch.equal(shown, model.normalised(batch.images, 3))
    assert loss.isfinite() and all(p.grad.isfinite().all() for p in model.parameters())


def test_a_decoder_draws_each_object_where_the_model_saw_it():
    task = Task(labels_per_image=2)
    model = built("sabour_capsnet", task, **POSED, pool_in_training=True)
    parts = torch.stack([blobs(), blobs(seed=1).roll((5, 8), (2, 3))], 1) / 2
    seen = []
    model.model.loss = lambda batch, progress: seen.append(batch)
    model.loss(Batch(parts.sum(1), torch.arange(6).view(3, 2), parts), HALFWAY)
    [batch] = seen
    assert batch.parts.shape == (9, 2, 1, 28, 28)
    assert batch.labels[:, 0].tolist() == [0, 0, 0, 2, 2, 2, 4, 4, 4]
    torch.testing.assert_close(batch.parts.sum(1), batch.images)


@pytest.mark.parametrize("normalise", ["none", "position", "moments"])
def test_the_gradient_is_the_true_one_through_the_moments(normalise):
    model = built(task=Task(6), normalise=normalise, size=5, poses=2)
    image = (0.1 + torch.rand(1, 1, 6, 6, dtype=torch.float64)).requires_grad_()
    assert torch.autograd.gradcheck(lambda x: model.normalised(x, 2), image)
    assert torch.autograd.gradgradcheck(lambda x: model.normalised(x, 2), image, fast_mode=True)


def test_a_blank_pixel_far_from_the_object_has_a_gradient():
    """It is outside the frame, but ink there would move the frame."""
    model = built(f"{OWN}:Plain", **POSED).double()
    image = to_float(smooth_shape()).double().requires_grad_()
    [slope] = torch.autograd.grad(model(image)[0, 0], image)
    inked = image.detach().clone()
    inked[0, 0, 0, 0] = 1e-7
    found = (model(inked) - model(image))[0, 0].item() / 1e-7
    assert abs(found) > 1e-3 and slope[0, 0, 0, 0].item() == pytest.approx(found, rel=1e-3)


@pytest.mark.parametrize("normalise", ["position", "moments"])
def test_degenerate_images_have_finite_scores_and_gradients(normalise):
    images = torch.zeros(7, 1, 40, 40)
    images[1, 0, 0, 39], images[2, 0, 5], images[3, 0], images[4] = 1, 1, torch.eye(40), 1
    images[5, 0, 9, 9], images[6] = 1e-20, -1
    scores = built(f"{OWN}:Plain", normalise=normalise, poses=3)(images.requires_grad_())
    [slope] = torch.autograd.grad(scores[:, 0].sum(), images)
    assert scores.isfinite().all() and slope.isfinite().all() and slope[0].any()


def test_a_gpus_way_of_reading_pixels_agrees(monkeypatch):
    model, found = built(task=Task(channels=2), **POSED), []
    for read in (with_priors._read, with_priors._read_by_index):
        monkeypatch.setattr(with_priors, "_read", read)
        images = blobs(channels=2).requires_grad_()
        shown = model.normalised(images, 3)
        found.append((shown, *torch.autograd.grad(shown.square().sum(), images)))
    torch.testing.assert_close(*found)


def test_points_outside_the_image_are_blank_as_in_torchs_resampling():
    images, angle = torch.rand(2, 3, 40, 40), math.radians(30)
    turn = [[math.cos(angle), math.sin(angle), 0], [-math.sin(angle), math.cos(angle), 0]]
    grid = F.affine_grid(torch.tensor([turn] * 2), images.shape, align_corners=False)
    poses = built(task=Task(channels=3), poses=2, degrees=30).normalised(images, 2)
    wanted = F.grid_sample(images, grid, align_corners=False)
    torch.testing.assert_close(poses[1::2], wanted, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["cnn", "resnet18", f"{OWN}:Plain"])
def test_each_pose_and_the_resampling_count_as_flops(name):
    bare, posed = measure(name, {}, Task(28)), measure(name, {"priors": POSED}, Task(40))
    assert posed == replace(bare, flops=3 * (bare.flops + 8 * 28**2) + 12 * 40**2)
    if name == "cnn":
        assert sweeper.build_model(name, priors=POSED).flops_for_an_image() == posed.flops


@pytest.mark.parametrize("priors", [{}, {"size": 20, "degrees": 5}, {"poses": 5, "degrees": 0}])
def test_priors_without_effect_give_the_bare_model(priors):
    model, bare = sweeper.build_model("cnn", priors=priors), sweeper.build_model("cnn")
    assert type(model) is type(bare) and model.task == bare.task
    assert measure("cnn", {"priors": priors}, Task()) == measure("cnn", {}, Task())


def test_a_bad_value_is_named():
    with pytest.raises(InputError, match=r"priors\.normalize: unknown key.*normalise"):
        sweeper.build_model("cnn", priors={"normalize": "moments"})


@pytest.mark.parametrize("name", ["cnn", f"{OWN}:Plain"])
def test_a_file_of_weights_fits_with_or_without_priors(name):
    bare, posed = built(name, Task(28)), built(name, **POSED)
    for source, target in ((bare, posed), (posed, bare)):
        with torch.no_grad():
            next(source.parameters()).add_(1)
        load_into(target, {"": source.state_dict()}, "file")
        assert all(map(torch.equal, source.parameters(), target.parameters()))


def test_a_users_state_beyond_tensors_is_restored():
    model, loaded = (built(f"{OWN}:Stateful", **POSED) for _ in range(2))
    model.model.module.note = "trained"
    loaded.load_state_dict(safetensors.torch.load(serialise(model.state_dict())))
    assert loaded.model.module.note == "trained"


def test_the_model_can_be_copied_saved_and_traced():
    model, file = built(**POSED), io.BytesIO()
    torch.save(model, file)
    traced = torch.export.export(model, (blobs(),)).module()
    images = blobs(seed=1).roll(5, 2)
    for twin in (copy.deepcopy(model), traced):
        torch.testing.assert_close(twin(images), model(images))
