"""Parts that are frozen, unfrozen or in eval mode, and state that no optimiser trains."""

import copy
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import nn
from torch._subclasses import FakeTensorMode

from sweeper.errors import InputError
from sweeper.record.trials import WEIGHTS
from sweeper.vision.data.adversary import margin, slope
from sweeper.vision.models import registry
from sweeper.vision.spec.training_options import TrainingOptions
from sweeper.vision.task import Task
from sweeper.vision.training.checkpoints import save_state
from sweeper.vision.training.learner import Learner
from sweeper.vision.training.rehearsal import rehearse
from sweeper.vision.training.training_loss import FullBinaryLoss
from sweeper.vision.training.weights import build
from tests.models.support import needs_gpu, random_batch
from tests.parts.support import CPU, job, reports, resumed_exactly, sweep_of

TASK = Task(image_size=28)
ATTACK = {"use": "adversarial", "steps": 1}
CUTS = {
    "none": lambda body, images: body(images),
    "no_grad": torch.no_grad()(lambda body, images: body(images)),
    "inference": lambda body, images: torch.inference_mode()(body)(images).clone(),
    "detach": lambda body, images: body(images).detach(),
    "data": lambda body, images: body(images.data),
    "round": lambda body, images: body(images.round()),
    "numpy": lambda body, images: body(torch.from_numpy(images.detach().numpy())),
}


class Tuned(nn.Module):
    def __init__(self, frozen=True, resting="body", cut="none"):
        super().__init__()
        layers = nn.Conv2d(1, 2, 7, 7), nn.BatchNorm2d(2), nn.Dropout(), nn.Flatten()
        self.body, self.head, self.cut = nn.Sequential(*layers), nn.Linear(32, 10), cut
        self.body.requires_grad_(not frozen)
        parts = {"body": self.body, "norm": self.body[1], "layers": self.body[:], "all": self}
        parts.get(resting, nn.ReLU()).eval()

    def forward(self, images):
        return self.head(CUTS[self.cut](self.body, images))


class Settings(dict):
    __getattr__ = dict.__getitem__


class Thinning(Tuned):
    """Prunes itself and unfreezes its body, once, by a count that it keeps in Python."""

    def __init__(self):
        super().__init__()
        self.calls, self.settings = 0, Settings(draws=np.random.default_rng(0))
        self.register_buffer("kept", torch.ones(32, dtype=torch.bool))
        self.register_buffer("mask", torch.ones(32))
        self.register_buffer("seen", torch.tensor(0))

    def forward(self, images):
        if self.training:
            self.calls += 1
            self.seen += 1
            images = images * self.settings.draws.random()
            if self.calls == 2:
                self.kept[8:], self.mask[:2] = False, 0
                self.body.requires_grad_(True)
        return self.head(self.body(images) * self.kept * self.mask) * (1 + self.calls)


class Recurrent(nn.Module):
    def __init__(self, frozen=False):
        super().__init__()
        self.mix, self.head = nn.Linear(28, 28), nn.Linear(8, 10)
        self.lstm = nn.LSTM(28, 8, batch_first=True).requires_grad_(not frozen).train(not frozen)

    def forward(self, images):
        return self.head(self.lstm(self.mix(images[:, 0]))[0].mean(1))


def head_first(model, images, labels, progress):
    if progress >= 0.25:
        model.requires_grad_(True)
    return F.cross_entropy(model(images), labels)


def switches(model, images, labels):
    """As TRADES does around its attack."""
    model.eval()
    model.train()
    return F.cross_entropy(model(images), labels)


def freezes_once(model, images, labels, progress):
    if progress == 0:
        model.body.requires_grad_(False).eval()
    return F.cross_entropy(model(images), labels)


def binary(model, images, labels):
    return nn.BCELoss()(model(images).sigmoid(), F.one_hot(labels, 10).float())


