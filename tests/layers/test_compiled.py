"""The compiled kernels give what torch's operations give, and step aside where they can't."""

import copy
import io
import shutil
import sys
from functools import cache

import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given
from hypothesis import strategies as st
from torch import nn
from torch.autograd import forward_ad
from torch.utils.flop_counter import FlopCounterMode

from sweeper.vision.layers.convolution import Conv2d
from sweeper.vision.layers.kernels import compiled, narrow
from sweeper.vision.layers.kernels.switch import fast_kernels
from sweeper.vision.models.registry import build_model
from sweeper.vision.training.process import place

pytestmark = pytest.mark.skipif(
    sys.platform != "linux"
    or "AVX" not in torch.backends.cpu.get_cpu_capability()
    or not shutil.which("cc"),
    reason="the kernels need Linux, AVX2 and a C compiler",
)
VECTORS = st.sampled_from([8, 16, 24, 40])
FORMATS = st.sampled_from([torch.contiguous_format, torch.channels_last])


@pytest.fixture(autouse=True)
def built():
    threads = torch.get_num_threads()
    assert compiled.is_available(), compiled.tags()
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def calls(monkeypatch):
    """The names of the compiled functions that are called, which now take any amount of work."""
    names, call = [], compiled.call
    monkeypatch.setattr(narrow, "_LEAST_MULTIPLICATIONS", 0)
    monkeypatch.setattr(narrow, "_LEAST_VALUES", 0)
    monkeypatch.setattr(compiled, "call", lambda *job: (names.append(job[0]), call(*job)))
    return names


def assert_agree(found, expected, tolerance=5e-5):
    for one, other in zip(found, expected, strict=True):
        assert one.shape == other.shape
        assert (one - other).norm() <= tolerance * other.norm()


def there_and_back(function, *leaves):
    result = function(*leaves)
    direction = torch.randn(result.shape, generator=torch.Generator().manual_seed(1))
    return result, *torch.autograd.grad(result, leaves, direction.to(result.dtype))


def small(name, **options):
    torch.manual_seed(0)
    return place(build_model(name, image_size=20, **options), "cpu"), torch.rand(5, 1, 20, 20)


def gradient(model, images, create_graph=False):
    loss = model(images).square().sum()
    parts = torch.autograd.grad(loss, list(model.parameters()), create_graph=create_graph)
    return torch.cat([part.flatten() for part in parts])


@pytest.mark.parametrize(
    ("kernels", "strides", "channels"),
    [([3, 5], [1], VECTORS), ([1, 2, 3, 5, 6], [1, 2, 3], st.integers(1, 8))],
    ids=["tiles", "patches"],
)
@given(st.data(), st.integers(1, 7), VECTORS, st.integers(1, 3), FORMATS)
def test_a_convolution_of_any_shape_is_torchs(
    kernels, strides, channels, data, images, outputs, threads, form
):
    kernel, stride = (data.draw(st.sampled_from(each)) for each in (kernels, strides))
    inputs, padding = data.draw(channels), data.draw(st.integers(0, kernel))
    size = [data.draw(st.integers(max(1, kernel - 2 * padding), 17)) for _ in range(2)]
    assume(kernel > 1 or stride == 1)  # oneDNN gets that one wrong.
    torch.set_num_threads(threads)
    shapes = (images, inputs, *size), (outputs, inputs, kernel, kernel)
    leaves = [torch.randn(shape).to(memory_format=form) for shape in shapes]
    leaves = [each.requires_grad_() for each in (*leaves, torch.randn(outputs))]
    found = there_and_back(lambda *all: narrow.narrow_conv2d(*all, stride, padding), *leaves)
    exact = (each.double() for each in leaves)
    assert_agree(found, there_and_back(lambda *all: F.conv2d(*all, stride, padding), *exact))


@given(
    st.tuples(st.integers(2, 5), VECTORS, st.integers(2, 9), st.integers(2, 9)),
    st.sampled_from([1, 2]),
    st.booleans(),
    st.sampled_from([0, 300]),
    st.integers(1, 3),
)
def test_batch_norm_is_torchs_with_ties_and_far_from_zero(shape, window, rectifies, mean, threads):
    torch.set_num_threads(threads)
    maps, norm = (torch.randn(shape).round() + mean).requires_grad_(), nn.BatchNorm2d(shape[1])
    for each in norm.parameters():
        nn.init.normal_(each)
    exact = copy.deepcopy(norm).double()

    def fused(maps, *_):
        return narrow.normalise(maps, norm, rectifies, window)

    def plain(maps, *_):
        pooled = F.max_pool2d(exact(maps), window)
        return pooled.relu() if rectifies else pooled

    expected = there_and_back(plain, maps.double(), *exact.parameters())
    assert_agree(there_and_back(fused, maps, *norm.parameters()), expected)
    assert_agree([*norm.buffers()][:2], [*exact.buffers()][:2], 1e-6)
    assert norm.num_batches_tracked == 1
    norm.eval(), exact.eval()
    with torch.inference_mode():
        maps = maps.clone()
        maps[0, 0, 0, 1] = torch.nan
        torch.testing.assert_close(fused(maps), plain(maps.double()).float(), equal_nan=True)


