"""The best epoch, rates for parts of a model, and torch's schedulers."""

import copy
from collections import OrderedDict
from dataclasses import replace

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import lr_scheduler

from sweeper.errors import InputError
from sweeper.record.trials import PREDICTIONS, WEIGHTS
from sweeper.spec.configs import Configs
from sweeper.spec.resolve import reading, resolve
from sweeper.trainer import Report
from sweeper.verdict.audit import audit
from sweeper.vision.models import registry
from sweeper.vision.spec.training_options import TrainingOptions
from sweeper.vision.task import Task
from sweeper.vision.training.learner import Learner
from sweeper.vision.training.rehearsal import rehearse
from sweeper.vision.training.weights import build, serialise
from tests.models.support import random_batch
from tests.parts.support import CAPSULES, CNN, CPU, job, reports, resumed_exactly, sweep_of
from tests.support import tiny_spec

TASK = Task(image_size=28)
MODEL = {"model": f"{__name__}:small"}
TORCH = "torch.optim.lr_scheduler"


def small(classes):
    stem = nn.Sequential(nn.Conv2d(1, 2, 7, 7), nn.BatchNorm2d(2), nn.Flatten())
    neck = nn.Sequential(nn.Linear(32, 8), nn.Tanh(), nn.Linear(8, 8))
    return nn.Sequential(OrderedDict(stem=stem, neck=neck, fc=nn.Linear(8, classes)))


def warm_then_cosine(optimizer, total_steps, warm=3):
    first = lr_scheduler.LambdaLR(optimizer, lambda step: (step + 1) / warm)
    then = lr_scheduler.CosineAnnealingLR(optimizer, total_steps - warm)
    return lr_scheduler.SequentialLR(optimizer, [first, then], [warm])


EPOCHS, STEPS, RATES = 4, 3, [0.02, 0.005, 0.05]
SCORES = [0.5, 0.4, 0.6, 0.6]
SCHEDULERS = [
    # The name, the spec's keywords, those that a plain loop adds, and whether it steps by batch.
    ("StepLR", {"step_size": 2, "gamma": 0.5}, {}, False),
    ("StepLR", {"step_size": 2, "gamma": 0.5, "every": "step"}, {}, True),
    ("MultiStepLR", {"milestones": [1, 3]}, {}, False),
    ("ExponentialLR", {"gamma": 0.7}, {}, False),
    ("ConstantLR", {"total_iters": 2}, {}, False),
    ("LinearLR", {}, {"total_iters": EPOCHS}, False),
    ("PolynomialLR", {"power": 2}, {"total_iters": EPOCHS}, False),
    ("CosineAnnealingLR", {}, {"T_max": EPOCHS}, False),
    ("CosineAnnealingLR", {"every": "step"}, {"T_max": EPOCHS * STEPS}, True),
    ("CosineAnnealingWarmRestarts", {"T_0": 2}, {}, False),
    ("CyclicLR", {"base_lr": 1e-3, "step_size_up": 2}, {"max_lr": RATES}, True),
    ("OneCycleLR", {}, {"max_lr": RATES, "total_steps": EPOCHS * STEPS}, True),
    ("ReduceLROnPlateau", {"patience": 0}, {"mode": "max"}, False),
    ("warm_then_cosine", {"warm": 4}, {"total_steps": EPOCHS * STEPS}, True),
]


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
@pytest.mark.parametrize(("name", "given", "added", "by_step"), SCHEDULERS)
def test_schedulers_and_parts_match_a_plain_loop_though_resumed_at_each_epoch(
    name, given, added, by_step, optimizer
):
    torch.manual_seed(0)
    batch, start = random_batch(TASK, size=8), registry.build(MODEL["model"], {}, TASK)
    plain = copy.deepcopy(start.module)
    plain.stem.requires_grad_(False).eval()
    parts = zip((plain.neck[0], plain.neck[2], plain.fc), RATES, strict=True)
    groups = [{"params": part.parameters(), "lr": rate} for part, rate in parts]
    kind, extra = (
        (torch.optim.SGD, {"momentum": 0.9}) if optimizer == "sgd" else (torch.optim.Adam, {})
    )
    stepper = kind(groups, fused=True, **extra)
    maker = getattr(lr_scheduler, name, warm_then_cosine)
    scheduler = maker(stepper, **{k: v for k, v in given.items() if k != "every"}, **added)
    for score in SCORES:
        for _ in range(STEPS):
            stepper.zero_grad()
            F.cross_entropy(plain(batch.images), batch.labels[:, 0]).backward()
            stepper.step()
            if by_step:
                scheduler.step()
        if not by_step:
            scheduler.step(*[score] * (name == "ReduceLROnPlateau"))

    options = TrainingOptions(
        epochs=EPOCHS,
        lr=RATES[0],
        optimizer=optimizer,
        part_lr={"stem": 0, "neck/2": RATES[1], "head": RATES[2]},
        schedule={"use": f"{maker.__module__}:{name}", **given},
    )
    state = None
    for score in SCORES:
        learner = Learner(copy.deepcopy(start), options, STEPS, CPU, goal="max")
        if state:
            learner.restore(safetensors.torch.load(state))
        for _ in range(STEPS):
            learner.step(batch)
        learner.scores.append(score)
        state = serialise(learner.state())
    torch.testing.assert_close(
        learner.model.module.state_dict(), plain.state_dict(), rtol=0, atol=0
    )


