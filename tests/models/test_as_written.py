"""What trains in plain PyTorch trains here, and what would spoil a contest is named."""

import copy
import re
from dataclasses import replace

import pytest
import torch
from torch.profiler import profile

from sweeper.errors import InputError, UnbuildableError
from sweeper.record.trials import WEIGHTS, Trial
from sweeper.runtime.running import run_assignment
from sweeper.spec.resolve import resolve
from sweeper.trainer import Assignment, Host, Rehearsal
from sweeper.vision import data
from sweeper.vision.models import registry
from sweeper.vision.models.costs import measure
from sweeper.vision.task import Task
from sweeper.vision.training.rehearsal import rehearse
from sweeper.vision.training.rehearsal.configs import Arm, Config
from sweeper.vision.training.scoring import score
from sweeper.vision.training.weights import load_model
from tests.models import as_written
from tests.support import tiny_spec

CPU = torch.device("cpu")
TASK = Task(image_size=12, classes=4)


def named(model):
    return f"tests.models.as_written:{model}"


def sweep_of(model, **options):
    return resolve(tiny_spec(arms={"mine": {"model": named(model), **options}}))


def checked(sweep, begun=()):
    return rehearse(sweep, begun, thorough=True)


def staged(model, **values):
    return Config(sweep_of("Plain").with_facts(task=TASK), named(model), values)


@pytest.mark.parametrize(
    "name",
    [
        "Views",
        "Squeezes",
        "NormalisesInPlace",
        "TwoHeads",
        "Named",
        "FreezesItsNorms",
        "GrowsItsHead",
        "lazy",
        "builder",
    ],
)
def test_it_trains_and_scores_at_any_batch_size(name):
    config = staged(name)
    with config.built() as model:
        learner, before = config.learner(model), copy.deepcopy(model.state_dict())
        for count in (1, 2, 3):
            learner.step(config.batch(count))
        assert all((before[key] != value).any() for key, value in model.state_dict().items())
        images = config.images(3).as_strided((3, 1, 12, 12), (144, 1, 12, 1))  # channels last
        whole = model.eval()(images)
        torch.testing.assert_close(torch.cat([model(part) for part in images.split(1)]), whole)
        assert torch.equal(images, config.images(3))


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_a_normalised_weight_can_be_averaged():
    assert checked(sweep_of("weight_normed", training={"weight_averaging": 0.9})) == Rehearsal(
        [], []
    )


@pytest.mark.parametrize("name", ["Draws", "OddState"])
def test_it_resumes_and_loads_exactly(name):
    sweep = sweep_of(name, training={"lr": 0.01})
    digits = data.load(data.DataOptions.parse(sweep.data))
    job = Assignment(sweep, Trial("mine", 0, "search", "id", {}, 0, seed=7))
    first, last = run_assignment(job, Host(1, 0, digits))
    cut = replace(job.trial, metrics=first.evaluation.metrics)
    [resumed] = run_assignment(
        replace(job, trial=cut, checkpoint=first.checkpoint), Host(1, 0, digits)
    )
    assert resumed.files[WEIGHTS] == last.files[WEIGHTS]
    loaded = load_model(sweep, job.trial, last.files[WEIGHTS])
    accuracy = score(loaded, digits.scored, "val")["val/clean"].accuracy
    assert accuracy == last.evaluation.metrics["val/clean"]


def test_no_made_up_image_reaches_the_model_that_is_trained():
    assert registry.build(named("StartsFromData"), {}, TASK).module.mean is None


def test_a_trial_never_trains_a_layer_that_the_next_one_gets():
    config, before = staged("shares_a_backbone"), as_written.BACKBONE.layer.weight.clone()
    assert config.costs().params == 145 * 4
    with config.built() as model:
        config.learner(model).step(config.batch(2))
    assert torch.equal(as_written.BACKBONE.layer.weight, before)
    assert as_written.BACKBONE.layer.weight.requires_grad


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Softmax", {}),
        ("Lengths", {"scores_are": "lengths"}),
        ("Lengths", {"scores_are": "lengths", "loss": "margin"}),
    ],
)
def test_a_last_softmax_or_squash_changes_no_loss(name, options):
    losses = []
    for config in (staged(name, **options), staged("Plain", **options | {"scores_are": "logits"})):
        with config.built() as model:
            learner = config.learner(model)
            losses.append([learner.step(config.batch(4)).item() for _ in range(3)])
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


def test_logits_are_not_taken_for_lengths():
    with pytest.raises(InputError, match="lengths lie from 0 to 1"):
        sweep_of("Plain", scores_are="lengths")


