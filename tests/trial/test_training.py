import io
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from sweeper.record.trials import PREDICTIONS, WEIGHTS, Trial
from sweeper.runtime.running import run_assignment
from sweeper.spec.resolve import resolve
from sweeper.trainer import Assignment, Host
from sweeper.vision import data
from sweeper.vision.layers.kernels import compiled
from sweeper.vision.models import registry
from sweeper.vision.spec.training_options import TrainingOptions
from sweeper.vision.training.learner import Learner
from sweeper.vision.training.scoring import score
from sweeper.vision.training.weights import load_model
from tests.models.support import needs_gpu
from tests.support import tiny_spec, toy_arm

DATA = {"train": "mnist-sample", "train_size": 128, "score_size": 48}
CAPSULES = {"model": "capsnet", "depth": 2, "width": 4, "primary_types": 2, "routing": "random"}
CNN = {"model": "cnn", "depth": 2, "width": 4, "dense": 8, "dropout": 0.3}
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def digits():
    return data.load(data.DataOptions.parse(DATA))


def job(arm=CNN, seed=7, **training):
    training = {"epochs": 3, "batch_size": 32} | training
    sweep = resolve(tiny_spec(data=DATA, arms={"a": arm}, training=training))
    return Assignment(sweep, Trial("a", 0, "search", "id", {}, 0, seed))


@pytest.mark.parametrize("arm", [CNN, CAPSULES], ids=["cnn", "capsules"])
@pytest.mark.parametrize(
    "training",
    [
        {"schedule": "one_cycle", "augment": {"rotation": True, "erasure": True}},
        {"optimizer": "adamw", "weight_decay": 0.1, "weight_averaging": 0.9, "eval_every": 3},
        {"optimizer": "sgd", "schedule": "exponential", "lr": 0.05},
        {"balance": "weights"},
        {"balance": "sampling"},
    ],
    ids=["adam", "adamw", "sgd", "weighted", "sampled-evenly"],
)
def test_a_resumed_trial_ends_with_the_same_weights(digits, arm, training):
    first = job(arm, **training)
    straight = list(run_assignment(first, Host(1, 0, digits)))
    saved = next(report for report in straight if report.checkpoint)
    trial = replace(first.trial, metrics=saved.evaluation.metrics)
    resumed = list(
        run_assignment(replace(first, trial=trial, checkpoint=saved.checkpoint), Host(1, 0, digits))
    )
    assert straight[-1].state == "complete", straight[-1].reason
    assert resumed[-1].files[WEIGHTS] == straight[-1].files[WEIGHTS]
    assert [r.evaluation.step for r in resumed] == [
        r.evaluation.step for r in straight if r.evaluation.step > 128
    ]


def test_a_trial_with_compiled_kernels_says_so_and_resumes_exactly(digits):
    arm, training = {"model": "capsnet"}, {"epochs": 2, "weight_averaging": 0.9}
    test_a_resumed_trial_ends_with_the_same_weights(digits, arm, training)
    tag = final(job(arm, epochs=0), digits).environment["compiled_kernels"]
    assert (tag == "on") == compiled.is_available()
    assert "compiled_kernels" not in final(job(CNN | {"width": 3}, epochs=0), digits).environment


def final(training_job, digits):
    return list(run_assignment(training_job, Host(1, 0, digits)))[-1]


def test_weights_follow_the_seed_and_not_the_evaluations(digits):
    weights = final(job(), digits).files[WEIGHTS]
    assert final(job(eval_every=1), digits).files[WEIGHTS] == weights
    assert final(job(seed=8), digits).files[WEIGHTS] != weights


def test_metrics_and_predictions_belong_to_the_stored_weights(digits):
    tested = replace(job(lr=0.02, weight_averaging=0.8), scores_test=True)
    report = final(tested, digits)
    model = load_model(tested.sweep, tested.trial, report.files[WEIGHTS])
    stored = np.load(io.BytesIO(report.files[PREDICTIONS]))
    for name, scored in digits.scored.items():
        top = model(scored.images / 255).topk(scored.labels.shape[1]).indices
        right = [
            set(a) == set(b) for a, b in zip(top.tolist(), scored.labels.tolist(), strict=True)
        ]
        assert report.evaluation.metrics[name] == sum(right) / len(right)
        assert stored[f"{name}/predicted"].tolist() == top.tolist()


def test_test_is_left_alone_unless_asked_for(digits):
    assert not [name for name in final(job(), digits).evaluation.metrics if "test" in name]


