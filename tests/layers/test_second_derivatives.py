"""A second-order optimiser or a gradient penalty differentiates the written-out gradients."""

import pytest
import torch

from sweeper.vision.layers import convolution, votes
from sweeper.vision.layers.kernels import fourier, matmul, switch, winograd
from sweeper.vision.models import registry
from sweeper.vision.task import Task
from tests.models.support import narrowed, random_batch

TASK = Task(image_size=29)


def gradient(model, batch, create_graph=False):
    loss = model.score_loss(model(batch.images), batch.labels)
    parts = torch.autograd.grad(
        loss, list(model.parameters()), create_graph=create_graph, materialize_grads=True
    )
    return torch.cat([part.flatten() for part in parts])


def curvature(model, batch, direction):
    along = gradient(model, batch, create_graph=True) @ direction
    parts = torch.autograd.grad(along, list(model.parameters()), materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


def model_and_direction(name, **options):
    torch.manual_seed(0)
    model = registry.build(name, narrowed(name) | options, TASK).eval()
    return model, torch.randn(sum(each.numel() for each in model.parameters()))


@pytest.mark.parametrize("transform", [winograd.winograd_conv2d, fourier.fourier_conv2d])
@pytest.mark.parametrize(("name", "options"), [("cnn", {"dense": 8}), ("capsnet", {})])
def test_the_fast_kernels_have_the_curvature_of_torchs_own(name, options, transform, monkeypatch):
    (model, direction), batch = model_and_direction(name, **options), random_batch(TASK)
    monkeypatch.setattr(convolution, "quickest_transform", lambda *_: transform)
    monkeypatch.setattr(votes, "_WORTHWHILE_VALUES", 0)
    monkeypatch.setattr(matmul, "_onednn_pays", lambda *_: torch.backends.mkldnn.is_available())
    fast = curvature(model, batch, direction)
    monkeypatch.setattr(switch, "_ARE_ON", False)
    plain = curvature(model, batch, direction)
    assert 0 < (fast - plain).norm() < 1e-3 * plain.norm()


def test_em_routing_has_the_curvature_that_its_gradients_show():
    (model, direction), batch = model_and_direction("matrix_capsnet"), random_batch(TASK)
    model, direction, sides = model.double(), direction.double(), []
    batch = type(batch)(batch.images.double(), batch.labels, batch.parts)
    found = curvature(model, batch, direction)
    weights = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
    for step in (1e-9, -1e-9):
        torch.nn.utils.vector_to_parameters(weights + step * direction, model.parameters())
        sides.append(gradient(model, batch))
    assert ((sides[0] - sides[1]) / 2e-9 - found).norm() < 1e-3 * found.norm()
