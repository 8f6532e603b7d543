"""What each part does to a training step."""

import copy
from dataclasses import replace

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from torchvision import transforms

from sweeper.record.trials import WEIGHTS
from sweeper.user_code.isolation import forked_generators
from sweeper.vision.models import registry
from sweeper.vision.models.model import Model
from sweeper.vision.spec.components import make_transform
from sweeper.vision.spec.shipped_losses import Adversarial, Mixup
from sweeper.vision.spec.training_options import TrainingOptions
from sweeper.vision.task import Batch, Task
from sweeper.vision.training.learner import Learner
from sweeper.vision.training.transforming import BatchTransform
from tests.models.support import narrowed, random_batch
from tests.parts.support import CAPSULES, CNN, CPU, OWN, job, reports

TASK = Task(image_size=29, has_viewpoints=True)
SHIPPED = {
    "loss": {"use": "adversarial", "steps": 1},
    "label_smoothing": 0.2,
    "max_grad_norm": 1e-4,
}


def learner_of(name="cnn", task=TASK, device=CPU, options=None, **training):
    torch.manual_seed(0)
    model = registry.build(name, narrowed(name) | (options or {}), task)
    return Learner(model, TrainingOptions(**{"optimizer": "sgd"} | training), 2, device)


def after_a_step(*arguments, **training):
    learner = learner_of(*arguments, **training)
    loss = learner.step(random_batch(learner.model.task, size=4))
    return loss, torch.nn.utils.parameters_to_vector(
        p.detach().flatten() for p in learner.model.parameters()
    )


def weights(*arguments, **training):
    last = reports(job(*arguments, **training))[-1]
    assert last.state == "complete", last.reason
    return last.files[WEIGHTS]


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        *((family.name, 1) for family in registry.FAMILIES if family.name != "resnet18"),
        *(("viewpoint_autoencoder", 1), ("tests.models.test_contract:OwnNet", 1)),
        *(("efficient_capsnet", 2), ("matrix_capsnet", 2), ("cnn", 2)),
    ],
)
def test_every_shipped_option_changes_a_step_of_every_family(name, labels, monkeypatch):
    # A user's loss gets this layout. The other rounds differently, which can tip a ReLU.
    monkeypatch.setattr(Model, "takes_channels_last", False)
    task = replace(TASK, labels_per_image=labels)
    plain = after_a_step(name, task, lr=0.1)[1]
    for key, value in (*SHIPPED.items(), ("loss", {"use": "mixup", "alpha": 5})):
        changed = after_a_step(name, task, lr=0.1, **{key: value})[1]
        assert changed.isfinite().all() and not torch.equal(changed, plain), key
    own = after_a_step(name, task, lr=0.1, loss=f"{OWN}:unchanged")[1]
    torch.testing.assert_close(own, plain)


@pytest.mark.parametrize("loss", ["mixup", SHIPPED["loss"]])
def test_shipped_options_read_no_value_from_the_device(loss):
    training = SHIPPED | {"loss": loss, "schedule": "cosine"}
    learner = learner_of("efficient_capsnet", device=torch.device("meta"), **training)
    assert learner.step(random_batch(TASK, device="meta")).is_meta


@pytest.mark.parametrize("name", ["cnn", "capsnet"])
def test_label_smoothing_is_the_same_in_training_and_in_the_model(name):
    options = {"loss": "cross_entropy"}
    torch.testing.assert_close(
        after_a_step(name, options=options, label_smoothing=0.2),
        after_a_step(name, options=options | {"label_smoothing": 0.2}),
    )


def test_mixup_blends_images_and_labels_alike():
    model, batch = learner_of().model, random_batch(TASK, size=10)
    mixed = Mixup().changed(batch, model, Mixup(alpha=5).numbers(0))
    assert batch.labels.flatten().tolist() == list(range(10))
    torch.testing.assert_close(
        mixed.images, torch.einsum("bk,kchw->bchw", mixed.soft_labels, batch.images)
    )
    assert ((mixed.soft_labels.diagonal() >= 0.5) & (mixed.soft_labels.diagonal() < 1)).all()


