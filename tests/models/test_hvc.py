import pytest
import torch

from sweeper.errors import UnbuildableError
from sweeper.vision.models.hvc import HomogeneousCapsules
from sweeper.vision.models.registry import build_model
from sweeper.vision.task import Task
from tests.models.support import backpropagate, random_batch

TASK = Task(image_size=12)


def small(**options):
    torch.manual_seed(0)
    return build_model("hvc", image_size=TASK.image_size, **{"depth": 3, "width": 4} | options)


@pytest.mark.parametrize(
    ("form", "shapes"),
    [
        ("feature_map", [(64, 484), (112, 256), (160, 100)]),
        ("location", [(484, 64), (256, 112), (100, 160)]),
    ],
)
@pytest.mark.parametrize("branches", [1, 2, 3])
def test_the_deepest_of_the_published_branches_are_kept(form, shapes, branches):
    with torch.device("meta"):
        model = build_model("hvc", image_size=28, capsule_form=form, branches=branches)
    assert [(head.weight.shape[1], len(head.weight)) for head in model.heads] == shapes[-branches:]
    assert sum(isinstance(layer, torch.nn.Conv2d) for layer in model.modules()) == 9


@pytest.mark.parametrize("form", ["feature_map", "location"])
def test_a_class_vector_is_the_sum_of_element_wise_products(form):
    layer, maps = HomogeneousCapsules(form, channels=3, size=2, classes=5), torch.randn(6, 3, 2, 2)
    children = maps.flatten(2) if form == "feature_map" else maps.flatten(2).mT
    sums = (children[:, None] * layer.weight.permute(2, 1, 0)).sum(2)
    variance, mean = torch.var_mean(sums, (0, 1), correction=0)
    torch.testing.assert_close(layer(maps), ((sums - mean) / (variance + 1e-3).sqrt()).relu())


@pytest.mark.parametrize(
    ("merge", "starts_at_one", "learns"),
    [("fixed", True, False), ("learned_ones", True, True), ("learned_random", False, True)],
)
def test_branch_weights_start_and_move_as_the_merge_says(merge, starts_at_one, learns):
    model, batch = small(merge=merge), random_batch(TASK, size=8)
    before = model.diagnostics(batch)
    backpropagate(model, batch)
    torch.optim.Adam(model.parameters()).step()
    after = model.diagnostics(batch)
    assert list(after) == ["branch_weight_1", "branch_weight_2", "branch_weight_3"]
    assert (set(before.values()) == {1.0}) == starts_at_one
    assert [after[name] != before[name] for name in after] == [learns] * 3


@pytest.mark.parametrize(("weigh_after_norm", "factor"), [(False, 1), (True, 3)])
def test_the_published_order_cancels_the_size_of_a_weight(weigh_after_norm, factor):
    model = small(merge="learned_ones", weigh_after_norm=weigh_after_norm)
    images = torch.rand(8, 1, 12, 12)
    with torch.no_grad():
        before = model(images)
        model.branch_weights *= 3
        torch.testing.assert_close(model(images), factor * before, atol=0.01, rtol=0)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"depth": 2}, "3 branches need a depth"), ({"depth": 6}, "images of 13 pixels, not 12")],
)
def test_options_that_make_no_model_say_why(options, cause):
    with pytest.raises(UnbuildableError, match=cause):
        small(**options)
