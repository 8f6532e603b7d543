import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import unfold

from benchmarks.plain_em_routing import PlainEMRouting
from sweeper.vision.layers.em_routing import (
    Capsules,
    EMSettings,
    class_capsules,
    convolutional_capsules,
)
from sweeper.vision.layers.kernels.switch import fast_kernels


def sharp(iterations=3):
    """The authors' variance floor: low, which is the hard case for precision and stability."""
    return EMSettings(iterations, inverse_temperature=0.01, variance_floor=5e-4)


def random_children(count, images=2, dtype=torch.float32):
    poses = torch.randn(images, count, 16, dtype=dtype, requires_grad=True)
    return Capsules(poses, torch.rand(images, count, dtype=dtype, requires_grad=True))


def values_and_gradients(layer, children):
    parents = layer(children)
    generator = torch.Generator().manual_seed(0)
    total = sum((part * torch.randn(part.shape, generator=generator)).sum() for part in parents)
    return [*parents, *torch.autograd.grad(total, [*children, *layer.parameters()])]


def assert_matches_plain_form(layer, children, tolerance):
    expected = values_and_gradients(PlainEMRouting(layer), children)
    for is_fast in (True, False):  # as on a CPU, and as on a GPU
        with fast_kernels(is_fast):
            found = values_and_gradients(layer, children)
        for ours, theirs in zip(found, expected, strict=True):
            assert (ours - theirs).norm() <= tolerance * (theirs.norm() + 1e-3)


@given(
    grid=st.integers(3, 6),
    types=st.integers(1, 3),
    parent_types=st.integers(1, 4),
    kernel_size=st.integers(1, 3),
    stride=st.integers(1, 2),
    iterations=st.integers(1, 5),
    to_classes=st.booleans(),
)
def test_values_and_gradients_match_the_plain_form(
    grid, types, parent_types, kernel_size, stride, iterations, to_classes
):
    torch.manual_seed(0)
    settings = sharp(iterations)
    if to_classes:
        layer = class_capsules(grid, types, parent_types, torch.rand(grid), settings)
    else:
        layer = convolutional_capsules(grid, types, parent_types, kernel_size, stride, settings)
    torch.nn.init.normal_(layer.beta_a, std=0.1)
    torch.nn.init.normal_(layer.beta_u, std=0.1)
    children = random_children(grid * grid * types, dtype=torch.float64)
    assert_matches_plain_form(layer.double(), children, 1e-6)


def test_float32_matches_the_plain_form_on_a_batch_of_several_chunks():
    torch.manual_seed(0)
    layer = convolutional_capsules(14, 8, 16, 3, 2, sharp())
    assert_matches_plain_form(layer, random_children(14 * 14 * 8, images=5), 1e-3)


def test_windows_are_the_patches_of_a_convolution():
    layer = convolutional_capsules(6, 2, 3, kernel_size=3, stride=2, settings=sharp())
    ids = torch.arange(72.0).view(1, 6, 6, 2).movedim(3, 1)
    patches = unfold(ids, 3, stride=2)[0].view(2, 9, 4).permute(2, 1, 0).flatten(1)
    assert torch.equal(layer.windows, patches.long())


def test_each_child_is_shared_out_once_over_all_positions_that_see_it():
    torch.manual_seed(0)
    layer = convolutional_capsules(5, 2, 3, kernel_size=3, stride=1, settings=sharp())
    history = layer.assignments(random_children(50))
    assert len(history) == 3
    for step in history:
        totals = torch.zeros(2, 50).index_add(1, layer.windows.flatten(), step.sum(-1).flatten(1))
        torch.testing.assert_close(totals, torch.ones(2, 50))
    assert not torch.allclose(history[0], history[-1], atol=0.01)


def test_the_parent_whose_votes_agree_wins_the_children():
    torch.manual_seed(0)
    layer = class_capsules(1, 20, 3, None, sharp())
    poses = torch.linalg.qr(torch.randn(20, 4, 4)).Q
    whole = torch.randn(4, 4)
    layer.weight.data[:, 1] = poses.mT @ whole
    children = Capsules(poses.reshape(1, 20, 16), torch.ones(1, 20))
    parents = layer(children)
    assert parents.activations.argmax() == 1
    assert layer.assignments(children)[-1][..., 1].min() > 0.99
    torch.testing.assert_close(parents.poses[0, 1], whole.flatten())


def test_coordinate_addition_tells_the_parent_where_its_child_is():
    layer = class_capsules(3, 1, 2, torch.tensor([0.2, 0.5, 0.8]), sharp())
    top_right = torch.eye(9)[None, 2]
    pose = layer(Capsules(torch.zeros(1, 9, 16), top_right)).poses[0, 0].view(4, 4)
    expected = torch.zeros(4, 4)
    expected[:2, -1] = torch.tensor([0.2, 0.8])
    torch.testing.assert_close(pose, expected)


@pytest.mark.parametrize("iterations", [1, 2, 3, 4, 5])
@pytest.mark.parametrize(("pose_scale", "active"), [(0, 1), (1, 0), (1, 1), (1e3, 1), (1e3, 0.02)])
def test_stays_finite_on_equal_silent_huge_and_lone_children(iterations, pose_scale, active):
    torch.manual_seed(0)
    layer = convolutional_capsules(5, 2, 8, 3, 1, sharp(iterations))
    poses = pose_scale * torch.randn(2, 50, 16)
    activations = (torch.rand(2, 50) < active).float()
    children = Capsules(poses.requires_grad_(), activations.requires_grad_())
    assert all(result.isfinite().all() for result in values_and_gradients(layer, children))


def test_routes_in_float32_under_autocast():
    torch.manual_seed(0)
    layer = convolutional_capsules(4, 2, 3, 3, 1, sharp())
    children = random_children(32, dtype=torch.bfloat16)
    with torch.autocast("cpu", torch.bfloat16):
        parents = layer(children)
    assert torch.equal(parents.poses, layer(children).poses)
