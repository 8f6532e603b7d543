"""Priors in a spec, in the audit, and through a real sweep."""

import pytest
import torch

from sweeper.errors import InputError
from sweeper.record.trials import PROBES, WEIGHTS
from sweeper.spec.configs import Configs
from sweeper.spec.document import Written
from sweeper.spec.notes import idle_settings
from sweeper.spec.resolve import resolve
from sweeper.spec.sweep import Sweep
from sweeper.vision.models import registry
from sweeper.vision.models.with_priors import WithPriors, without_priors
from sweeper.vision.problem import problem_of
from sweeper.vision.spec import split_training
from sweeper.vision.training.rehearsal import rehearse
from sweeper.vision.training.weights import load_model
from tests.analysis.builders import warnings_of
from tests.support import opened, run_in_process, tiny_spec

OWN = "tests.models.with_priors"
POSED = {"normalise": "moments", "size": 20, "poses": 3}
MODELS = ["cnn", f"{OWN}:Plain", f"{OWN}:NamesPriors", f"{OWN}:TakesAnything"]


def one_arm(model, **options):
    return resolve(tiny_spec(arms={"a": {"model": model, **options}}, training={}))


def model_of(sweep):
    arm = sweep.contestants["a"]
    return registry.build(
        arm.target, split_training(arm.values(arm.point_at(0)))[0], problem_of(sweep).task
    )


def ids(sweep):
    return [Configs(sweep, "a").identify(point) for point in sweep.contestants["a"].grid()]


@pytest.mark.parametrize("model", MODELS)
def test_only_options_with_an_effect_make_another_config(model):
    space = {
        "normalise": ["none", "position", "moments"],
        "width_exponent": [0.4, 1],
        "size": ["none", 20],
        "poses": [1, 3],
        "degrees": [0, 10, 20],
        "pooling": ["max", "mean"],
    }
    found = ids(one_arm(model, priors=space))
    assert len(set(found)) == (1 + 2 + 2 * 2) * (1 + 2 * 2)
    assert found[:1] == ids(one_arm(model))


@pytest.mark.parametrize("model", MODELS[:2])
def test_a_setting_without_effect_is_pointed_out(model):
    spec = tiny_spec(arms={"a": {"model": model, "priors": {"degrees": 20}}})
    [note] = idle_settings(Written(spec), resolve(spec))
    assert note.startswith("arms.a.priors.degrees has no effect")


@pytest.mark.parametrize("model", MODELS)
def test_a_misspelt_prior_is_named(model):
    with pytest.raises(InputError, match=r"arms\.a\.priors\.normalize: unknown key.*normalise"):
        one_arm(model, priors={"normalize": "moments"})


@pytest.mark.parametrize("model", MODELS[2:])
@pytest.mark.parametrize("value", ["flat", 0.5, [0.1, 0.9], {"size": 3, "ratios": 2}])
def test_a_constructors_own_keyword_still_reaches_it(model, value):
    sweep = one_arm(model, priors={"value": value})
    assert model_of(sweep).module.priors == value
    stored = Sweep.model_validate_json(sweep.model_dump_json())
    assert resolve(stored.as_spec()).contestants == stored.contestants == sweep.contestants


@pytest.mark.parametrize("model", MODELS[2:])
def test_a_constructor_may_have_its_keyword_and_the_block(model):
    sweep = one_arm(model, priors=POSED, options={"priors": ["flat", "steep"]})
    built = model_of(sweep)
    assert isinstance(built, WithPriors) and without_priors(built).module.priors == "flat"
    assert len(set(ids(sweep))) == 2


def prior_warnings(a, b, score="gaussian-noise"):
    arms = {"a": {"model": "cnn", "priors": a}, "b": {"model": "capsnet", "priors": b}}
    data = {"train": "mnist-sample", "score": score, "shift": 0}
    return warnings_of(resolve(tiny_spec(arms=arms, data=data)))