def test_an_attack_in_training_is_bounded_harmful_and_leaves_no_trace():
    model, batch = learner_of().model, random_batch(TASK, size=8)
    before = copy.deepcopy(model.state_dict())

    def change(progress=0.25, **keywords):
        loss = Adversarial(**keywords)
        return loss.changed(batch, model, loss.numbers(progress)).images - batch.images

    attacked = change()
    assert attacked.abs().max() == pytest.approx(0.1, abs=1e-6)
    assert change(warm_up=0.5).abs().max() == pytest.approx(0.05, abs=1e-6)
    assert change(share=0.25).flatten(1).any(1).tolist() == [True] * 2 + [False] * 6
    assert change(norm="l2", epsilon=2).flatten(1).norm(dim=1).max() == pytest.approx(2, abs=1e-4)
    assert model.training and all(p.grad is None for p in model.parameters())
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    clean, noisy, harmed = (
        model.score_loss(model.eval()(batch.images + each), batch.labels)
        for each in (0, attacked.roll(1, 0), attacked)
    )
    assert harmed > max(clean, noisy)


def test_clipping_bounds_the_step_and_says_how_often():
    start = after_a_step(lr=1e-30)[1]
    assert (after_a_step(lr=1, max_grad_norm=0.01)[1] - start).norm() == pytest.approx(0.01, 1e-2)
    for limit, share in ((1e-6, 1), (1e6, 0)):
        assert reports(job(max_grad_norm=limit))[-1].evaluation.metrics["train/clipped"] == share


def test_cosine_decay_is_torchs_and_keeps_the_ratios_of_groups():
    learner = learner_of(optimizer=f"{OWN}:slow_body", lr=0.5, schedule="cosine", epochs=2)
    twin = torch.optim.SGD([torch.zeros(1)], 0.5)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(twin, 4)
    for _ in range(4):
        learner.step(random_batch(TASK))
        [rate], groups = schedule.get_last_lr(), learner._optimizer.param_groups
        assert [group["lr"] for group in groups] == pytest.approx([rate / 10, rate])
        twin.step()
        schedule.step()


def test_the_users_loss_and_optimiser_train_as_in_plain_torch():
    optimizer = {"use": "torch.optim:RMSprop", "alpha": 0.5}
    loss = {"use": f"{OWN}:cross_entropy", "scale": 3.0}
    learner = learner_of(optimizer=optimizer, loss=loss, weight_decay=0.1)
    twin = copy.deepcopy(learner.model)
    plain = torch.optim.RMSprop(twin.parameters(), 1e-3, alpha=0.5, weight_decay=0.1)
    for batch in (random_batch(TASK) for _ in range(3)):
        learner.step(batch)
        plain.zero_grad()
        (3 * F.cross_entropy(twin(batch.images), batch.labels[:, 0])).backward()
        plain.step()
    torch.testing.assert_close(learner.model.state_dict(), twin.state_dict())


def test_gradients_that_a_loss_leaves_behind_are_not_trained_on():
    torch.testing.assert_close(after_a_step(loss=f"{OWN}:after_an_attack"), after_a_step())


def test_a_pass_without_gradients_freezes_no_weight_in_bfloat16():
    looked, plain = (
        after_a_step(loss=f"{OWN}:{name}", precision="bfloat16", lr=1)
        for name in ("after_a_look", "cross_entropy")
    )
    torch.testing.assert_close(looked, plain)


def test_own_loss_takes_probabilities_too():
    batch, loss = random_batch(TASK), learner_of("efficient_capsnet")._loss
    whole = loss._own_loss_of(batch, batch.images, batch.labels[:, 0])
    soft = loss._own_loss_of(batch, batch.images, F.one_hot(batch.labels[:, 0], 10).float())
    torch.testing.assert_close(soft, whole)


def test_to_logits_gives_capsules_their_own_cross_entropy():
    torch.testing.assert_close(
        after_a_step("capsnet", loss=f"{OWN}:of_logits"),
        after_a_step("capsnet", options={"loss": "cross_entropy"}),
    )