def test_a_built_in_schedule_scales_every_part():
    options = TrainingOptions(lr=0.1, schedule="cosine", epochs=1, part_lr={"body": 0.01})
    learner = Learner(registry.build(MODEL["model"], {}, TASK), options, 2, CPU)
    learner.advance()
    numbers = learner.advance()
    assert [numbers["lr0"], numbers["lr1"]] == pytest.approx([0.005, 0.05])


def by_objective(planned, objective):
    sweep = resolve(planned.sweep.as_spec() | {"objective": objective})
    return replace(planned, sweep=sweep, scores_test=True)


@pytest.mark.parametrize(
    ("arm", "objective", "pick", "training"),
    [
        (MODEL, "val/clean", max, {"lr": 0.2}),
        (MODEL, "val/clean/log_loss", min, {"lr": 0.5, "weight_averaging": 0.1}),
        (CNN, "val/clean/balanced_accuracy", max, {"lr": 0.2}),
    ],
)
def test_the_best_epoch_is_the_one_that_is_scored_tested_and_kept(arm, objective, pick, training):
    def run(**more):
        return reports(by_objective(job(arm, **training, **more), objective))

    curve = [report.evaluation.metrics[objective] for report in run(epochs=12)]
    epochs = next(n for n in range(3, 13) if curve[n - 1] != pick(curve[:n]))
    best = curve.index(pick(curve[:epochs])) + 1
    kept, short = run(epochs=epochs, keep="best", eval_every=2)[-1], run(epochs=best)[-1]
    assert kept.evaluation.metrics["train/kept_epoch"] == best
    scores = {m: v for m, v in short.evaluation.metrics.items() if m.startswith(("val/", "test/"))}
    assert "test/clean" in scores and scores.items() <= kept.evaluation.metrics.items()
    assert all(hash(kept.files[name]) == hash(short.files[name]) for name in (WEIGHTS, PREDICTIONS))


@pytest.mark.parametrize("arm", [MODEL, CAPSULES])
def test_patience_stops_and_every_checkpoint_resumes_exactly(arm):
    plateau = {"use": f"{TORCH}:ReduceLROnPlateau", "patience": 0, "factor": 0.5}
    planned = job(arm, epochs=30, lr=0.1, patience=2, schedule=plateau, part_lr={"stem": 0.01})
    *running, last = reports(planned)
    assert len(running) + 1 == last.evaluation.metrics["train/kept_epoch"] + 2 < 30
    for saved in running[-3:]:
        trial = replace(planned.trial, metrics=saved.evaluation.metrics)
        resumed = reports(replace(planned, trial=trial, checkpoint=saved.checkpoint))[-1]
        assert hash(resumed.files[WEIGHTS]) == hash(last.files[WEIGHTS])
        assert resumed.evaluation.step == last.evaluation.step
        for metric in ("train/loss", "train/kept_epoch", "val/clean"):
            assert resumed.evaluation.metrics[metric] == last.evaluation.metrics[metric]


@pytest.mark.parametrize("arm", [MODEL, CNN | {"norm": "batch", "priors": {"poses": 3}}])
def test_a_frozen_part_keeps_its_weights_and_statistics(arm):
    planned = job(arm, part_lr={"stem": 0}, weight_decay=0.1, weight_averaging=0.9)
    before = build(planned.sweep, planned.trial).state_dict()
    after = safetensors.torch.load(resumed_exactly(planned).files[WEIGHTS])
    same = {key for key in before if torch.equal(before[key], after[key])}
    assert same == {key for key in before if "stem." in key}
    assert any("running_mean" in key for key in same)


