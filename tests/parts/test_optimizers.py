"""Optimisers that ask more than `step()` train as they do in a plain PyTorch loop."""

import copy
from typing import NamedTuple

import pytest
import schedulefree
import timm.optim
import torch
import torch.nn.functional as F
from torch import nn

from sweeper.errors import InputError
from sweeper.record.trials import WEIGHTS
from sweeper.user_code import import_reference
from sweeper.vision.models import registry
from sweeper.vision.spec.training_options import TrainingOptions
from sweeper.vision.task import Task
from sweeper.vision.training.learner import Learner
from tests.models.support import random_batch
from tests.parts.support import CPU, job, reports, resumed_exactly

TASK = Task(image_size=28)
MODEL = {"model": f"{__name__}:small"}


def small(frozen=False):
    body = nn.Sequential(nn.Conv2d(1, 2, 7, 7, bias=False), nn.BatchNorm2d(2), nn.Tanh())
    return nn.Sequential(
        body.requires_grad_(not frozen), nn.Dropout(0.2), nn.Flatten(), nn.Linear(32, 10)
    )


class Uphill(torch.optim.Optimizer):
    """SAM as it is usually written: the state of the inner optimiser is in no `state_dict()`."""

    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})
        self.inner = torch.optim.Adam(self.param_groups, lr)
        self.param_groups = self.inner.param_groups

    @torch.no_grad()
    def step(self, closure=None):
        weights = self.param_groups[0]["params"]
        moves = [0.05 * weight.grad.sign() for weight in weights]
        torch._foreach_add_([weight.data for weight in weights], moves)
        self.zero_grad()
        with torch.enable_grad():
            closure()
        torch._foreach_sub_(weights, moves)
        self.inner.step()


class AsksFirst(Uphill):
    def step(self, closure=None):
        self.zero_grad(set_to_none=False)
        closure()
        super().step(closure)


class Curved(torch.optim.SGD):
    """Of second order, without saying so."""

    def step(self):
        weights = self.param_groups[0]["params"]
        length = sum(weight.grad.square().sum() for weight in weights)
        for weight, bend in zip(weights, torch.autograd.grad(length, weights), strict=True):
            weight.grad = weight.grad.detach() + 0.1 * bend
        super().step()


class Forwards:
    def __init__(self, parameters, lr):
        self.inner = Uphill(parameters, lr)

    def __getattr__(self, name):
        return getattr(self.inner, name)

    def step(self, *arguments, **keywords):
        return self.inner.step(*arguments, **keywords)


def lookahead(parameters, lr):
    return timm.optim.Lookahead(torch.optim.Adam(parameters, lr), k=2)


def wrapped(parameters, lr):
    return schedulefree.ScheduleFreeWrapper(torch.optim.SGD(parameters, lr))


def free_and_ahead(parameters, lr):
    return timm.optim.Lookahead(schedulefree.AdamWScheduleFree(parameters, lr), k=2)


def lbfgs(parameters, lr):
    return torch.optim.LBFGS(parameters, lr, max_iter=3)


def once(optimizer, closure):
    closure()
    optimizer.step()


def before_and_within(optimizer, closure):
    closure()
    optimizer.step(closure)


def within(optimizer, closure):
    optimizer.step(closure)


def with_graph(optimizer, closure):
    closure(create_graph=True)
    optimizer.step()


LOOPS = {
    "schedulefree:AdamWScheduleFree": once,
    "schedulefree:SGDScheduleFree": once,
    f"{__name__}:wrapped": once,
    f"{__name__}:lookahead": once,
    "timm.optim:Lion": once,
    f"{__name__}:Uphill": before_and_within,
    f"{__name__}:Forwards": before_and_within,
    f"{__name__}:AsksFirst": within,
    f"{__name__}:lbfgs": within,
    "timm.optim:Adahessian": with_graph,
    f"{__name__}:Curved": with_graph,
}


