import json

import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from sweeper.errors import UnbuildableError
from sweeper.vision.models.capsnet import CapsNetOptions
from sweeper.vision.models.cnn import CnnOptions
from sweeper.vision.models.costs import count_flops, measure
from sweeper.vision.models.registry import build, build_model, resolve
from sweeper.vision.task import Batch, Task
from sweeper.vision.training.process import place

STEM = {
    "depth": st.integers(1, 3),
    "width": st.integers(2, 4),
    "kernel_size": st.integers(1, 4),
    "first_kernel_size": st.sampled_from([None, 1, 3]),
    "first_stride": st.integers(1, 2),
    "pooling": st.sampled_from(["none", "stride", "max", "avg", "blur"]),
    "pool_after": st.lists(st.integers(1, 4), max_size=2),
    "growth": st.sampled_from([0.5, 1, 2]),
    "padding": st.sampled_from(["same", "none"]),
    "norm": st.sampled_from(["none", "batch"]),
    "residual": st.booleans(),
    "reconstruction": st.sampled_from(["conditional", "plain", "none"]),
    "decoder": st.just([8]),
    "loss": st.sampled_from(["margin", "cross_entropy", "binary_cross_entropy"]),
    "label_smoothing": st.sampled_from([0, 0.2]),
}
HEADS = {
    "capsnet": {
        "primary_types": st.integers(1, 2),
        "primary_kernel_size": st.sampled_from([None, 1, 3]),
        "transforms": st.sampled_from(["unshared", "shared", "single"]),
        "routing": st.sampled_from(["dynamic", "uniform", "random"]),
        "routing_iterations": st.integers(1, 3),
        "none_of_the_above": st.booleans(),
        "squash": st.booleans(),
        "capsule_layers": st.integers(1, 3),
        "hidden_capsules": st.integers(2, 3),
    },
    "cnn": {
        "head": st.sampled_from(["flatten", "global_avg", "global_max"]),
        "dense": st.lists(st.integers(4, 6), max_size=2),
        "dropout": st.sampled_from([0, 0.5]),
        "class_dim": st.sampled_from([None, 3, 4]),
        "readout": st.sampled_from(["sum", "linear"]),
    },
}
any_config = st.one_of(
    st.tuples(st.just(name), st.fixed_dictionaries(STEM | head)) for name, head in HEADS.items()
)
any_task = st.builds(Task, st.integers(11, 14), st.integers(1, 3), st.just(4), st.integers(1, 2))


def random_batch(task, size=3, device="cpu"):
    shape = (size, task.labels_per_image, task.channels, task.image_size, task.image_size)
    parts = torch.rand(shape)
    labels = torch.rand(size, task.classes).argsort()[:, : task.labels_per_image]
    return Batch(parts.amax(1).to(device), labels.to(device), parts.to(device))


def build_seeded(name, options, task):
    torch.manual_seed(0)
    try:
        return build(name, options, task)
    except UnbuildableError:
        assume(False)


def step(model, batch):
    loss = model.loss(batch, batch.images.new_zeros(()))
    return [loss, *torch.autograd.grad(loss, list(model.parameters()))]


@settings(max_examples=100)
@given(any_config, any_task)
def test_canonical_options_are_stable_and_train_the_same_model(config, task):
    name, values = config
    options = resolve(name)[0].options
    canonical = options.parse(values).canonical()
    stored = json.loads(canonical.model_dump_json())
    assert options.parse(stored).canonical() == canonical
    first, second = (
        step(build_seeded(name, spelling, task), random_batch(task))
        for spelling in (values, stored)
    )
    assert all(value.isfinite().all() for value in first)
    assert all(torch.equal(*pair) for pair in zip(first, second, strict=True))


@settings(max_examples=100)
@given(any_config, any_task)
def test_the_stated_flops_are_those_that_a_forward_pass_counts(config, task):
    model = build_seeded(*config, task).eval()
    # On the meta device, as a convolution's faster form would be counted by its own products.
    counted = count_flops(model.to("meta"), random_batch(task, 1, "meta").images, False)
    assert measure(*config, task).flops == counted


@given(any_config, any_task)
def test_a_step_runs_on_the_meta_device_and_under_autocast(config, task):
    model = place(build_seeded(*config, task), "cpu")
    with torch.autocast("cpu"):
        loss = model.loss(random_batch(task), torch.zeros(()))
    loss.backward()
    assert loss.dtype == torch.float32 and loss.isfinite()
    on_meta = step(place(model, "meta"), random_batch(task, device="meta"))
    assert all(value.is_meta for value in on_meta)


