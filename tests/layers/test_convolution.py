import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch import nn

from sweeper.vision.layers import convolution
from sweeper.vision.layers.convolution import Conv2d, quickest_transform
from sweeper.vision.layers.kernels import matmul, winograd
from sweeper.vision.layers.kernels.fourier import fourier_conv2d
from sweeper.vision.layers.kernels.matmul import Linear
from sweeper.vision.layers.kernels.patches import patches_conv2d
from sweeper.vision.layers.kernels.winograd import Geometry, winograd_conv2d

for_each_transform = pytest.mark.parametrize(
    "transform", [winograd_conv2d, fourier_conv2d, patches_conv2d]
)


@pytest.fixture(params=["torch", "onednn"])
def library(request, monkeypatch):
    monkeypatch.setattr(matmul, "_onednn_pays", lambda *_: request.param == "onednn")


def assert_near(actual, exact, tolerance=5e-5):
    """The error's norm, against the exact result's."""
    assert actual.shape == exact.shape
    assert (actual - exact).norm() <= tolerance * exact.norm()


def assert_matches_direct(maps, weight, bias, stride, padding, transform=winograd_conv2d):
    inputs = [tensor.requires_grad_() for tensor in (maps, weight, bias)]
    fast = transform(*inputs, stride, padding)
    exact = F.conv2d(*(tensor.double() for tensor in inputs), stride, padding)
    assert_near(fast, exact)
    direction = torch.randn_like(fast)
    fast_gradients = torch.autograd.grad(fast, inputs, direction)
    exact_gradients = torch.autograd.grad(exact, inputs, direction.double())
    for actual, expected in zip(fast_gradients, exact_gradients, strict=True):
        assert_near(actual, expected)


@for_each_transform
@settings(max_examples=80)
@given(
    batch=st.integers(1, 4),
    channels=st.tuples(st.integers(1, 6), st.integers(2, 6)),
    size=st.tuples(st.integers(1, 24), st.integers(1, 24)),
    kernel=st.integers(1, 13),
    stride=st.integers(1, 4),
    padding=st.integers(0, 6),
    layout=st.sampled_from([torch.contiguous_format, torch.channels_last]),
)
def test_a_transform_has_the_direct_values_and_gradients(
    transform, batch, channels, size, kernel, stride, padding, layout
):
    assume(padding < kernel <= min(size) + 2 * padding)
    torch.manual_seed(0)
    maps = torch.randn(batch, channels[0], *size).contiguous(memory_format=layout)
    weight = torch.randn(channels[1], channels[0], kernel, kernel).contiguous(memory_format=layout)
    assert_matches_direct(maps, weight, torch.randn(channels[1]), stride, padding, transform)


def test_winograd_is_accurate_at_capsnets_width(library):
    torch.manual_seed(0)
    maps = torch.randn(2, 256, 20, 20).relu()
    assert_matches_direct(maps, torch.randn(16, 256, 9, 9), torch.randn(16), 2, 0)


def test_winograd_works_through_a_batch_in_uneven_pieces(monkeypatch, library):
    monkeypatch.setattr(winograd, "_TILE_VALUES_AT_A_TIME", 11_000)
    monkeypatch.setattr(winograd, "_VALUES_AT_A_TIME", 6000)
    torch.manual_seed(0)
    assert_matches_direct(torch.randn(11, 7, 16, 16), torch.randn(9, 7, 5, 5), torch.randn(9), 1, 0)


def test_winograd_gives_an_attack_its_gradient_when_weights_are_frozen():
    torch.manual_seed(0)
    maps, weight = torch.randn(2, 3, 12, 12, requires_grad=True), torch.randn(4, 3, 5, 5)
    (fast,) = torch.autograd.grad(winograd_conv2d(maps, weight, None, 1, 1).sum(), maps)
    (direct,) = torch.autograd.grad(F.conv2d(maps, weight, None, 1, 1).sum(), maps)
    assert_near(fast, direct)


@for_each_transform
def test_a_transform_trains_on_a_shape_first_seen_in_inference(transform):
    torch.manual_seed(0)
    maps, weight = torch.randn(2, 11, 9, 9), torch.randn(13, 11, 5, 5)
    with torch.inference_mode():
        transform(maps, weight, None, 1, 0)
    assert_matches_direct(maps, weight, torch.randn(13), 1, 0, transform)