def test_a_pair_counts_only_when_both_digits_are_right():
    labels = torch.tensor([[1, 2], [2, 1], [1, 3], [0, 3]])
    pairs = data.ScoredSet(torch.zeros(4, 1, 1, 1, dtype=torch.uint8), labels, torch.arange(4))
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(1, 4))
    model[1].bias.data = torch.tensor([0.0, 3.0, 2.0, 1.0])
    assert score(model, {"val/pairs": pairs}, "val")["val/pairs"].accuracy == 0.5


def test_stop_at_records_whether_it_was_reached(digits):
    early = final(job(stop_at=0.01, eval_every=2), digits)
    assert (early.state, early.evaluation.step) == ("complete", 64)
    assert early.evaluation.metrics["train/reached_stop_at"] == 1
    never = final(job(stop_at=1), digits).evaluation
    assert (never.step, never.metrics["train/reached_stop_at"]) == (384, 0)


@pytest.mark.parametrize(
    ("fault", "state", "reason"),
    [
        ("nan", "diverged", "the loss was nan by step 8"),
        ("raise", "failed", "ValueError: the model tripped"),
        ("memory", "failed", "out of memory"),
    ],
)
def test_a_models_fault_ends_its_trial_with_the_reason(digits, fault, state, reason):
    report = final(job(toy_arm(fault=fault)), digits)
    assert report.state == state
    assert report.reason.startswith(reason)


def test_schedules():
    cycle = TrainingOptions(lr=1, epochs=10, schedule="one_cycle")
    rates = [cycle.learning_rate(step, 10) for step in range(100)]
    assert (rates[0], rates[30]) == pytest.approx((0.04, 1))
    assert rates[:31] == sorted(rates[:31])
    assert rates[30:] == sorted(rates[30:], reverse=True)
    assert 0 < rates[-1] < 1e-3
    decay = TrainingOptions(lr=1, schedule="exponential", lr_decay=0.5)
    assert decay.learning_rate(20, 10) == 0.25


def learner_and_batches(digits, device, **training):
    model = registry.build("capsnet", {"depth": 2, "reconstruction": "conditional"}, digits.task)
    learner = Learner(model, TrainingOptions.parse(training), 4, torch.device(device))
    return learner, digits.to(device).train.batches(32, 0, data.Augment(rotation=True))


def test_a_step_neither_reads_a_value_nor_strays_from_its_device(digits):
    learner, batches = learner_and_batches(digits, "meta", weight_averaging=0.9)
    assert [learner.step(batch).device.type for batch in batches] == ["meta"] * 4


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_bfloat16_follows_float32(digits, device):
    losses = {}
    for precision in ("float32", "bfloat16"):
        torch.manual_seed(0)
        learner, batches = learner_and_batches(digits, device, precision=precision)
        losses[precision] = [learner.step(batch).item() for batch in batches]
    assert losses["bfloat16"] != losses["float32"]
    assert losses["bfloat16"] == pytest.approx(losses["float32"], rel=0.05)


def test_scoring_shrinks_its_batch_to_fit_the_device(digits):
    class Cramped(torch.nn.Sequential):
        room = 5

        def forward(self, images):
            if len(images) > self.room:
                raise torch.OutOfMemoryError
            return super().forward(images)

    roomy = registry.build_model("cnn")
    cramped, whole = (score(model, digits.scored, "val") for model in (Cramped(roomy), roomy))
    assert all(torch.equal(cramped[name].predicted, whole[name].predicted) for name in whole)
    Cramped.room = 0
    with pytest.raises(torch.OutOfMemoryError):
        score(Cramped(roomy), digits.scored, "val")


def test_every_trial_of_a_worker_is_compiled(digits, monkeypatch):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    monkeypatch.setattr(torch._dynamo.config, "recompile_limit", 1)
    for trials, width in enumerate((2, 3), start=1):
        model = registry.build_model("cnn", depth=1, width=width)
        learner = Learner(model, TrainingOptions(compile=True), 1, CPU)
        assert learner.step(next(digits.train.batches(4, 0))).isfinite()
        assert len(graphs) == trials


def test_without_a_compiler_a_compiled_trial_trains_plainly_and_says_so(digits, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    *_, plain = run_assignment(job(epochs=1), Host(1, 0, digits))
    *_, asked = run_assignment(job(epochs=1, compile=True), Host(1, 0, digits))
    assert asked.state == "complete" and asked.files[WEIGHTS] == plain.files[WEIGHTS]
    assert "no C++ compiler" in asked.notice and not plain.notice