@given(any_config, any_task)
def test_scoring_gives_the_scores_that_an_attack_sees(config, task):
    model, batch = place(build_seeded(*config, task), "cpu"), random_batch(task)
    model(batch.images)
    with_gradients = model.eval()(batch.images)
    with torch.inference_mode():
        torch.testing.assert_close(model(batch.images), with_gradients)
        torch.testing.assert_close(model(batch.images[1:2]), with_gradients[1:2])


@pytest.mark.parametrize(
    ("options", "one", "other"),
    [
        (
            CapsNetOptions,
            {"routing_iterations": 1},
            {"routing": "uniform", "routing_iterations": 5},
        ),
        (CapsNetOptions, {"routing": "random"}, {"routing": "random", "routing_iterations": 2}),
        (CapsNetOptions, {}, {"hidden_capsules": 3, "hidden_dim": 3}),
        (CapsNetOptions, {}, {"decoder": [3], "reconstruction_weight": 1}),
        (CnnOptions, {"depth": 1, "pooling": "max"}, {"depth": 1, "pooling": "avg"}),
        (CnnOptions, {"depth": 1, "kernel_size": 3}, {"depth": 1, "kernel_size": 9}),
        (CnnOptions, {"depth": 2, "growth": 1}, {"depth": 2, "growth": 3}),
        (
            CnnOptions,
            {"padding": "none", "depth": 1},
            {"padding": "off", "depth": 1, "residual": 1},
        ),
        (CnnOptions, {}, {"readout": "linear"}),
        (CapsNetOptions, {}, {"label_smoothing": 0.1}),
    ],
)
def test_options_without_effect_make_no_new_config(options, one, other):
    assert options.parse(one).canonical() == options.parse(other).canonical()


@pytest.mark.parametrize("name", ["cnn", "capsnet", "efficient_capsnet"])
def test_labels_are_smoothed_in_training_and_not_in_attacks(name):
    options = {"loss": "cross_entropy", "label_smoothing": 0.2, "reconstruction": "none"}
    model, batch = build_seeded(name, options, Task()), random_batch(Task())
    scores, labels = model(batch.images), batch.labels
    logits = scores if name == "cnn" else scores.logit()
    smoothed = F.cross_entropy(logits, labels[:, 0], label_smoothing=0.2)
    plain = F.cross_entropy(logits, labels[:, 0])
    assert smoothed != plain
    torch.testing.assert_close(model.loss(batch, torch.zeros(())), smoothed)
    torch.testing.assert_close(model.score_loss(scores, labels), plain)


def test_both_families_start_from_the_same_five_layer_stem():
    capsules, cnn = build_model("capsnet").stem, build_model("cnn").stem
    assert str(capsules) == str(cnn)
    shapes = [(layer.conv.out_channels, layer.conv.kernel_size[0], layer.size) for layer in cnn]
    assert shapes == [(16, 5, 20), (16, 3, 10), (32, 3, 10), (32, 3, 10), (32, 3, 10)]


def test_a_silenced_residual_layer_passes_the_centre_of_its_input():
    layer = build_model("cnn", residual=True, padding="none").eval().stem[3]
    torch.nn.init.zeros_(layer.conv.weight)
    maps = torch.rand(2, 32, 6, 6)
    torch.testing.assert_close(layer(maps), maps[..., 1:-1, 1:-1])


def test_blur_pooling_removes_what_a_stride_would_alias():
    pool = build_model("cnn", pooling="blur").stem[1].pool
    stripes = (torch.arange(12.0) % 2).expand(1, 16, 12, 12)
    for shifted in (stripes, 1 - stripes):
        torch.testing.assert_close(pool(shifted)[..., 1:, 1:], torch.full((1, 16, 5, 5), 0.5))


def test_a_primary_capsule_is_consecutive_channels_at_one_position():
    model, images = build_model("capsnet").eval(), torch.rand(1, 1, 40, 40)
    maps, capsules = model.primary(model.stem(images)), model.primary_capsules(images)
    assert torch.equal(capsules[0, 2 * 10 + 7, 3], maps[0, 24:32, 2, 7])


@pytest.mark.parametrize("name", HEADS)
def test_reconstruction_adds_the_summed_error_of_each_part(name):
    task = Task(12, labels_per_image=2)
    model = build(name, {"reconstruction": "conditional", "class_dim": 4}, task).eval()
    batch = random_batch(task)
    vectors = model.class_vectors(batch.images)
    errors = [model.reconstruct(vectors, batch.labels[:, k]) - batch.parts[:, k] for k in (0, 1)]
    expected = model.score_loss(model(batch.images), batch.labels)
    expected += 0.0005 * torch.cat(errors).square().sum() / len(vectors)
    torch.testing.assert_close(model.loss(batch, torch.zeros(())), expected)