class Ramped(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0
        self.register_buffer("scale", torch.ones(()))

    def forward(self, model, images, labels):
        self.calls += 1
        self.scale *= 0.5
        return F.cross_entropy(model(images) * self.calls + self.scale * torch.arange(10), labels)


RAMPED = Ramped()


def arm(name="Tuned", **options):
    return {"model": f"{__name__}:{name}", **options}


def built(name="Tuned", **options):
    torch.manual_seed(0)
    return registry.build(f"{__name__}:{name}", options, TASK)


def moved(first):
    """Which of the body's tensors a trial changes."""
    start = build(first.sweep, first.trial).state_dict()
    kept = safetensors.torch.load(resumed_exactly(first).files[WEIGHTS])
    changed = (key for key in kept if not torch.equal(kept[key], start[key]))
    return {key.removeprefix("module.body.") for key in changed if ".body." in key}


def test_weights_that_are_unfrozen_on_the_way_train_as_in_a_plain_loop():
    options = TrainingOptions(loss=f"{__name__}:head_first", epochs=1, lr=0.01)
    learner = Learner(built(), options, 4, CPU)
    twin, start = copy.deepcopy(learner.model.module), built().module.body[0].weight
    optimizer = torch.optim.Adam(twin.parameters(), 0.01)
    for step, batch in enumerate(random_batch(TASK, size=8) for _ in range(4)):
        learner.step(batch)
        optimizer.zero_grad()
        head_first(twin, batch.images, batch.labels[:, 0], step / 4).backward()
        optimizer.step()
    torch.testing.assert_close(learner.model.module.state_dict(), twin.state_dict())
    assert not torch.equal(twin.body[0].weight, start)


@pytest.mark.parametrize(
    ("options", "training"),
    [
        ({}, {"eval_every": 1, "weight_averaging": 0.9}),
        ({"resting": "all"}, {"loss": ATTACK}),
        ({"priors": {"poses": 3}}, {"loss": f"{__name__}:switches"}),
        ({}, {"optimizer": "schedulefree:AdamWScheduleFree"}),
        ({"frozen": False, "resting": "none"}, {"loss": f"{__name__}:freezes_once"}),
    ],
    ids=str,
)
def test_a_frozen_part_in_eval_mode_stays_as_it_is(options, training):
    assert moved(job(arm(**options), **training)) == set()


@pytest.mark.parametrize(
    ("options", "has_new_statistics"),
    [
        ({"frozen": False, "resting": "all"}, True),
        ({"frozen": False, "resting": "body"}, True),
        ({"frozen": False, "resting": "layers"}, True),
        ({"frozen": True, "resting": "none"}, True),
        ({"frozen": False, "resting": "norm"}, False),
    ],
)
def test_any_other_part_trains_unless_it_is_a_layer_singled_out(options, has_new_statistics):
    assert ("1.running_mean" in moved(job(arm(**options)))) == has_new_statistics


def test_the_average_is_scored_and_kept_with_the_trained_masks_and_counts():
    first = job(arm("Thinning"), weight_averaging=0.9)
    assert {"0.weight", "1.running_mean"} <= moved(first)
    kept = safetensors.torch.load(reports(first)[-1].files[WEIGHTS])
    assert [kept[f"module.{key}"].sum() for key in ("kept", "mask", "seen")] == [8, 30, 6]


def test_a_loss_object_resumes_with_its_state():
    resumed_exactly(job(arm(), loss=f"{__name__}:RAMPED"))


def test_a_checkpoint_whose_optimiser_had_no_frozen_weights_resumes_exactly():
    first = job(arm())
    saved, straight = reports(first)
    tensors = safetensors.torch.load(saved.checkpoint)
    optimizer = torch.optim.Adam((head := built().module.head).parameters(), fused=True)
    for index, weight in enumerate(head.parameters(), 4):
        names = ("step", "exp_avg", "exp_avg_sq")
        optimizer.state[weight] = {name: tensors[f"optimizer/{index}/{name}"] for name in names}
    old = {key: t for key, t in tensors.items() if key.startswith(("model/", "steps"))}
    old |= {f"optimizer/{key}": tensor for key, tensor in save_state(optimizer).items()}
    trial = replace(first.trial, metrics=saved.evaluation.metrics)
    [resumed] = reports(replace(first, trial=trial, checkpoint=safetensors.torch.save(old)))
    assert resumed.files[WEIGHTS] == straight.files[WEIGHTS]


@pytest.mark.parametrize("cut", ["no_grad", "inference", "detach", "data"])
def test_an_attack_gets_its_gradient_through_a_body_that_is_cut_off(cut):
    batch = random_batch(TASK)
    whole, through = (
        slope(built(cut=each).eval(), batch.images, batch.labels, margin) for each in ("none", cut)
    )
    assert whole[1].any()
    torch.testing.assert_close(through, whole)


@pytest.mark.parametrize("cut", ["round", "numpy"])
def test_adversarial_training_without_a_gradient_is_refused(cut):
    with pytest.raises(InputError, match=r"arms\.a: training\.loss: .* no gradient"):
        rehearse(sweep_of({"loss": ATTACK}, a=arm(cut=["none", cut])))
    assert "no gradient" in reports(job(arm(cut=cut), loss=ATTACK))[-1].reason


@pytest.mark.parametrize(
    ("keywords", "complaint"),
    [
        ({"epsilon": 8}, "epsilon: should be less than or equal to 1.*write 0.0314"),
        ({"epsilon": {"min": 0.1, "max": 4}}, "epsilon: should be less than or equal to 1"),
        ({"epsilon": 0.03, "step_size": 2}, "step_size: should be less than or equal to 1"),
        ({"epsilon": 1}, "epsilon: should be less than 1, the distance"),
        ({"epsilon": 128, "norm": "l2"}, "epsilon: should be less than 28.*write 0.5020"),
        (
            {"epsilon": [0.1, 2], "norm": ["l2", "linf"]},
            "epsilon: should be less than or equal to 1",
        ),
    ],
)
def test_an_epsilon_in_grey_levels_is_refused(keywords, complaint):
    with pytest.raises(InputError, match=complaint):
        rehearse(sweep_of({"loss": ATTACK | keywords}))


def test_cudnn_is_off_only_for_a_gradient_through_a_recurrent_layer_in_eval_mode():
    model, batch, seen = built("Recurrent"), random_batch(TASK), []
    model.module.lstm.register_forward_hook(lambda *_: seen.append(torch.backends.cudnn.enabled))
    model.train()(batch.images)
    slope(model.eval(), batch.images, batch.labels, margin)
    with torch.no_grad():
        model(batch.images)
    assert seen == [True, False, True]


def test_a_binary_loss_keeps_the_gradient_of_a_sure_mistake():
    logits = torch.tensor([9.0], dtype=torch.bfloat16, requires_grad=True)
    with FullBinaryLoss():
        loss = nn.BCELoss()(logits.sigmoid(), torch.zeros(1))
    loss.backward()
    assert loss.item() == pytest.approx(9, 1e-3) and logits.grad.item() == pytest.approx(1, 1e-2)


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs a build of torch with CUDA")
def test_cudas_autocast_takes_a_binary_loss():
    """Fake tensors go through the real autocast, without a card."""
    with FakeTensorMode(), ExitStack() as undo:
        undo.callback(torch.set_autocast_enabled, "cuda", False)
        torch.set_autocast_enabled("cuda", True)
        shares = torch.empty(3, device="cuda")
        with pytest.raises(RuntimeError, match="unsafe to autocast"):
            F.binary_cross_entropy(shares, shares)
        with FullBinaryLoss():
            assert F.binary_cross_entropy(shares.bfloat16(), shares).dtype == torch.float32


@needs_gpu
@pytest.mark.parametrize(
    ("frozen", "loss"), [(False, ATTACK), (True, None), (True, f"{__name__}:binary")]
)
def test_a_gpu_takes_recurrent_layers_in_eval_mode_and_a_binary_loss(frozen, loss):
    options, cuda = TrainingOptions(loss=loss, precision="bfloat16"), torch.device("cuda")
    learner = Learner(built("Recurrent", frozen=frozen), options, 4, cuda)
    assert learner.step(random_batch(TASK, device="cuda")).isfinite()
