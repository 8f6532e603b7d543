from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sweeper.vision.layers import votes
from sweeper.vision.layers.kernels import blockwise_votes
from sweeper.vision.layers.routing import RoutedCapsules


def textbook_squash(vectors):
    norm = vectors.norm(dim=-1, keepdim=True)
    return norm**2 / (1 + norm**2) * vectors / norm


def textbook_routing(layer, children):
    """The paper's procedure, votes and all, in float64: parents and each round's couplings."""
    squash = textbook_squash if layer.squashed else lambda vectors: vectors
    children, weight = squash(children.double()).flatten(1, 2), layer.weight.double() * layer.gain
    weight = weight.repeat(1, children.shape[1] // weight.shape[1], 1, 1)
    all_votes = torch.einsum("bnd,jnde->bnje", children, weight)
    logits, history = all_votes.new_zeros(all_votes.shape[:3]), []
    for _ in range(layer.iterations):
        history.append(logits.exp() / (logits.exp().sum(2, keepdim=True) + layer.none_slot))
        totals = (history[-1][..., None] * all_votes).sum(1)
        logits = logits + (all_votes * squash(totals)[:, None]).sum(3)
    return totals, history


def assert_near(actual, exact):
    assert actual.shape == exact.shape
    assert (actual - exact).norm() <= 2e-5 * exact.norm() + 1e-7


@pytest.mark.parametrize("form", ["shared", "unshared", "blockwise", "built"])
@given(
    batch=st.integers(1, 4),
    shape=st.tuples(*[st.integers(1, 5)] * 5),
    iterations=st.integers(1, 4),
    squashed=st.booleans(),
    none_slot=st.booleans(),
)
def test_routing_has_the_textbook_values_couplings_and_gradients(
    form, batch, shape, iterations, squashed, none_slot
):
    torch.manual_seed(0)
    switches = {"iterations": iterations, "squashed": squashed, "none_slot": none_slot}
    layer = RoutedCapsules(*shape, shared=form == "shared", **switches)
    if form == "built":
        layer._form = lambda device: votes.BuiltVotes
    children = torch.randn(batch, *shape[:3], requires_grad=True)
    exact, exact_couplings = textbook_routing(layer, children)
    direction, leaves = torch.randn(exact.shape), (children, layer.weight)
    with (
        patch.object(votes, "_WORTHWHILE_VALUES", 0 if form == "blockwise" else 10**9),
        patch.object(blockwise_votes, "_BLOCK_VALUES", 40),
    ):
        parents, couplings = layer(children), layer.couplings(children)
        gradients = torch.autograd.grad(parents, leaves, direction)
    exact_gradients = torch.autograd.grad(exact, leaves, direction.double())
    for actual, expected in zip(
        [parents, *couplings, *gradients], [exact, *exact_couplings, *exact_gradients], strict=True
    ):
        assert_near(actual, expected)


@pytest.mark.parametrize(
    ("device", "options", "form"),
    [
        ("cuda", {}, votes.BuiltVotes),
        ("cuda", {"routing": "uniform"}, votes.BuiltVotes),
        ("cuda", {"shared": True}, votes.SharedVotes),
        ("cpu", {}, votes.UnsharedVotes),
    ],
)
def test_votes_are_built_only_for_unshared_routing_on_a_gpu(device, options, form):
    assert RoutedCapsules(6, 3, 4, 5, 8, **options)._form(torch.device(device)) is form


@pytest.mark.parametrize("shared", [False, True])
def test_routing_has_second_derivatives(shared):
    torch.manual_seed(0)
    layer = RoutedCapsules(2, 2, 2, 3, 2, shared=shared).double()
    children = torch.randn(2, 2, 2, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(layer, children)


@pytest.mark.parametrize("shared", [False, True])
def test_couplings_sum_to_one_over_the_parents(shared):
    layer = RoutedCapsules(6, 3, 4, 5, 8, shared=shared)
    for couplings in layer.couplings(torch.randn(2, 6, 3, 4)):
        torch.testing.assert_close(couplings.sum(2), torch.ones(2, 18))


def test_the_none_slot_takes_its_share():
    first, *_ = RoutedCapsules(6, 3, 4, 5, 8, none_slot=True).couplings(torch.randn(2, 6, 3, 4))
    torch.testing.assert_close(first, torch.full((2, 18, 5), 1 / 6))


@pytest.mark.parametrize("shared", [False, True])
def test_random_routing_is_uniform_routing_with_noise_in_training(shared):
    torch.manual_seed(0)
    random = RoutedCapsules(6, 3, 4, 5, 8, shared=shared, routing="random")
    uniform = RoutedCapsules(6, 3, 4, 5, 8, shared=shared, routing="uniform")
    uniform.load_state_dict(random.state_dict())
    children = torch.randn(1, 6, 3, 4)
    draws = random(children.expand(2000, -1, -1, -1))
    assert not torch.equal(draws[0], draws[1])
    torch.testing.assert_close(draws.mean(0), uniform(children)[0], atol=2e-3, rtol=0)
    assert torch.equal(random.eval()(children), uniform(children))


@pytest.mark.parametrize("shared", [False, True])
def test_routing_stays_in_float32_under_autocast(shared):
    layer = RoutedCapsules(6, 3, 4, 5, 8, shared=shared)
    children = torch.randn(2, 6, 3, 4).bfloat16()
    with torch.autocast("cpu"):
        parents = layer(children)
    assert torch.equal(parents, layer(children.float()))


@pytest.mark.parametrize("shared", [False, True])
def test_nothing_as_large_as_the_votes_is_made(shared):
    layer = RoutedCapsules(64, 8, 8, 10, 16, shared=shared)
    children = torch.randn(16, 64, 8, 8, requires_grad=True)
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        layer(children).sum().backward()
    largest = max(event.self_cpu_memory_usage for event in profile.events())
    assert 0 < largest <= layer.weight.nbytes + 2 * children.nbytes < 4 * 16 * 512 * 10 * 16
