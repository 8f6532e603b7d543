"""What every family and preset in the registry must do, and a user's own module too."""

import dataclasses
import itertools
import json

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from sweeper import data
from sweeper.errors import UnbuildableError
from sweeper.models import registry
from sweeper.models.costs import measure
from sweeper.task import Batch, Task


class OwnNet(nn.Sequential):
    def __init__(self, channels, classes, image_size, width=8):
        features = width * (image_size // 4) ** 2
        convolution = nn.Conv2d(channels, width, 4, stride=4)
        super().__init__(convolution, nn.ReLU(), nn.Flatten(), nn.Linear(features, classes))


NAMES = [name for family in registry.FAMILIES for name in (family.name, *family.presets)]
NAMES.append(f"{__name__}:OwnNet")
DIGITS = Task(image_size=29, has_viewpoints=True)  # The smallest size that every preset fits.
LARGEST = {"width": 16, "primary_types": 4, "capsule_types": 4, "dense": 64, "decoder": 32}
QUICKER = {
    "hvc": {"width": 4},
    "resnet18": {"stem": "imagenet"},
    "transforming_autoencoder": {"capsules": 12, "generation_units": 8},
}
every_model = pytest.mark.parametrize("name", NAMES)


def full_options(name):
    family, preset = registry.resolve(name)
    return family.options.parse(preset)


def narrowed(name):
    """The model's options with its layers made thin, and its structure as it is."""
    values = full_options(name).model_dump(mode="json")
    for key, most in LARGEST.items():
        if isinstance(values.get(key), list):
            values[key] = [min(size, most) for size in values[key]]
        elif key in values:
            values[key] = min(values[key], most)
    return values | QUICKER.get(registry.resolve(name)[0].name, {})


def build(name, task=DIGITS, seed=0):
    torch.manual_seed(seed)
    return registry.build(name, narrowed(name), task)


def random_batch(task=DIGITS, size=2, device="cpu"):
    count = task.labels_per_image
    shape = (size, count, task.channels, task.image_size, task.image_size)
    parts = torch.rand(shape, device=device)
    labels = torch.arange(size * count, device=device).view(size, count) % task.classes
    images = parts.amax(1)
    return Batch(images, labels, parts, images.flip(-1), torch.rand(size, 2, device=device))


def backpropagate(model, batch):
    loss = model.loss(batch, torch.full((), 0.5, device=batch.images.device))
    loss.backward()
    return loss


def assert_finite_gradients(model):
    for key, parameter in model.named_parameters():
        assert parameter.grad is not None and parameter.grad.isfinite().all(), key


@every_model
def test_options_are_documented_and_canonical_through_json(name):
    options = full_options(name).canonical()
    kind = type(options)
    assert kind.parse(json.loads(options.model_dump_json())).canonical() == options
    assert ":" in name or all(field.description for field in kind.model_fields.values())
    assert measure(name, options.model_dump(mode="json"), DIGITS) == measure(name, {}, DIGITS)


def test_no_name_is_used_twice():
    assert len(NAMES) == len(set(NAMES))


@every_model
@pytest.mark.parametrize(("channels", "size", "classes"), [(1, 40, 10), (2, 32, 5), (3, 36, 3)])
def test_shapes(name, channels, size, classes):
    task = Task(size, channels, classes, has_viewpoints=True)
    model, batch = build(name, task).eval(), random_batch(task)
    with torch.no_grad():
        assert model(batch.images).shape == (2, classes)
        for couplings in model.couplings(batch.images):
            assert (len(couplings), couplings.shape[2]) == (2, classes)
        if (vectors := model.class_vectors(batch.images)) is not None:
            assert vectors.shape[:-1] == (2, classes)
            drawn = model.reconstruct(vectors, batch.labels[:, 0])
            assert drawn is None or drawn.shape == batch.images.shape
        assert torch.tensor(list(model.diagnostics(batch).values())).isfinite().all()


@every_model
def test_scores_do_not_depend_on_the_batch(name):
    model, images = build(name).eval(), random_batch(size=3).images
    with torch.no_grad():
        alone = torch.cat([model(image[None]) for image in images])
        torch.testing.assert_close(model(images), alone, rtol=1e-4, atol=1e-6)


@every_model
def test_gradients_are_finite_on_blank_images(name):
    model, batch = build(name), random_batch()
    batch.images.zero_()
    batch.parts.zero_()
    assert backpropagate(model, batch).isfinite()
    assert_finite_gradients(model)


@every_model
def test_scores_use_all_but_the_training_only_parameters_and_can_be_attacked(name):
    model, batch = build(name).eval(), random_batch()
    images = batch.images.requires_grad_()
    model.score_loss(model(images), batch.labels).backward()
    assert images.grad.isfinite().all() and images.grad.any()
    unused = {parameter for parameter in model.parameters() if parameter.grad is None}
    assert unused == set(model.training_only_parameters())


@every_model
def test_two_labels_count_alike_or_are_refused(name):
    task = dataclasses.replace(DIGITS, labels_per_image=2)
    try:
        model = build(name, task)
    except UnbuildableError as refusal:
        pytest.skip(str(refusal))
    batch = random_batch(task)
    assert backpropagate(model, batch).isfinite()
    scores = model(batch.images)
    both = model.score_loss(scores, batch.labels)
    torch.testing.assert_close(both, model.score_loss(scores, batch.labels.flip(1)))


@every_model
def test_saved_weights_restore_the_scores(name):
    model, batch = build(name), random_batch()
    with torch.no_grad():
        model(batch.images)  # Moves the batch norms' statistics.
        twin = build(name, seed=1)
        twin.load_state_dict(safetensors.torch.load(safetensors.torch.save(model.state_dict())))
        assert torch.equal(twin.eval()(batch.images), model.eval()(batch.images))


class OnlyMetaTensors(TorchDispatchMode):
    """Meta kernels accept some CPU tensors that a GPU's would refuse, or copy at every step."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        for leaf in tree_leaves((args, kwargs)):
            if isinstance(leaf, torch.Tensor) and leaf.dim() and leaf.numel():
                assert leaf.is_meta, f"{operation} was given a tensor on the CPU"
        return operation(*args, **kwargs or {})


@every_model
def test_a_step_stays_on_its_device_and_reads_no_values(name):
    model, batch = build(name).to("meta"), random_batch(device="meta")
    with OnlyMetaTensors():
        assert backpropagate(model, batch).shape == ()
    assert all(parameter.grad.is_meta for parameter in model.parameters())


@every_model
def test_a_step_in_bfloat16_and_channels_last(name):
    task = dataclasses.replace(DIGITS, channels=3)
    model, batch, progress = build(name, task), random_batch(task, size=4), torch.tensor(0.5)
    torch.manual_seed(0)
    expected = model.loss(batch, progress)
    model.to(memory_format=torch.channels_last)
    images = batch.images.contiguous(memory_format=torch.channels_last)
    torch.manual_seed(0)
    with torch.autocast("cpu", torch.bfloat16):
        loss = model.loss(dataclasses.replace(batch, images=images), progress)
    loss.backward()
    torch.testing.assert_close(loss, expected, rtol=0.05, atol=0)
    assert_finite_gradients(model)


@pytest.fixture(scope="module")
def digits():
    options = {"train": "mnist-sample", "canvas": 29, "shift": 0, "score": [], "score_size": 200}
    return data.load(data.DataOptions.parse(options))


def distinct_once_narrowed():
    structures = {(registry.resolve(name)[0].name, str(narrowed(name))): name for name in NAMES}
    return list(structures.values())


@pytest.mark.parametrize("name", distinct_once_narrowed())
def test_learns_real_digits(name, digits):
    """Chance is 0.1. Training stops at the first check that passes."""
    model, held_out, steps = build(name), digits.scored["val/clean"], 500
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3, fused=True)
    epochs = (digits.train.batches(24, seed) for seed in itertools.count())
    for step, batch in zip(
        range(1, steps + 1), itertools.chain.from_iterable(epochs), strict=False
    ):
        batch = dataclasses.replace(
            batch, other_view=batch.images, view_change=torch.zeros(len(batch.images), 2)
        )
        optimizer.zero_grad()
        model.train().loss(batch, torch.tensor(step / steps)).backward()
        optimizer.step()
        if step % 20 == 0:
            with torch.no_grad():
                scores = torch.cat([model.eval()(images) for images in held_out.batches(100)])
            accuracy = (scores.argmax(1) == held_out.labels[:, 0]).float().mean()
            if accuracy > 0.6:
                break
    assert accuracy > 0.6