@pytest.mark.parametrize(
    ("a", "b", "wanted"),
    [
        (POSED, {}, "normalise (moments), size (20), poses (3) in a; none in b"),
        ({"poses": [1, 3]}, {"poses": 3}, "poses (1 or 3) in a; poses (3) in b"),
        ({"poses": {"vary": [3, 5]}}, {}, "poses (3) in a[priors.poses=3]; none in b"),
    ],
)
def test_unequal_priors_give_one_warning(a, b, wanted):
    [warning] = prior_warnings(a, b)
    assert warning.startswith(f"Unequal priors: {wanted}.")


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (POSED, POSED),
        ({"poses": [3, 1, 2]}, {"poses": {"min": 1, "max": 3}}),
        ({"degrees": 30, "size": 20}, {}),
        ({"normalise": {"vary": ["none", "moments"]}, "size": 20}, {}),
        ({"poses": {"vary": [1, 3]}}, {"poses": {"vary": [1, 3]}}),
    ],
)
def test_equal_idle_or_varied_priors_give_none(a, b):
    assert not prior_warnings(a, b)


def test_pooling_in_training_has_seen_rotations():
    pooled = POSED | {"pool_in_training": [False, True]}
    [warning] = prior_warnings(pooled, pooled, "affnist")
    assert "priors.pool_in_training in a and b" in warning and "scores affnist" in warning
    for priors in (POSED, pooled | {"poses": 1}):
        assert not prior_warnings(priors, priors, "affnist")


def test_a_users_model_is_rehearsed_behind_its_priors():
    priors = POSED | {"pooling": ["max", "mean"]}
    sweep = one_arm(f"{OWN}:Plain", priors=priors, ends_in_softmax=True)
    found = rehearse(sweep, thorough=True)
    [note] = found.notes
    assert "returns probabilities" in note and not found.warnings
    sweep = one_arm(f"{OWN}:Plain", priors=priors, ends_in_softmax=True, scores_are="logits")
    [warning] = rehearse(sweep, thorough=True).warnings
    assert "read as logits" in warning


def trained(home, arm, data, probes=False, **training):
    data = {"train": "mnist-sample", "train_size": 16, "score_size": 4, "score": []} | data
    search, training = {"trials": 1, "confirm": 0}, {"epochs": 1, "batch_size": 8} | training
    spec = tiny_spec(data=data, search=search, training=training, probes=probes, arms={"a": arm})
    with opened(home, spec) as workspace:
        run_in_process(workspace)
    [trial] = workspace.trials.values()
    assert trial.state == "complete", trial.reason
    return trial, load_model(workspace.header.sweep, trial, workspace.read(trial, WEIGHTS))


@pytest.mark.parametrize("train", ["mnist-sample", "multimnist-sample"])
def test_capsules_with_a_decoder_are_trained_probed_and_kept(train, tmp_path):
    arm = {"model": "capsnet", "depth": 2, "width": 4, "reconstruction": "conditional"}
    arm |= {"decoder": 8, "priors": POSED | {"pool_in_training": True}}
    trial, model = trained(tmp_path, arm, {"train": train}, True, weight_averaging=0.9)
    assert PROBES in trial.files and "probe/largest_coupling" in trial.curve[0].metrics
    assert isinstance(model, WithPriors) and model(torch.rand(1, 1, 40, 40)).shape == (1, 10)


@pytest.mark.parametrize("loss", ["mixup", "adversarial", f"{OWN}:plain_loss"])
def test_a_users_model_trains_under_each_kind_of_loss(loss, tmp_path):
    arm = {"model": f"{OWN}:Plain", "priors": POSED | {"pool_in_training": True}}
    trial, _ = trained(tmp_path, arm, {}, loss=loss, label_smoothing=0.1 * (":" not in loss))
    assert 0 < trial.curve[0].metrics["train/loss"] < 100


def test_an_attack_gets_through_the_priors(tmp_path):
    attack = {"set": "pgd", "epsilon": 0.3, "steps": 10, "restarts": 1}
    data = {"train_size": 512, "score_size": 32, "score": [attack]}
    trial, _ = trained(tmp_path, {"model": f"{OWN}:Plain", "priors": POSED}, data, lr=0.01)
    assert trial.metrics["val/clean"] > 0.7 and trial.metrics["val/pgd"] < 0.05
    assert [value for key, value in trial.metrics.items() if key.endswith("/unmoved")] == [0]
