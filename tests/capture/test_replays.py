"""A captured trial ends with the very weights of an eager one."""

import gc
import weakref
from dataclasses import replace

import pytest
import torch

from sweeper.record.trials import WEIGHTS
from sweeper.spec.configs import Configs
from sweeper.spec.document import Written
from sweeper.spec.inheritance import resolve_again
from sweeper.spec.notes import search_notes
from sweeper.spec.resolve import resolve
from sweeper.vision.data.augment import SWITCHES
from sweeper.vision.data.batches import TrainingSet, Views
from sweeper.vision.data.lazy import LazyImages
from sweeper.vision.data.objects import Objects
from sweeper.vision.data.operations import CORRUPTIONS
from sweeper.vision.layers import convolution
from sweeper.vision.models import registry
from sweeper.vision.spec.training_options import OPTIMIZERS, TrainingOptions
from sweeper.vision.task import Task
from sweeper.vision.training import scoring
from sweeper.vision.training.capture.cuda_graph import GRAPHS
from sweeper.vision.training.capture.replaying import CALLS_TO_SETTLE, Replayer
from sweeper.vision.training.capture.stepping import Stepper
from sweeper.vision.training.learner import Learner
from tests.capture.support import CNN, DATA, DEVICE, checked_path, job, outcome, reports
from tests.models.support import narrowed, needs_gpu

SCHEDULES = ["constant", "exponential", "cosine", "one_cycle"]
CAPSULES = {"model": "capsnet", "depth": 2, "width": 4, "primary_types": 2}
FAMILIES = [
    pytest.param(family.name, marks=[pytest.mark.cluster] * (family.name == "resnet18"))
    for family in registry.FAMILIES
]


def thin(name):
    options = narrowed(name).items()
    return {"model": name} | {k: {"value": v} if isinstance(v, list) else v for k, v in options}


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family(name):
    training = job(thin(name), epochs=1, schedule="one_cycle", weight_averaging=0.9, lr=1e-3)
    assert checked_path(training) == "graph"


def test_rates_of_parts_and_the_best_epoch():
    rates = {"stem": 0, "head": 0.1}
    assert checked_path(job(epochs=4, part_lr=rates, schedule="cosine", keep="best")) == "graph"


def test_a_scheduler_trains_eagerly():
    path = checked_path(job(schedule="torch.optim.lr_scheduler:OneCycleLR"))
    assert path.startswith("eager: training.schedule")


def test_matrix_capsules_with_batch_norm():
    arm = thin("matrix_capsnet") | {"norm": "batch", "transform_init": "identity"}
    assert checked_path(job(arm, epochs=1, lr=1e-3)) == "graph"


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_every_optimiser_and_schedule(optimizer, schedule):
    assert checked_path(job(optimizer=optimizer, schedule=schedule, weight_decay=0.1)) == "graph"


@pytest.mark.parametrize(
    "options",
    [
        {"loss": {"use": "mixup", "alpha": 2}, "label_smoothing": 0.1, "max_grad_norm": 0.5},
        {"loss": {"use": "adversarial", "steps": 1, "warm_up": 0.9}},
        {"augment": dict.fromkeys(SWITCHES, True) | {"corruption": {"value": list(CORRUPTIONS)}}},
        {"precision": "bfloat16"},
        {"precision": "float32", "eval_every": 3},
        {"arm": CAPSULES | {"routing": "random"}},
        {
            "arm": CAPSULES | {"reconstruction": "conditional", "decoder": 8},
            "data": DATA | {"train": "multimnist-sample", "canvas": 36},
        },
        {"arm": thin("affine_autoencoder") | {"both_ways": True}},
        {
            "arm": CNN | {"priors": {"normalise": "moments", "poses": 3}},
            "loss": {"use": "adversarial", "steps": 1},
        },
    ],
    ids=["mixup", "attack", "augment", "bfloat16", "often", "random", "pairs", "affine", "priors"],
)
def test_every_other_part_of_a_step(options):
    assert checked_path(job(**{"epochs": 1} | options)) == "graph"


