import math

import pytest
import torch

from sweeper.errors import UnbuildableError
from sweeper.vision.models.efficient_capsnet import SelfAttentionCapsules, squash
from sweeper.vision.models.registry import build_model


def test_squash_keeps_the_direction_and_maps_the_length():
    expected = (1 - math.exp(-5)) * torch.tensor([0.6, -0.8])
    torch.testing.assert_close(squash(torch.tensor([3.0, -4.0])), expected)


def test_squash_is_the_identity_near_zero():
    slopes = torch.autograd.functional.jacobian(squash, torch.zeros(3))
    torch.testing.assert_close(slopes, torch.eye(3))


def test_routing_matches_the_full_table_of_attention():
    torch.manual_seed(0)
    layer, children = SelfAttentionCapsules(6, 3, parents=5, parent_dim=4), torch.randn(2, 6, 3)
    torch.nn.init.normal_(layer.prior)
    votes = (children[:, :, None, None] @ layer.weight).squeeze(3)
    attention = torch.einsum("bije,bkje->bikj", votes, votes) / math.sqrt(4)
    couplings = attention.sum(2).softmax(-1)
    expected = squash(torch.einsum("bij,bije->bje", couplings + layer.prior, votes))
    torch.testing.assert_close(layer(children), expected)


def test_the_published_net_routes_sixteen_capsules_in_one_pass():
    model = build_model("efficient_capsnet", image_size=28)
    [couplings] = model.couplings(torch.rand(2, 1, 28, 28))
    torch.testing.assert_close(couplings.sum(-1), torch.ones(2, 16))


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"primary_dim": 5}, "should divide"), ({"primary_kernel_size": 10}, "the 9×9 map")],
)
def test_options_that_make_no_model_say_why(options, cause):
    with pytest.raises(UnbuildableError, match=cause):
        build_model("efficient_capsnet", image_size=28, **options)