def learner_of(optimizer, **options):
    torch.manual_seed(0)
    model = registry.build(MODEL["model"], options, TASK)
    return Learner(model, TrainingOptions(optimizer=optimizer, lr=0.02), 4, CPU)


@pytest.mark.filterwarnings("ignore:Using backward")
@pytest.mark.parametrize("name", LOOPS)
def test_it_trains_and_is_scored_as_in_a_plain_loop(name):
    learner = learner_of(name)
    twin = copy.deepcopy(learner.model.module)
    optimizer = import_reference(name)(list(twin.parameters()), lr=0.02)
    getattr(optimizer, "train", lambda: None)()
    batches = [random_batch(TASK, size=8) for _ in range(4)]
    for seed, batch in enumerate(batches):

        def closure(batch=batch, create_graph=False):
            optimizer.zero_grad()
            loss = F.cross_entropy(twin(batch.images), batch.labels[:, 0])
            loss.backward(create_graph=create_graph)
            return loss

        torch.manual_seed(seed)
        learner.step(batch)
        torch.manual_seed(seed)
        LOOPS[name](optimizer, closure)
    torch.testing.assert_close(learner.model.module.state_dict(), twin.state_dict())
    if hasattr(optimizer, "eval"):
        optimizer.eval()
        torch.optim.swa_utils.update_bn([batch.images for batch in batches], twin)
    with learner.scoring(batches) as model:
        torch.testing.assert_close(model(batches[0].images), twin.eval()(batches[0].images))


@pytest.mark.parametrize(
    "name", [*LOOPS, f"{__name__}:free_and_ahead", "schedulefree:AdamWScheduleFreeClosure"]
)
def test_it_resumes_exactly(name):
    resumed_exactly(job(MODEL, optimizer=name, lr=0.02, schedule="cosine"))


def test_switching_an_optimiser_for_evaluations_leaves_no_trace():
    free = {"optimizer": "schedulefree:AdamWScheduleFree", "lr": 0.02}
    often, seldom = (reports(job(MODEL, eval_every=n, **free))[-1] for n in (1, 100))
    assert often.files[WEIGHTS] == seldom.files[WEIGHTS]


def test_a_closure_sees_the_batch_of_its_step_again():
    model, seen = registry.build(MODEL["model"], {}, TASK), []
    options = TrainingOptions(optimizer=f"{__name__}:Uphill", loss={"use": "mixup", "alpha": 5})
    model.module.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    Learner(model, options, 4, CPU).step(random_batch(TASK, size=8))
    assert len(seen) == 2 and torch.equal(*seen)


class DecaysAll(torch.optim.SGD):
    """Like Muon, it takes a missing gradient for zero."""

    def __init__(self, params, lr):
        super().__init__(params, lr, weight_decay=0.1)

    def step(self):
        for weight in self.param_groups[0]["params"]:
            weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
        super().step()


def test_frozen_weights_stay_as_they_are_under_an_optimiser_that_would_decay_them():
    learner = learner_of(f"{__name__}:DecaysAll", frozen=True)
    before = [weight.clone() for weight in learner.model.parameters()]
    learner.step(random_batch(TASK))
    for weight, old in zip(learner.model.parameters(), before, strict=True):
        assert torch.equal(weight, old) != weight.requires_grad


class Tally(NamedTuple):
    steps: int


class Tallying(nn.Sequential):
    def __init__(self):
        super().__init__(*small())
        self.tally = Tally(0)

    def forward(self, images):
        self.tally = Tally(self.tally.steps + self.training)
        return super().forward(images) * (1 + self.tally.steps / 100)


def test_a_model_that_keeps_a_named_tuple_resumes_exactly():
    resumed_exactly(job({"model": f"{__name__}:Tallying"}))


def test_an_optimiser_that_trips_over_frozen_weights_is_given_the_others():
    learner, batch = learner_of(f"{__name__}:Uphill", frozen=True), random_batch(TASK)
    assert learner.step(batch).isfinite()
    learner.model.requires_grad_(True)
    with pytest.raises(InputError, match="a weight was unfrozen"):
        learner.step(batch)
