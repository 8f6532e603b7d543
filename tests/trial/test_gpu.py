"""A GPU computes what the CPU does, without being waited for, and the same every time."""

import copy
from dataclasses import replace

import pytest
import torch

import sweeper
from sweeper.record.trials import WEIGHTS, Trial
from sweeper.runtime.running import run_assignment
from sweeper.spec.resolve import resolve
from sweeper.trainer import Assignment, Host
from sweeper.vision import data
from sweeper.vision.data.augment import SWITCHES
from sweeper.vision.data.operations import CORRUPTIONS
from sweeper.vision.models import registry
from sweeper.vision.spec.training_options import TrainingOptions
from sweeper.vision.task import Batch, Task
from sweeper.vision.training.learner import Learner
from sweeper.vision.training.process import place
from sweeper.vision.training.scoring import score
from tests.models.support import backpropagate, narrowed, needs_gpu, random_batch

pytestmark = needs_gpu

CUDA = torch.device("cuda")
NAMES = [name for family in registry.FAMILIES for name in (family.name, *family.presets)]
TASK = Task(image_size=29, has_viewpoints=True)
DATA = {"train": "mnist-sample", "train_size": 256, "score_size": 48}
AUGMENT = dict.fromkeys(SWITCHES, True)


@pytest.fixture(scope="module")
def digits():
    return data.load(data.DataOptions.parse(DATA))


def on_gpu(batch):
    return Batch(**{name: tensor.to(CUDA) for name, tensor in vars(batch).items()})


def gradient(model):
    return torch.cat([parameter.grad.flatten().cpu() for parameter in model.parameters()])


@pytest.mark.parametrize("name", NAMES)
def test_scores_and_gradients_are_the_cpus(name):
    torch.manual_seed(0)
    model, batch = registry.build(name, narrowed(name), TASK).eval(), random_batch(TASK, size=8)
    twin = place(copy.deepcopy(model), CUDA)
    expected, scores = model(batch.images), twin(batch.images.to(CUDA))
    torch.testing.assert_close(scores.cpu(), expected, rtol=1e-3, atol=1e-5)
    for each, its_scores in ((model, expected), (twin, scores)):
        for parameter in each.parameters():
            parameter.grad = torch.zeros_like(parameter)
        each.score_loss(its_scores, batch.labels.to(its_scores.device)).backward()
    assert (gradient(twin) - gradient(model)).norm() < 5e-3 * gradient(model).norm()
    assert backpropagate(twin.train(), on_gpu(batch)).isfinite()


@pytest.mark.parametrize("name", NAMES)
def test_a_step_never_waits_for_the_gpu(name):
    model, batch = registry.build(name, narrowed(name), TASK), on_gpu(random_batch(TASK, size=8))
    learner = Learner(model, TrainingOptions(weight_averaging=0.9), 4, CUDA)
    learner.step(batch)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = learner.step(batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@pytest.mark.parametrize("train", ["mnist-sample", "multimnist-sample"])
def test_batches_are_the_cpus_and_never_wait_for_the_gpu(train):
    images, augment = data.load(data.DataOptions.parse(DATA | {"train": train})).train, AUGMENT
    expected = list(images.batches(64, 3, data.Augment(**augment)))
    epoch = images.to(CUDA).batches(64, 3, data.Augment(**augment))
    batches = [next(epoch)]
    torch.cuda.set_sync_debug_mode("error")
    try:
        batches += epoch
    finally:
        torch.cuda.set_sync_debug_mode("default")
    for batch, same in zip(batches, expected, strict=True):
        assert torch.equal(batch.labels.cpu(), same.labels)
        # A grey level may round the other way, and contrast then stretches the difference.
        assert (batch.images.cpu() - same.images).abs().mean() < 1e-5


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_corruptions_are_the_cpus_and_never_wait_for_the_gpu(name):
    images, keys = torch.randint(256, (64, 3, 32, 32), dtype=torch.uint8), torch.arange(64)
    corrupt, on_gpu = CORRUPTIONS[name].at_severity, (images.to(CUDA), keys.to(CUDA))
    corrupt(4, *on_gpu, torch.clone)  # sends its tables over
    torch.cuda.set_sync_debug_mode("error")
    try:
        corrupted = corrupt(4, *on_gpu, torch.clone)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert (corrupted.cpu().int() - corrupt(4, images, keys, torch.clone)).abs().max() <= 1


def test_predictions_on_every_kind_of_set_are_the_cpus():
    sets = ["affnist", "multimnist", "rotated", "fgsm", {"set": "bim", "steps": 2}]
    loaded = data.load(data.DataOptions.parse(DATA | {"train_size": 2048, "score": sets}))
    torch.manual_seed(0)
    learner = Learner(registry.build_model("capsnet"), TrainingOptions(lr=1e-2), 64, CUDA)
    moved = loaded.to(CUDA)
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
@pytest.mark.parametrize("name", [family.name for family in registry.FAMILIES])
def test_a_resumed_trial_ends_with_the_same_weights(digits, name, precision):
    first, moved = training({"model": name}, precision=precision), digits.to(CUDA)
    straight = list(run_assignment(first, Host(1, 1, moved)))
    assert straight[-1].state == "complete", straight[-1].reason
    trial = replace(first.trial, metrics=straight[0].evaluation.metrics)
    resumed = list(
        run_assignment(
            replace(first, trial=trial, checkpoint=straight[0].checkpoint), Host(1, 1, moved)
        )
    )
    assert len(resumed) == 2
    is_same = resumed[-1].files[WEIGHTS] == straight[-1].files[WEIGHTS]
    assert is_same


def test_a_compiled_trial_follows_the_plain_one(digits):
    losses = []
    for compiled in (False, True):
        job = training({"model": "capsnet", "depth": 2}, epochs=1, compile=compiled)
        (report,) = job.run(digits.to(CUDA), CUDA)
        assert report.state == "complete", report.reason
        losses.append(report.evaluation.metrics["train/loss"])
    assert losses[1] == pytest.approx(losses[0], rel=0.02)


def test_a_sweep_packs_trials_on_the_gpu_and_its_winner_loads_on_the_cpu(tmp_path, digits):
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