@pytest.mark.parametrize(
    ("name", "options", "warning"),
    [
        ("Lengths", {}, "scores_are: lengths"),
        ("Softmax", {"scores_are": "logits"}, "read as logits"),
        ("Reseeds", {}, "calls torch.manual_seed"),
        ("Unseeded", {}, "differs between two builds"),
        ("AlwaysDrops", {}, "other scores each time"),
        ("MixesItsBatch", {}, "the others in its batch"),
        ("Listed", {}, "plain list `more`"),
        ("Lit", {}, "configure_optimizers, which Sweeper never calls"),
        ("Keyworded", {"lr": {"min": 0.01, "max": 1}}, "lr changed nothing.*training.lr"),
        ("Keyworded", {"lr": 0.5}, "lr changed nothing.*training.lr"),
        ("Keyworded", {"lr": {"vary": [0.5, 0.1]}}, "lr changed nothing"),
        ("Keyworded", {"dropuot": 0.5}, "dropuot changed nothing.*spelling"),
        ("Keyworded", {"gain": [1, 1.5]}, "gain should be a whole number"),
        ("Keyworded", {"dropout": {"min": 0, "max": 1}}, "only the values 0 and 1"),
    ],
)
def test_what_would_spoil_a_contest_is_named(name, options, warning):
    [given] = checked(sweep_of(name, **options), begun=["mine"]).warnings
    assert re.search(f"^mine: .*{warning}", given)


@pytest.mark.parametrize(
    ("name", "reason", "harmless"),
    [
        ("Lengths", "scores_are: lengths", {"scores_are": "logits"}),
        ("Lengths", "read as logits", {"training": {"loss": "tests.parts.own_parts:deaf"}}),
        ("Reseeds", "calls torch.manual_seed", {"training": {"epochs": 0}}),
        ("Unseeded", "a loaded model would be another one", {"training": {"epochs": 0}}),
        ("Listed", "plain list `more`", {"frozen": True}),
    ],
)
def test_what_is_wrong_for_certain_is_refused_unless_the_arm_has_begun(name, reason, harmless):
    with pytest.raises(InputError, match=f"^arms.mine: .*{reason}"):
        rehearse(sweep_of(name))
    rehearse(sweep_of(name), begun=["mine"])
    checked(sweep_of(name, **harmless))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Softmax", {}),
        ("Draws", {}),
        ("Lengths", {"scores_are": "lengths"}),
        ("Keyworded", {"dropout": [0.1, 0.2], "gain": [1, 2]}),
    ],
)
def test_a_sound_model_draws_no_warning(name, options):
    sweep = sweep_of(name, **options)
    assert checked(sweep).warnings == []


@pytest.mark.cluster
def test_before_a_run_the_training_is_done_where_a_crash_does_no_harm():
    assert "training.lr" in rehearse(sweep_of("Keyworded", lr=[0.1, 0.2])).warnings[0]
    assert rehearse(sweep_of("Keyworded", fault=[False, "crash"])).warnings == []


def test_dropout_is_seen_to_matter_without_training():
    sweep = sweep_of("Keyworded", dropout=[0.1, 0.2], lr=[1, 2])
    assert list(Arm(sweep, "mine").suspect_keywords) == ["lr"]
    [warning] = checked(sweep).warnings
    assert warning.startswith("mine: lr changed nothing")


def test_the_rehearsal_finds_what_fails_only_in_training():
    place = r"KeyError: 'only in training' \(as_written.py, line \d+: raise"
    with pytest.raises(InputError, match=f"arms.mine: every trial would fail with {place}"):
        checked(sweep_of("Keyworded", fault=True))
    [warning] = checked(sweep_of("Keyworded", fault=[False, True])).warnings
    assert re.search(f"1 of 2 configs failed.*fault=on.*{place}", warning)


def test_the_rehearsal_says_how_outputs_are_read():
    assert "only the first is trained on" in checked(sweep_of("TwoHeads")).notes[0]
    assert "returns probabilities" in checked(sweep_of("Softmax")).notes[0]


@pytest.mark.parametrize(
    ("kind", "multiply_adds"),
    [
        ("lstm", 12 * 2 * 4 * 5 * ((12 + 5) + (10 + 5))),
        ("gru", 12 * 3 * 5 * (12 + 5)),
        ("attention", 2 * 12**3),
        ("encoder", 4 * 12**3 + 2 * 12**3 + 2 * 12 * 12 * 16),
        ("bilinear", 12 * 5 * (12 * 12 + 12)),
        ("vector", 12 * 12),
        ("written_out", 12 * 5 * 12),
        ("distances", 12 * 5 * 12),
    ],
)
def test_flops_miss_no_layer(kind, multiply_adds):
    assert measure(named("Reads"), {"kind": kind}, TASK).flops == 2 * multiply_adds


@pytest.mark.parametrize(
    ("name", "options", "limit", "complaint"),
    [
        ("wide", {"width": 2000}, 10_000, "4,000,580 parameters are over"),
        ("wide", {"width": 2000, "drawn": True}, 10_000, "4,000,580 parameters are over"),
        ("lazy", {"width": 10**6}, 10_000, "parameters are over"),
        ("wide", {"width": 10**7}, None, "GiB of memory"),
    ],
)
def test_too_large_a_model_is_never_allocated(name, options, limit, complaint):
    with profile(profile_memory=True) as seen, pytest.raises(UnbuildableError, match=complaint):
        measure(named(name), options, TASK, limit)
    assert max(event.cpu_memory_usage for event in seen.events()) < 100_000


def test_a_model_at_the_limit_is_built():
    assert measure(named("wide"), {"width": 100}, TASK, 10_580).params == 10_580
