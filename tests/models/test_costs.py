import pytest
import torch
from torchvision.models import ResNet18_Weights

from sweeper.errors import UnbuildableError
from sweeper.vision.models.costs import measure
from sweeper.vision.task import Task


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
        ("hvc", {}, 28, 1_514_187, 1_514_187),
        ("hvc", {"merge": "learned_ones"}, 28, 1_514_190, 1_514_190),
        ("hvc_no_routing", {}, 28, 1_513_683, 1_513_683),
        ("efficient_capsnet", {}, 28, 161_824 + 1_411_344, 161_824),
        ("efficient_multimnist_capsnet", {"reconstruction": "none"}, 36, 154_656, 154_656),
    ],
)
def test_presets_have_the_published_sizes(name, options, size, params, inference_params):
    costs = measure(name, options, Task(size))
    assert (costs.params, costs.inference_params) == (params, inference_params)


@pytest.mark.parametrize(
    ("name", "params", "published"),
    [("em_capsnet", 317_194, 310_000), ("em_capsnet_small", 68_754, 68_000)],
)
def test_matrix_capsules_have_about_the_published_sizes_on_smallnorb(name, params, published):
    assert measure(name, {}, Task(32, channels=2, classes=5)).params == params
    assert params == pytest.approx(published, rel=0.025)


@pytest.mark.parametrize(
    ("name", "options", "params", "inputs"),
    [
        ("transforming_autoencoder", {}, 732_210, 30 * 3),
        ("affine_autoencoder", {"free_last_row": True}, 1_608_850, 25 * 10),
    ],
)
def test_autoencoders_have_their_described_sizes_and_a_read_out(name, options, params, inputs):
    assert measure(name, options, Task(28)).params == params + (inputs + 1) * 10


def test_resnet18_with_its_original_stem_has_torchvisions_size():
    published = ResNet18_Weights.IMAGENET1K_V1.meta["num_params"]
    assert measure("resnet18", {"stem": "imagenet"}, Task(224, 3, 1000)).params == published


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