def test_a_transform_is_drawn_for_each_object_and_reaches_the_decoder():
    batch = random_batch(replace(TASK, labels_per_image=2), size=3)
    before = batch.parts.clone()
    changed = BatchTransform(f"{OWN}:jitter")(batch)
    factors = changed.parts.sum((2, 3, 4)) / before.sum((2, 3, 4))
    assert len(factors.unique()) == 6 and torch.equal(batch.parts, before)
    assert torch.equal(changed.images, changed.parts.sum(1).clamp(max=1))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("torchvision.transforms:RandAugment", lambda image: image),
        (f"{OWN}:FOR_PICTURES", transforms.functional.to_pil_image),
    ],
)
def test_a_transform_that_wants_bytes_does_what_it_does_in_a_loader(name, given, channels):
    images = torch.randint(256, (48, channels, 12, 12), dtype=torch.uint8)
    batch = Batch(images / 255, torch.zeros(48, 1), images[:, None] / 255)
    with forked_generators(0):
        changed = BatchTransform(name)(batch).images
    with forked_generators(0), forked_generators(int(torch.randint(2**31, ()))):
        transform = make_transform(name)
        expected = torch.stack([transform(given(image)) for image in images])
    assert torch.equal(changed, expected if expected.is_floating_point() else expected / 255)


def test_two_views_of_an_object_are_transformed_alike():
    changed = BatchTransform(f"{OWN}:jitter")(random_batch(TASK, size=3))
    assert torch.equal(changed.other_view, changed.images.flip(-1))


@pytest.mark.parametrize(
    "training",
    [
        {"loss": "mixup", "label_smoothing": 0.1, "schedule": "cosine", "max_grad_norm": 0.2},
        {"loss": {"use": "adversarial", "steps": 1, "warm_up": 1}},
        {"loss": f"{OWN}:mixup", "transform": f"{OWN}:jitter"},
        {"optimizer": f"{OWN}:Quirky", "lr": 1, "transform": f"{OWN}:COMPOSED"},
        {"optimizer": {"use": "torch.optim:LBFGS", "max_iter": 2, "history_size": 3}},
        {"optimizer": f"{OWN}:slow_body", "schedule": "one_cycle"},
        *(
            {"optimizer": f"torch.optim:{name}"}
            for name in ("ASGD", "Adafactor", "Adagrad", "NAdam", "Rprop")
        ),
    ],
    ids=str,
)
def test_a_resumed_trial_ends_as_one_that_ran_straight(training):
    first = job(CAPSULES, **training)
    saved, straight = reports(first)
    assert straight.state == "complete", straight.reason
    trial = replace(first.trial, metrics=saved.evaluation.metrics)
    [resumed] = reports(replace(first, trial=trial, checkpoint=saved.checkpoint))
    assert resumed.state == "complete", resumed.reason
    assert resumed.files[WEIGHTS] == straight.files[WEIGHTS]
    clipped = [each.evaluation.metrics.get("train/clipped") for each in (resumed, straight)]
    assert clipped[0] == clipped[1]


def test_a_checkpoint_of_format_1_which_held_only_tensors_resumes_exactly():
    first = job()
    saved, straight = reports(first)
    tensors = safetensors.torch.load(saved.checkpoint)
    del tensors["optimizer/description"], tensors["clipped_steps"]
    trial = replace(first.trial, metrics=saved.evaluation.metrics)
    [resumed] = reports(replace(first, trial=trial, checkpoint=safetensors.torch.save(tensors)))
    assert resumed.files[WEIGHTS] == straight.files[WEIGHTS]


def test_a_transform_follows_the_seed_and_not_the_evaluations():
    once = weights(transform=f"{OWN}:jitter")
    assert weights(transform=f"{OWN}:jitter", eval_every=1) == once != weights()


@pytest.mark.parametrize(
    ("training", "reason"),
    [
        ({"loss": f"{OWN}:for_each_image"}, "but returned one of shape [16]"),
        ({"loss": f"{OWN}:a_number"}, "but returned a float"),
        ({"transform": f"{OWN}:casts"}, "but returned uint8 [1, 28, 28]"),
        ({"transform": f"{OWN}:broken"}, "Given a float tensor, it raised KeyError: 'mask' (own_"),
        ({"transform": {"use": "torchvision.transforms.v2:CenterCrop", "size": 9}}, "[1, 9, 9]"),
        (
            {
                "transform": {
                    "use": "torchvision.transforms.v2:Normalize",
                    "mean": [[0.5]],
                    "std": [[0.5]],
                }
            },
            "do any normalising inside the model",
        ),
    ],
)
def test_a_part_that_breaks_its_contract_is_named(training, reason):
    last = reports(job(CNN, **training))[-1]
    assert last.state == "failed" and reason in last.reason
    assert f"training.{next(iter(training))}: " in last.reason