def test_rates_and_keywords_are_searched_and_survive_a_round_trip():
    training = {
        "part_lr": {
            "neck.0": {"min": 1e-4, "max": 1e-2, "log": True},
            "stem": {"vary": ["none", 0]},
        },
        "schedule": {"use": f"{TORCH}:StepLR", "step_size": [1, 2], "every": ["step", "epoch"]},
    }
    sweep = sweep_of(training, a=MODEL, b=MODEL | {"training": {"part_lr": "none"}})
    assert list(sweep.contestants) == ["a[part_lr.stem=none]", "a[part_lr.stem=0.0]", "b"]
    schedule = {"training.schedule.step_size", "training.schedule.every"}
    assert set(sweep.arm("b").searched) == schedule
    assert set(sweep.contestants["a[part_lr.stem=0.0]"].searched) - schedule == {
        "training.part_lr.neck/0"
    }
    assert resolve(sweep.as_spec()).as_spec() == sweep.as_spec()
    assert not rehearse(sweep, thorough=True).warnings


def test_options_that_change_nothing_make_no_new_config():
    def identity(**training):
        return Configs(sweep_of(training), "a").identify({})

    assert identity() == identity(keep="last", part_lr={"stem": "none"}) != identity(keep="best")
    assert identity(patience=2) == identity(patience=2, keep="best")


@pytest.mark.parametrize(
    ("training", "complaint"),
    [
        ({"part_lr": {"nec": 0.1}}, "no part 'nec'. Did you mean 'neck'? It has stem, neck, fc."),
        ({"part_lr": {"neck.1": ["none", 0]}}, "It has neck.0, neck.2."),
        ({"part_lr": {"head": 0, "body": 0}}, "freezes the whole model"),
        ({"part_lr": {"fc": -1}}, "part_lr.fc: should be greater than or equal to 0"),
        ({"part_lr": {"fc": False}}, "part_lr.fc: give a rate"),
        ({"patience": 2, "stop_at": 0.9}, "needs `keep: last`"),
        ({"schedule": "StepLR"}, f"Write `{TORCH}:StepLR`"),
        ({"schedule": f"{TORCH}:StepLR"}, "step_size: this key is required"),
        ({"schedule": {"use": "cosine", "eta_min": 0}}, "takes no keywords"),
        ({"schedule": {"use": f"{TORCH}:OneCycleLR", "max_lr": 1}}, "write this as `training.lr`"),
        ({"schedule": f"{TORCH}:OneCycleLR", "momentum": 0.5}, "sets the momentum itself"),
        ({"schedule": {"use": f"{TORCH}:LinearLR", "start_factor": 2}}, "raised ValueError"),
        ({"schedule": {"use": f"{TORCH}:LinearLR", "every": 2}}, "should be step or epoch"),
        ({"schedule": {"use": f"{TORCH}:ReduceLROnPlateau", "mode": "min"}}, "passes this itself"),
        ({"schedule": {"use": f"{TORCH}:ReduceLROnPlateau", "every": "step"}}, "of each epoch"),
    ],
)
def test_mistakes_are_refused_before_any_trial(training, complaint):
    with pytest.raises(InputError) as raised:
        rehearse(sweep_of(training, a=MODEL))
    assert complaint in str(raised.value)


BUILT_FOR = []


def for_imagenet(**keywords):
    BUILT_FOR.append(keywords.get("num_classes", 1000))
    return small(BUILT_FOR[-1])


def test_one_command_measures_a_model_once_and_remembers_that_it_takes_the_classes():
    arm = {"model": f"{__name__}:for_imagenet"}
    with reading(tiny_spec()):
        sweep = sweep_of(a=arm)
        Configs(sweep, "a").costs({})
        assert BUILT_FOR == [1000, 10]
        rehearse(sweep)
    assert BUILT_FOR.count(1000) == 1


def test_a_searched_rate_that_no_weight_takes_is_noticed():
    sweep = sweep_of({"lr": [0.1, 0.2], "part_lr": {"head": 0.1, "body": 0}})
    assert "leaves no weight" in rehearse(sweep).warnings[0]


@pytest.mark.parametrize(
    "advantage",
    [
        {"keep": "best"},
        {"patience": 3},
        {"part_lr": {"head": [0.1, 0.01]}},
        {"schedule": f"{TORCH}:ReduceLROnPlateau"},
    ],
)
def test_the_audit_notices_an_advantage_that_only_one_arm_has(advantage):
    def unequal(sweep):
        return [each.message for each in audit(sweep) if each.code == "unequal-options"]

    [message] = unequal(sweep_of(a=CNN, b=CNN | {"training": advantage}))
    assert next(iter(advantage)) in message
    assert not unequal(sweep_of(advantage, a=CNN, b=CNN))


def test_a_report_is_cheap_to_format_however_large_the_model():
    report = Report(checkpoint=bytes(10_000), files={WEIGHTS: bytes(10_000)})
    assert len(repr(report)) < 1_000