def test_a_second_view_is_assembled_in_the_graph():
    images, rows = torch.randint(256, (16, 1, 29, 29), dtype=torch.uint8), torch.arange(16)
    same = dict.fromkeys(("elevation", "instance", "lighting"), torch.zeros_like(rows))
    views = Views.of(Objects(images, rows // 4, rows, {"azimuth": rows % 4 * 20, **same}))
    train = TrainingSet(images, torch.arange(16) // 4, 29, 29, 2, views=views).to(DEVICE)
    options = TrainingOptions(augment={"flip": True})
    name, losses = "viewpoint_autoencoder", []
    for capture in (False, True):
        torch.manual_seed(0)
        model = registry.build(name, narrowed(name), Task(29, has_viewpoints=True))
        chosen = options.model_copy(update={"capture": capture, "precision": "float32"})
        stepper = Stepper(Learner(model, chosen, 8, DEVICE), train, chosen, DEVICE)
        losses.append([stepper.step(p).item() for p in train.plans(2, 0, options.augment, True)])
    assert losses[0] == losses[1] and stepper.paths()["capture.training"] == "graph"


@pytest.mark.parametrize("averaging", [None, 0.9])
def test_scoring_follows_the_weights(monkeypatch, averaging):
    monkeypatch.setitem(scoring._BATCH, DEVICE.type, 4)
    data = DATA | {"score_size": 34, "score": ["rotated"]}
    assert checked_path(job(CAPSULES, data, weight_averaging=averaging), "scoring") == "graph"


@pytest.mark.parametrize("capture", [True, False], ids=["captured", "eager"])
@pytest.mark.parametrize("name", ["cnn", pytest.param("matrix_capsnet", marks=pytest.mark.cluster)])
def test_resuming_is_exact(name, capture):
    arm = CNN if name == "cnn" else thin(name)
    first = job(arm, schedule="cosine", weight_averaging=0.9, capture=capture, lr=1e-3)
    straight = reports(first)
    trial = replace(first.trial, metrics=straight[0].evaluation.metrics)
    [resumed] = reports(replace(first, trial=trial, checkpoint=straight[0].checkpoint))
    assert hash(resumed.files[WEIGHTS]) == hash(straight[-1].files[WEIGHTS])
    assert resumed.environment["capture.training"] == ("graph" if capture else "eager")


def test_the_switch_changes_no_more_than_rounding():
    on, off = (
        reports(job(schedule="cosine", precision="float32", capture=c)) for c in (True, False)
    )
    paths = [off[-1].environment[f"capture.{work}"] for work in ("training", "scoring")]
    assert paths == ["eager", "eager"] and not off[-1].notice + on[-1].notice
    losses = [found[-1].evaluation.metrics["train/loss"] for found in (on, off)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)
    assert DEVICE.type != "cpu" or outcome(on) == outcome(off)


def test_a_graph_is_freed_with_its_trial(monkeypatch):
    graphs, make = weakref.WeakSet(), GRAPHS[DEVICE.type]
    monkeypatch.setitem(GRAPHS, DEVICE.type, lambda d: graphs.add(graph := make(d)) or graph)
    gc.disable()
    try:
        assert reports(job())[-1].environment["capture.training"] == "graph"
        assert not graphs
    finally:
        gc.enable()


@needs_gpu
def test_a_graph_outlives_another_of_its_stream():
    # A product with so long a sum is split, and cuBLAS keeps the pieces in its workspace.
    tall = torch.randn(32768, 640, device=DEVICE, dtype=torch.bfloat16)
    inputs, expected = {"x": tall}, tall.T @ tall
    replayers = [Replayer(lambda x: x["x"].T @ x["x"], inputs, DEVICE) for _ in range(2)]
    for replayer in reversed(replayers):
        for _ in range(CALLS_TO_SETTLE + 1):
            replayer(inputs)
        assert replayer.path == "graph"
    replayers.pop()
    gc.collect()
    torch.cuda.empty_cache()
    bystanders = [torch.zeros(2**23, device=DEVICE) for _ in range(8)]
    assert torch.equal(replayers[0](inputs), expected)
    assert not any(each.any() for each in bystanders)


@needs_gpu
@pytest.mark.parametrize(
    ("options", "takes_patches"),
    [({}, True), ({"capture": False}, False), ({"precision": "bfloat16"}, False)],
)
def test_only_replayed_float32_steps_convolve_by_patches(monkeypatch, options, takes_patches):
    is_learning, convolve = set(), convolution.patches_conv2d
    monkeypatch.setattr(
        convolution,
        "patches_conv2d",
        lambda *given: is_learning.add(torch.is_grad_enabled()) or convolve(*given),
    )
    reports(job(**options))
    assert is_learning == ({True} if takes_patches else set())


def test_training_is_captured_unless_the_spec_or_the_stored_sweep_says_otherwise():
    spec = {"name": "c", "data": DATA, "arms": {"a": CNN}}
    new, stored = resolve(spec), resolve(spec | {"training": {"capture": False}})
    resumed = resolve_again(Written(spec), stored, spec, print)
    values = [sweep.contestants["a"].fixed["training.capture"] for sweep in (new, resumed)]
    assert values == [True, False]
    assert Configs(new, "a").identify({}) == Configs(stored, "a").identify({})


@pytest.mark.parametrize(
    "timed", [{"search": {"training_time": "30m"}}, {"objective": ["val/clean", "cost/seconds"]}]
)
def test_where_time_counts_all_arms_train_eagerly_or_the_user_is_told(timed):
    spec = {"name": "c", "arms": dict.fromkeys("ab", CNN | {"width": [4, 8]})}
    arms = resolve(spec | {"search": {"training_time": "none"}}).as_spec()["arms"]
    for given, is_captured in ((spec, False), (spec | {"arms": arms}, True)):
        sweep = resolve(resolve(given | timed).as_spec())
        assert sweep.contestants["a"].fixed["training.capture"] is is_captured
        assert any("training.capture" in note for note in search_notes(sweep)) is is_captured


def test_images_that_find_no_room_on_the_device_change_no_rounding():
    images = torch.randint(256, (16, 1, 29, 29), dtype=torch.uint8)
    options, found = TrainingOptions(schedule="cosine", precision="float32"), {}
    for held in (images.to(DEVICE), LazyImages(torch.clone, (images,), images.shape, DEVICE)):
        torch.manual_seed(0)
        learner = Learner(registry.build("cnn", {"depth": 2}, Task(29)), options, 8, DEVICE)
        train = TrainingSet(held, torch.arange(16) % 10, 29, 29, 2)
        stepper = Stepper(learner, train, options, DEVICE)
        losses = [stepper.step(plan).item() for plan in train.plans(2, 0, options.augment, False)]
        assert learner.model.stem[0].conv.is_replayed
        found[stepper.paths()["capture.training"]] = losses
    assert found["graph"] == found["eager: the training images don't fit on the GPU"]


def test_a_table_that_leaves_its_cache_outlives_the_graph():
    cache = [torch.ones(4, device=DEVICE)]
    replayer = Replayer(lambda x: x["x"] * cache[0], {"x": torch.ones(1, device=DEVICE)}, DEVICE)
    for _ in range(CALLS_TO_SETTLE):
        replayer({"x": torch.ones(4, device=DEVICE)})
    table = weakref.ref(cache.pop())
    assert table() is not None
    assert replayer({"x": torch.full((4,), 3.0, device=DEVICE)}).tolist() == [3] * 4