@pytest.mark.parametrize(("kind", "sees_others"), [("conditional", False), ("plain", True)])
def test_only_a_plain_decoder_sees_the_other_classes(kind, sees_others):
    model = build_model("capsnet", image_size=12, reconstruction=kind)
    vectors = torch.rand(1, 10, 16, requires_grad=True)
    model.reconstruct(vectors, torch.tensor([0])).sum().backward()
    assert vectors.grad[0, 0].any()
    assert vectors.grad[0, 1:].any() == sees_others


@pytest.mark.parametrize(("layers", "children"), [(1, 800), (2, 16)])
def test_couplings_are_those_of_the_last_routed_layer(layers, children):
    couplings = build_model("capsnet", capsule_layers=layers).couplings(torch.rand(2, 1, 40, 40))
    assert [each.shape for each in couplings] == [(2, children, 10)] * 3


def test_the_logged_coupling_rises_from_an_even_share_with_the_iterations():
    batch, largest = random_batch(Task()), []
    for iterations in (1, 3, 30):
        model = build_seeded("capsnet", {"routing_iterations": iterations}, Task())
        largest.append(model.diagnostics(batch)["largest_coupling"])
    assert largest[0] == pytest.approx(0.1)
    assert largest[0] < largest[1] < largest[2] <= 1
    assert build_model("capsnet", routing="uniform").diagnostics(batch) == {}


def test_a_step_through_every_fast_path_repeats_to_the_bit():
    task = Task(28)
    options = {"width": 64, "primary_types": 8}
    first, second = (
        step(place(build_seeded("sabour_capsnet", options, task), "cpu"), random_batch(task, 64))
        for _ in range(2)
    )
    assert all(torch.equal(*pair) for pair in zip(first, second, strict=True))


def seeded_capsnet(**options):
    torch.manual_seed(0)
    return build_model("capsnet", routing="uniform", **options)


def vote_matrices(model):
    return model.routed[0].weight.detach() * model.routed[0].gain


@pytest.mark.parametrize(
    ("transforms", "gain", "std"), [("shared", 0.1, 0.0044), ("unshared", 1, 0.044)]
)
def test_the_votes_default_gain_and_scale_depend_on_sharing(transforms, gain, std):
    model = seeded_capsnet(transforms=transforms)
    assert model.routed[0].gain == gain
    assert vote_matrices(model).std() == pytest.approx(std, rel=0.03)


@pytest.mark.parametrize("transforms", ["single", "shared", "unshared"])
@pytest.mark.parametrize("std", [None, 0.01])
def test_the_gain_sets_how_far_a_step_moves_the_votes_and_not_where_they_start(transforms, std):
    batch, starts = random_batch(Task(image_size=40, channels=1, classes=10)), []
    for gain in (None, 0.03, 2):
        model = seeded_capsnet(transforms=transforms, vote_gain=gain, vote_std=std)
        starts.append(vote_matrices(model))
        torch.testing.assert_close(starts[-1], starts[0])
        if std:
            assert starts[-1].std() == pytest.approx(std, rel=0.05)
        if gain:
            model.loss(batch, torch.zeros(())).backward()
            torch.optim.Adam(model.parameters(), lr=0.01).step()
            moved = (vote_matrices(model) - starts[-1]).abs().max()
            assert moved == pytest.approx(0.01 * gain, rel=0.01)


def test_at_equal_gain_an_unshared_network_with_tied_matrices_is_the_shared_one():
    shared, unshared = (seeded_capsnet(transforms=t, vote_gain=0.3) for t in ("shared", "unshared"))
    tied = {"routed.0.weight": shared.routed[0].weight.repeat(1, 100, 1, 1)}
    unshared.load_state_dict(shared.state_dict() | tied)
    images = torch.rand(3, 1, 40, 40)
    torch.testing.assert_close(unshared(images), shared(images))


def test_the_votes_options_leave_later_routed_layers_alone():
    usual = seeded_capsnet(capsule_layers=2).routed[1]
    later = seeded_capsnet(capsule_layers=2, vote_gain=3, vote_std=1).routed[1]
    assert later.gain == usual.gain
    assert torch.equal(later.weight, usual.weight)
