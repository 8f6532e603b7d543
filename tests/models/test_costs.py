import pytest
import torch

from sweeper.errors import UnbuildableError
from sweeper.models.costs import measure
from sweeper.task import Task


@pytest.mark.parametrize(
    ("name", "options", "size", "params", "inference_params"),
    [
        ("sabour_capsnet", {}, 28, 8_215_568, 6_804_224),
        ("sabour_capsnet", {}, 36, 11_361_808, 9_425_664),
        ("sabour_capsnet", {}, 40, 13_475_648, 11_227_904),
        ("convnet_cr_sf", {}, 40, 13_475_648, 11_227_904),
        ("aff_capsnet", {}, 40, 7_578_688, 5_330_944),
        ("aff_capsnet", {"transforms": "shared"}, 40, 7_618_368, 5_370_624),
        ("sabour_cnn", {}, 40, 35_445_522, 35_445_522),
        ("sabour_cnn", {"padding": "same"}, 28, 35_445_522, 35_445_522),
        ("sabour_multimnist_cnn", {}, 36, 24_563_978, 24_563_978),
        ("convnet_avg", {}, 40, 5_332_234, 5_332_234),
    ],
)
def test_presets_have_the_published_sizes(name, options, size, params, inference_params):
    costs = measure(name, options, Task(size))
    assert (costs.params, costs.inference_params) == (params, inference_params)


@pytest.mark.parametrize(
    ("kernel", "capsnet_millions", "cnn_millions", "convnet_avg"),
    [
        (3, 16.1, 49.5, 595_210),
        (5, 14.4, 35.4, 1_647_882),
        (7, 13.5, 25.2, 3_226_890),
        (9, 13.5, 18.8, 5_332_234),
        (11, 14.3, 16.2, 7_963_914),
    ],
)
def test_searching_the_kernel_gives_gus_third_table(
    kernel, capsnet_millions, cnn_millions, convnet_avg
):
    def params(name):
        return measure(name, {"kernel_size": kernel}, Task(40)).params

    assert round(params("sabour_capsnet") / 1e6, 1) == capsnet_millions
    assert round(params("sabour_cnn") / 1e6, 1) == cnn_millions
    assert params("convnet_avg") == convnet_avg


@pytest.mark.parametrize("name", ["convnet_fc_lk", "convnet_r", "convnet_cr"])
def test_gus_enhanced_cnns_are_within_one_percent_of_capsnets_size(name):
    assert measure(name, {}, Task(40)).params == pytest.approx(13_475_648, rel=0.01)


@pytest.mark.parametrize("iterations", [1, 3])
@pytest.mark.parametrize("transforms", ["unshared", "shared", "single"])
def test_flops_are_those_of_the_textbook_capsnet(transforms, iterations):
    convolutions = 20 * 20 * 256 * 81 + 6 * 6 * 256 * 256 * 81
    votes = 1152 * 10 * 16
    expected = 2 * (convolutions + 8 * votes + (2 * iterations - 1) * votes)
    options = {"transforms": transforms, "routing_iterations": iterations}
    assert measure("sabour_capsnet", options, Task(28)).flops == expected


def test_measuring_draws_no_random_numbers():
    before = torch.get_rng_state()
    measure("capsnet", {"routing": "random"}, Task())
    assert torch.equal(torch.get_rng_state(), before)


def test_a_model_too_large_for_memory_can_still_be_measured():
    assert measure("cnn", {"width": 100_000}, Task()).params > 10**11


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("sabour_capsnet", {"kernel_size": 21}, "21×21 kernel is larger than the 8×8 map"),
        ("cnn", {"pool_after": [1, 2, 3, 4, 5]}, "pooling reaches a 1×1 map"),
        ("cnn", {"reconstruction": "plain"}, "set class_dim"),
    ],
)
def test_options_that_make_no_model_say_why(name, options, cause):
    with pytest.raises(UnbuildableError, match=cause):
        measure(name, options, Task(28))
