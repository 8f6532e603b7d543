import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from sweeper.vision.layers.losses import loss_of_lengths, loss_of_logits, margin_loss, presence
from sweeper.vision.layers.squash import length, squash, squashed_length

LOSSES = ["margin", "cross_entropy", "binary_cross_entropy"]


@given(scale=st.floats(1e-4, 1e4), dim=st.sampled_from([-1, -2]))
def test_squash_keeps_direction_and_maps_length(scale, dim):
    vectors = scale * torch.randn(3, 4, 5, generator=torch.Generator().manual_seed(0))
    norm = vectors.norm(dim=dim, keepdim=True)
    expected = vectors / norm * norm**2 / (1 + norm**2)
    torch.testing.assert_close(squash(vectors, dim), expected, rtol=1e-5, atol=0)


@pytest.mark.parametrize("dim", [-1, -2])
def test_squashs_gradient_is_its_derivative(dim):
    vectors = torch.randn(2, 3, 4, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(partial(squash, dim=dim), vectors, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(partial(squash, dim=dim), vectors)


@given(scale=st.floats(1e-4, 1e4))
def test_squashs_written_gradient_is_that_of_torchs_own_transforms(scale):
    vectors, direction = torch.randn(2, 3, 5, generator=torch.Generator().manual_seed(0))
    vectors = (scale * vectors).requires_grad_()
    [ours] = torch.autograd.grad(squash(vectors), vectors, direction)
    [exact] = torch.func.vjp(squash, vectors.double())[1](direction.double())
    assert (ours - exact).norm() <= 1e-5 * exact.norm()


@given(scale=st.floats(1e-4, 1e4))
def test_the_squashed_length_is_the_length_of_the_squash(scale):
    vectors = scale * torch.randn(3, 4, 5, generator=torch.Generator().manual_seed(0))
    exact = squash(vectors.double()).norm(dim=-1).float()
    for each in (vectors, vectors.clone().requires_grad_()):
        torch.testing.assert_close(squashed_length(each), exact, rtol=1e-5, atol=0)


def test_the_squashed_lengths_gradient_is_its_derivative():
    vectors = torch.randn(2, 3, 4, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(squashed_length, vectors, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(squashed_length, vectors)


def test_squash_and_length_have_finite_gradients_at_zero():
    vectors = torch.zeros(2, 8, requires_grad=True)
    (squash(vectors).sum() + length(vectors).sum() + squashed_length(vectors).sum()).backward()
    assert vectors.grad.isfinite().all()


def test_squash_works_in_float32():
    assert squash(torch.ones(2, 8, dtype=torch.bfloat16)).dtype == torch.float32


def test_margin_loss_by_hand():
    lengths = torch.tensor([[0.5, 0.3, 0.05], [0.95, 0.6, 0.1]])
    one_label = (0.4**2 + 0.5 * 0.2**2 + 0.5 * 0.5**2) / 2
    two_labels = (0.4**2 + 0.6**2 + 0.3**2) / 2
    assert margin_loss(lengths, torch.tensor([[0], [0]])) == pytest.approx(one_label)
    assert margin_loss(lengths, torch.tensor([[0, 1], [1, 0]])) == pytest.approx(two_labels)


def test_margin_loss_is_the_same_for_whole_and_for_soft_labels():
    torch.manual_seed(0)
    lengths, labels = torch.rand(7, 5, requires_grad=True), torch.randint(5, (7, 2))
    losses = [margin_loss(lengths, each) for each in (labels, presence(labels, 5))]
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss, lengths) for loss in losses))


def test_cross_entropy_of_a_pair_is_the_mean_over_its_labels():
    logits, labels = torch.randn(2, 5), torch.tensor([[0, 3], [4, 1]])
    expected = (F.cross_entropy(logits, labels[:, 0]) + F.cross_entropy(logits, labels[:, 1])) / 2
    torch.testing.assert_close(loss_of_logits("cross_entropy", logits, labels), expected)


def test_binary_cross_entropy_reads_a_squashed_length_as_a_probability():
    lengths, labels = torch.tensor([[0.8, 0.3, 0.6]]), torch.tensor([[0, 2]])
    loss = loss_of_lengths("binary_cross_entropy", lengths, labels, squashed=True)
    assert loss == pytest.approx(-math.log(0.8 * 0.7 * 0.6))


def test_a_capsules_logit_is_the_same_with_and_without_squash():
    vectors, labels = torch.randn(4, 5, 8), torch.randint(5, (4, 1))
    torch.testing.assert_close(
        loss_of_lengths("cross_entropy", length(squash(vectors)), labels, squashed=True),
        loss_of_lengths("cross_entropy", length(vectors), labels, squashed=False),
    )


@pytest.mark.parametrize("name", LOSSES)
def test_losses_are_finite_at_both_ends_of_a_length(name):
    lengths = torch.tensor([[0.0, 1.0]], requires_grad=True)
    loss = loss_of_lengths(name, lengths, torch.tensor([[0]]), squashed=True)
    loss.backward()
    assert loss.isfinite() and lengths.grad.isfinite().all()
