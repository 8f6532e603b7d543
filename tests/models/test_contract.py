"""What every family and preset in the registry must do, and a user's own module too."""

import dataclasses
import json

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from sweeper.vision import data
from sweeper.vision.models import registry
from sweeper.vision.models.costs import measure
from sweeper.vision.spec.training_options import TrainingOptions
from sweeper.vision.task import Task
from sweeper.vision.training.learner import Learner
from sweeper.vision.training.scoring import score
from tests.models.support import backpropagate, full_options, narrowed, random_batch


class OwnNet(nn.Sequential):
    def __init__(self, channels, classes, image_size, width=8):
        features = width * (image_size // 4) ** 2
        convolution = nn.Conv2d(channels, width, 4, stride=4)
        super().__init__(convolution, nn.ReLU(), nn.Flatten(), nn.Linear(features, classes))


NAMES = [name for family in registry.FAMILIES for name in (family.name, *family.presets)]
NAMES.append(f"{__name__}:OwnNet")
DIGITS = Task(image_size=29, has_viewpoints=True)  # The smallest size that every preset fits.
LEARNING_RATES = {"resnet18": 3e-4, "matrix_capsnet": 1e-2}
every_model = pytest.mark.parametrize("name", NAMES)


def build(name, task=DIGITS, seed=0):
    torch.manual_seed(seed)
    return registry.build(name, narrowed(name), task)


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
    model, images = build(name).eval(), random_batch(DIGITS, size=3).images
    with torch.no_grad():
        alone = torch.cat([model(image[None]) for image in images])
        torch.testing.assert_close(model(images), alone, rtol=1e-4, atol=1e-6)


@every_model
def test_gradients_are_finite_on_blank_images(name):
    model, batch = build(name), random_batch(DIGITS)
    batch.images.zero_()
    batch.parts.zero_()
    assert backpropagate(model, batch).isfinite()
    assert_finite_gradients(model)


@every_model
def test_scores_use_all_but_the_training_only_parameters_and_can_be_attacked(name):
    model, batch = build(name).eval(), random_batch(DIGITS)
    images = batch.images.requires_grad_()
    model.score_loss(model(images), batch.labels).backward()
    assert images.grad.isfinite().all() and images.grad.any()
    unused = {parameter for parameter in model.parameters() if parameter.grad is None}
    assert unused == set(model.training_only_parameters())


@every_model
def test_two_labels_count_alike(name):
    task = dataclasses.replace(DIGITS, labels_per_image=2)
    model, batch = build(name, task), random_batch(task)
    assert backpropagate(model, batch).isfinite()
    scores = model(batch.images)
    both = model.score_loss(scores, batch.labels)
    torch.testing.assert_close(both, model.score_loss(scores, batch.labels.flip(1)))


@every_model
def test_saved_weights_restore_the_scores(name):
    model, batch = build(name), random_batch(DIGITS)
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
    model, batch = build(name).to("meta"), random_batch(DIGITS, device="meta")
    with OnlyMetaTensors():
        assert backpropagate(model, batch).shape == ()
    assert all(parameter.grad.is_meta for parameter in model.parameters())


@every_model
def test_a_step_in_bfloat16_and_channels_last_routes_in_float32(name):
    task = dataclasses.replace(DIGITS, channels=3)
    model, batch, progress = build(name, task), random_batch(task, size=4), torch.tensor(0.5)
    torch.manual_seed(0)
    expected = model.loss(batch, progress)
    model.to(memory_format=torch.channels_last)
    images = batch.images.contiguous(memory_format=torch.channels_last)
    torch.manual_seed(0)
    with torch.autocast("cpu", torch.bfloat16):
        loss = model.loss(dataclasses.replace(batch, images=images), progress)
        if couplings := model.couplings(images):
            assert {each.dtype for each in (*couplings, model(images))} == {torch.float32}
    loss.backward()
    torch.testing.assert_close(loss, expected, rtol=0.05, atol=0)
    assert_finite_gradients(model)


@pytest.fixture(scope="module")
def digits():
    options = {"train": "mnist-sample", "canvas": 29, "shift": 0, "score": [], "score_size": 100}
    return data.load(data.DataOptions.parse(options))


def distinct_once_narrowed():
    structures = {(registry.resolve(name)[0].name, str(narrowed(name))): name for name in NAMES}
    return list(structures.values())


@pytest.mark.parametrize("name", distinct_once_narrowed())
def test_learns_real_digits(name, digits):
    """Chance is 0.1. Training stops at the first check that passes."""
    family = registry.resolve(name)[0].name
    options = TrainingOptions(epochs=1, lr=LEARNING_RATES.get(family, 3e-3))
    learner = Learner(build(name), options, digits.train.steps(24), torch.device("cpu"))
    for layer in learner.model.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.momentum = 0.5  # The statistics must keep up with so short a training.
    for batch in digits.train.batches(24, seed=0):
        learner.model.train()
        unmoved = torch.zeros(len(batch.images), 2)
        learner.step(dataclasses.replace(batch, other_view=batch.images, view_change=unmoved))
        if learner.steps % 15 == 0:
            accuracy = score(learner.model, digits.scored, "val")["val/clean"].accuracy
            if accuracy > 0.6:
                break
    assert accuracy > 0.6