@given(
    st.tuples(*[st.integers(1, most) for most in (3, 3, 11, 9, 20)]),
    st.sampled_from([0.1, 1, 30]),
    st.booleans(),
    st.integers(1, 3),
)
def test_a_round_of_routing_is_torchs_however_sharp(sizes, sharpness, none_slot, threads):
    torch.set_num_threads(threads)
    images, types, parents, dimension, positions = sizes
    wanted = (torch.randn(images, types, parents, dimension) * sharpness).requires_grad_()
    children = torch.randn(images, types, dimension, positions, requires_grad=True)

    def plain(wanted, children):
        logits = wanted @ children
        rivals = torch.cat([logits, 0 * logits[..., :1, :]], -2) if none_slot else logits
        return (logits - rivals.logsumexp(-2, keepdim=True)).exp() @ children.mT

    found = there_and_back(lambda *both: narrow.coupled_sums(*both, none_slot), wanted, children)
    expected = there_and_back(plain, wanted.double(), children.double())
    tolerance = {"rtol": 1e-4, "atol": 1e-4 * sharpness}
    torch.testing.assert_close(found, expected, check_dtype=False, **tolerance)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("cnn", {}),
        ("cnn", {"residual": True, "pooling": "avg", "head": "flatten"}),
        ("cnn", {"norm": "none", "kernel_size": 5, "first_kernel_size": 4}),
        ("capsnet", {"pooling": "blur"}),
        ("capsnet", {"none_of_the_above": True, "primary_dim": 3, "routing_iterations": 2}),
    ],
)
def test_a_model_has_the_same_gradient_curvature_state_and_scores(name, options, calls):
    def measured():
        model, images = small(name, **options)
        first = gradient(model, images)
        along = gradient(model, images, create_graph=True) @ torch.randn_like(first)
        second = torch.autograd.grad(along, list(model.parameters()), materialize_grads=True)
        state = torch.cat([each.flatten() for each in model.state_dict().values()])
        with torch.no_grad():
            scores = model.eval()(images)
        return first, torch.cat([each.flatten() for each in second]), state, scores

    with fast_kernels(False):
        plain = measured()
    assert not calls
    assert_agree(measured(), plain, 2e-4)
    assert "convolve" in calls and ("normalise" in calls) == ("norm" not in options)
    assert ("route" in calls) == (name == "capsnet")


def test_the_default_network_uses_them_and_repeats_to_the_bit_on_several_threads():
    torch.set_num_threads(3)
    model, images = place(build_model("cnn", image_size=40), "cpu"), torch.rand(64, 1, 40, 40)
    first = gradient(model, images)
    assert torch.equal(first, gradient(model, images))
    with fast_kernels(False):
        assert not torch.equal(first, gradient(model, images))


def attacked(model, images):
    return torch.autograd.grad(model.eval()(images.requires_grad_()).sum(), images)[0]


def mapped(model, images):
    with torch.no_grad():
        return torch.vmap(model.eval())(images[:, None])


def in_forward_mode(model, images):
    with forward_ad.dual_level():
        return model(images)  # With a real tangent, torch first takes seconds to load its rules.


def counted(model, images):
    with FlopCounterMode(display=False) as counter:
        model(images)
    return torch.tensor(counter.get_total_flops())


def in_bfloat16(model, images):
    with torch.autocast("cpu", torch.bfloat16):
        return model(images)


def in_float64(model, images):
    return model.double()(images.double())


def traced(model, images):
    with torch.no_grad():
        torch.jit.save(
            module := torch.jit.trace(model.eval(), images, check_trace=False), io.BytesIO()
        )
        return module(images)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "use", [attacked, mapped, in_forward_mode, counted, in_bfloat16, in_float64, traced]
)
def test_they_step_aside(use, calls):
    found = use(*small("cnn"))
    assert not calls
    with fast_kernels(False):
        assert torch.equal(found, use(*small("cnn")))


def test_a_batch_of_gradients_goes_through_them(calls):
    model, images = small("cnn")
    scores, weight, rows = model(images)[0, :2], model.stem[0].conv.weight, torch.eye(2)
    [together] = torch.autograd.grad(scores, weight, rows, retain_graph=True, is_grads_batched=True)
    apart = [torch.autograd.grad(scores, weight, row, retain_graph=True)[0] for row in rows]
    assert_agree(together, apart)


def test_a_hook_sees_the_layer_that_it_is_on(calls):
    (model, images), seen = small("cnn"), []
    for layer in (model.stem[0].norm, model.stem[1].pool, model.stem[2].conv):
        layer.register_forward_hook(lambda layer, inputs, result: seen.append(result.min() < 0))
    model(images)
    assert seen == [True] * 3


def test_maps_that_do_not_fit_the_weight_get_torchs_error(calls):
    with pytest.raises(RuntimeError, match="to have 16 channels"):
        Conv2d(16, 16, 3, padding=1)(torch.rand(2, 24, 10, 10))
    assert not narrow.normalises(torch.rand(2, 24, 10, 10), nn.BatchNorm2d(16), nn.Identity())


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (None, "there is no C compiler"),
        ("echo out of order >&2; exit 1", "failed with 'out of order'"),
        ("exit 0", "could not be loaded"),
    ],
)
def test_without_a_working_compiler_they_say_why_and_torch_serves(
    script, reason, calls, tmp_path, monkeypatch
):
    if script:
        (tmp_path / "cc").write_text(f"#!/bin/sh\n{script}")
        (tmp_path / "cc").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(compiled, "_library", cache(compiled._library.__wrapped__))
    compiled.begin_trial()
    assert not compiled.tags() and not compiled.notice()
    assert gradient(*small("cnn")).isfinite().all() and not calls
    assert reason in compiled.notice() and reason in compiled.tags()["compiled_kernels"]