@pytest.mark.parametrize(
    ("geometry", "batch", "transform"),
    [
        (Geometry(256, 256, 20, 20, 9, 2, 0), 128, winograd_conv2d),
        (Geometry(256, 256, 36, 36, 5, 1, 0), 128, winograd_conv2d),
        (Geometry(256, 256, 32, 32, 9, 1, 0), 128, winograd_conv2d),
        (Geometry(32, 32, 10, 10, 9, 1, 4), 64, fourier_conv2d),
        (Geometry(16, 16, 20, 20, 7, 1, 3), 64, fourier_conv2d),
        (Geometry(16, 16, 20, 20, 7, 2, 3), 64, None),
        (Geometry(256, 256, 20, 20, 9, 2, 0), 1, None),
        (Geometry(1, 256, 40, 40, 9, 1, 0), 128, None),
        (Geometry(32, 32, 10, 10, 3, 1, 1), 64, None),
        (Geometry(256, 256, 20, 20, 1, 1, 0), 128, None),
    ],
)
def test_the_rule_picks_a_transform_for_large_kernels(geometry, batch, transform):
    assert quickest_transform(geometry, batch) is transform


def test_an_attack_finds_no_gradient_beyond_a_large_kernels_reach():
    torch.manual_seed(0)
    layer, maps = Conv2d(16, 16, 7, padding=3).eval(), torch.randn(64, 16, 20, 20)
    (gradient,) = torch.autograd.grad(layer(maps.requires_grad_())[..., 0, 0].sum(), maps)
    assert gradient.count_nonzero() == gradient[..., :4, :4].numel()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"stride": 2, "padding": 2, "bias": False},
        {"groups": 2},
        {"dilation": 2},
        {"stride": (1, 2)},
        {"padding": "same"},
        {"padding": 1, "padding_mode": "reflect"},
    ],
)
@for_each_transform
def test_conv2d_stands_in_for_torchs(options, transform, monkeypatch):
    monkeypatch.setattr(convolution, "quickest_transform", lambda *_: transform)
    torch.manual_seed(0)
    ours, theirs = Conv2d(4, 6, 5, **options), nn.Conv2d(4, 6, 5, **options)
    ours.load_state_dict(theirs.state_dict())
    maps = torch.randn(3, 4, 14, 14)
    assert_near(ours(maps), theirs(maps))


def test_conv2d_keeps_the_direct_form_outside_float32(monkeypatch):
    monkeypatch.setattr(convolution, "quickest_transform", lambda *_: winograd_conv2d)
    layer, maps = Conv2d(4, 6, 5), torch.randn(3, 4, 14, 14)
    with torch.autocast("cpu"):
        assert layer(maps).dtype == torch.bfloat16
    layer, maps = layer.double(), maps.double()
    assert torch.equal(layer(maps), F.conv2d(maps, layer.weight, layer.bias))


@pytest.mark.parametrize("bias", [True, False])
def test_a_large_linear_layer_has_torchs_values_and_gradients(bias, monkeypatch):
    monkeypatch.setattr(matmul, "_HAS_WIDER_VECTORS", True)
    torch.manual_seed(0)
    layer, inputs = Linear(300, 250, bias), torch.randn(70, 300, requires_grad=True)
    fast, plain = layer(inputs), F.linear(inputs, layer.weight, layer.bias)
    assert type(fast.grad_fn) is not type(plain.grad_fn)
    assert_near(fast, plain, 1e-6)
    leaves, direction = [inputs, *layer.parameters()], torch.randn_like(fast)
    gradients = [torch.autograd.grad(result, leaves, direction) for result in (fast, plain)]
    for actual, expected in zip(*gradients, strict=True):
        assert_near(actual, expected, 1e-6)


@pytest.mark.parametrize(("channels", "side", "stride"), [(3, 12, 2), (4, 32, 2), (17, 11, 3)])
def test_a_strided_pointwise_kernel_has_the_right_gradient_in_channels_last(channels, side, stride):
    torch.manual_seed(0)
    layer = Conv2d(channels, 8, 1, stride).to(memory_format=torch.channels_last)
    maps = torch.randn(32, channels, side, side).to(memory_format=torch.channels_last)
    exact = F.conv2d(maps.double(), layer.weight.double(), layer.bias.double(), stride)
    results = [layer(maps), exact]
    assert_near(*results)
    assert_near(*(torch.autograd.grad(each.square().sum(), layer.weight)[0] for each in results))
