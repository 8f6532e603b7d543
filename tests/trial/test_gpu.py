"""A GPU computes what the CPU does, without being waited for, and the same every time.

Without one, the CPU stands in for it with one model, so that these tests keep up with the code.
"""

import copy
from contextlib import contextmanager
from dataclasses import replace

import pytest
import torch

import sweeper
from sweeper.record.trials import WEIGHTS, Trial
from sweeper.spec.resolve import resolve
from sweeper.trainer import Assignment
from sweeper.vision import data
from sweeper.vision.data.augment import SWITCHES
from sweeper.vision.data.operations import CORRUPTIONS
from sweeper.vision.models import registry
from sweeper.vision.spec.training_options import TrainingOptions
from sweeper.vision.task import Task
from sweeper.vision.training.learner import Learner
from sweeper.vision.training.process import place
from sweeper.vision.training.scoring import score
from tests.capture.support import DEVICE, reports
from tests.models.support import backpropagate, narrowed, needs_gpu, random_batch

HAS_GPU = DEVICE.type == "cuda"
FAMILIES = [family.name for family in registry.FAMILIES] if HAS_GPU else ["cnn"]
PRESETS = [name for family in registry.FAMILIES for name in family.presets if HAS_GPU]
NAMES = FAMILIES + PRESETS
TASK = Task(image_size=29, has_viewpoints=True)
DATA = {"train": "mnist-sample", "train_size": 256, "score_size": 48}
AUGMENT = dict.fromkeys(SWITCHES, True)


@contextmanager
def waiting_refused():
    set_mode = torch.cuda.set_sync_debug_mode if HAS_GPU else str
    set_mode("error")
    try:
        yield
    finally:
        set_mode("default")


def gradient(model):
    return torch.cat([parameter.grad.flatten().cpu() for parameter in model.parameters()])


@pytest.mark.parametrize("name", NAMES)
def test_scores_and_gradients_are_the_cpus(name):
    torch.manual_seed(0)
    model, batch = registry.build(name, narrowed(name), TASK).eval(), random_batch(TASK, size=8)
    twin = place(copy.deepcopy(model), DEVICE)
    expected, scores = model(batch.images), twin(batch.images.to(DEVICE))
    torch.testing.assert_close(scores.cpu(), expected, rtol=1e-3, atol=1e-5)
    for each, its_scores in ((model, expected), (twin, scores)):
        for parameter in each.parameters():
            parameter.grad = torch.zeros_like(parameter)
        each.score_loss(its_scores, batch.labels.to(its_scores.device)).backward()
    assert (gradient(twin) - gradient(model)).norm() < 5e-3 * gradient(model).norm()
    assert backpropagate(twin.train(), random_batch(TASK, 8, DEVICE)).isfinite()


@pytest.mark.parametrize("name", NAMES)
def test_a_step_never_waits_for_the_gpu(name):
    model, batch = registry.build(name, narrowed(name), TASK), random_batch(TASK, 8, DEVICE)
    learner = Learner(model, TrainingOptions(weight_averaging=0.9), 4, DEVICE)
    learner.step(batch)
    with waiting_refused():
        loss = learner.step(batch)
    assert loss.isfinite()


@pytest.mark.parametrize("train", ["mnist-sample", "multimnist-sample"])
def test_batches_are_the_cpus_and_never_wait_for_the_gpu(train):
    images, augment = data.load(data.DataOptions.parse(DATA | {"train": train})).train, AUGMENT
    expected = list(images.batches(64, 3, data.Augment(**augment)))
    epoch = images.to(DEVICE).batches(64, 3, data.Augment(**augment))
    batches = [next(epoch)]
    with waiting_refused():
        batches += epoch
    for batch, same in zip(batches, expected, strict=True):
        assert torch.equal(batch.labels.cpu(), same.labels)
        # A grey level may round the other way, and contrast then stretches the difference.
        assert (batch.images.cpu() - same.images).abs().mean() < 1e-5


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_corruptions_are_the_cpus_and_never_wait_for_the_gpu(name):
    images, keys = torch.randint(256, (64, 3, 32, 32), dtype=torch.uint8), torch.arange(64)
    corrupt, on_gpu = CORRUPTIONS[name].at_severity, (images.to(DEVICE), keys.to(DEVICE))
    corrupt(4, *on_gpu, torch.clone)  # sends its tables over
    with waiting_refused():
        corrupted = corrupt(4, *on_gpu, torch.clone)
    assert (corrupted.cpu().int() - corrupt(4, images, keys, torch.clone)).abs().max() <= 1


def test_predictions_on_every_kind_of_set_are_the_cpus():
    sets = ["affnist", "multimnist", "rotated", "fgsm", {"set": "bim", "steps": 2}]
    loaded = data.load(data.DataOptions.parse(DATA | {"train_size": 2048, "score": sets}))
    torch.manual_seed(0)
    learner = Learner(registry.build_model("capsnet"), TrainingOptions(lr=1e-2), 64, DEVICE)
    moved = loaded.to(DEVICE)
    for batch in moved.train.batches(32, 0):
        learner.step(batch)
    results = score(learner.model, moved.scored, "val")
    for name, expected in score(learner.model.cpu(), loaded.scored, "val").items():
        assert (results[name].predicted.cpu() != expected.predicted).any(1).sum() <= 1, name


def training(arm, **options):
    options = {"epochs": 3, "batch_size": 32, "weight_averaging": 0.9} | options
    sweep = resolve({"name": "gpu", "data": DATA, "arms": {"a": arm}, "training": options})
    return Assignment(sweep, Trial("a", 0, "search", "id", {}, 0, seed=7))


@pytest.mark.parametrize("precision", ["bfloat16", "float32"])
@pytest.mark.parametrize("name", FAMILIES)
def test_a_resumed_trial_ends_with_the_same_weights(name, precision):
    first = training({"model": name}, precision=precision)
    straight = reports(first)
    trial = replace(first.trial, metrics=straight[0].evaluation.metrics)
    resumed = reports(replace(first, trial=trial, checkpoint=straight[0].checkpoint))
    assert len(resumed) == 2
    is_same = resumed[-1].files[WEIGHTS] == straight[-1].files[WEIGHTS]
    assert is_same


@needs_gpu
def test_a_compiled_trial_follows_the_plain_one():
    losses = []
    for compiled in (False, True):
        job = training({"model": "capsnet", "depth": 2}, epochs=1, compile=compiled)
        [report] = reports(job)
        losses.append(report.evaluation.metrics["train/loss"])
    assert losses[1] == pytest.approx(losses[0], rel=0.02)


@needs_gpu
def test_a_sweep_packs_trials_on_the_gpu_and_its_winner_loads_on_the_cpu(tmp_path):
    for name in ("ray", "optuna", "mlflow"):
        pytest.importorskip(name)
    from tests.support import tiny_spec

    arms = {"capsules": {"model": "capsnet", "depth": 2, "reconstruction": "conditional"}}
    spec = tiny_spec(data=DATA, arms=arms, resources={"gpu": 0.5}, probes=True)
    results = sweeper.run(spec, home=tmp_path)
    assert list(results.table().state) == ["complete"] * 3
    assert '"cuda (' in (tmp_path / "sweeps/tiny/journal").read_text()
    assert list(tmp_path.glob("sweeps/tiny/trials/*/probes.npz"))
    assert results.best().load_model()(torch.rand(2, 1, 40, 40)).shape == (2, 10)
