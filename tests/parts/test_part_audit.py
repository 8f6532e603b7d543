"""What the audit says of losses, optimisers, transforms and weights."""

import pytest
import torch

from sweeper.spec.document import Written
from sweeper.spec.inheritance import resolve_again
from sweeper.spec.resolve import resolve
from sweeper.vision.audit.training import SCORED_BY_LENGTH
from sweeper.vision.models import registry
from tests.analysis.builders import warnings_of
from tests.parts.support import CAPSULES, CNN, DATA, OWN, sweep_of
from tests.support import opened, run_in_process, tiny_spec

TUNED = {"lr": [1e-3, 1e-2]}


def warnings(shared=None, a=CNN, b=CNN, **own):
    arms = {"a": a | {"training": own.get("of_a")}, "b": b | {"training": own.get("of_b")}}
    return warnings_of(sweep_of(TUNED | (shared or {}), **arms))


@pytest.mark.parametrize(
    "shared",
    [
        {"loss": {"vary": ["none", {"use": "mixup", "alpha": [0.2, 1]}]}},
        {"loss": f"{OWN}:unchanged", "transform": {"use": f"{OWN}:jitter", "strength": [0.1, 0.2]}},
        {"loss": f"{OWN}:of_logits", "optimizer": ["adam", "torch.optim:RMSprop"]},
    ],
)
def test_parts_that_all_arms_share_are_fair(shared):
    assert warnings(shared, b=CAPSULES) == []


@pytest.mark.parametrize(
    ("of_a", "of_b", "said"),
    [
        ({"loss": "mixup"}, {}, "training.loss differs: mixup(alpha=0.2) in a; none in b."),
        (
            {"optimizer": {"use": "sgd", "nesterov": True}},
            {"optimizer": "sgd"},
            "training.optimizer differs: sgd(nesterov=on) in a; sgd in b.",
        ),
        ({"transform": f"{OWN}:mirror"}, {}, "training.transform differs"),
        ({"label_smoothing": 0.1}, {}, "training.label_smoothing differs"),
    ],
)
def test_a_part_or_a_keyword_in_one_arm_is_named_once(of_a, of_b, said):
    [warning] = warnings(of_a=of_a, of_b=of_b)
    assert warning.startswith(said)


def test_pretraining_is_fair_only_for_all_or_as_a_study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("one", "two"):
        torch.save(registry.build_model(**CNN).state_dict(), name)
    assert warnings({"weights": "one"}) == []
    assert warnings(of_a={"weights": {"vary": ["none", "one"]}}) == []
    [warning] = warnings(of_a={"weights": "one"})
    assert "pretrained: they start from one in a; random weights in b." in warning
    [warning] = warnings(of_a={"weights": "one"}, of_b={"weights": "two"})
    assert "different weights" in warning
    assert ["random ones" in warning for warning in warnings({"epochs": 0})] == [True, True]


def test_a_loss_for_logits_is_not_fair_to_capsules_or_their_decoder():
    capsules = CAPSULES | {"reconstruction": "conditional", "decoder": 8}
    found = warnings({"loss": f"{OWN}:cross_entropy"}, b=capsules)
    [lengths, decoder] = [warning for warning in found if OWN in warning]
    assert lengths.startswith("In b, ") and "leaves its decoder without effect" in decoder
    assert not [w for w in warnings({"loss": f"{OWN}:unchanged"}, b=capsules) if OWN in w]


def test_a_transform_that_resembles_a_scored_shift_is_named():
    transform = {"use": "torchvision.transforms.v2:RandomAffine", "degrees": 30}
    [warning] = warnings_of(resolve(tiny_spec(training={"transform": transform})))
    assert "RandomAffine in cnn" in warning and "affnist" in warning


def test_the_audit_knows_every_family_that_scores_by_length():
    scores = torch.rand(1, 10)
    with torch.device("meta"):
        models = {family.name: registry.build_model(family.name) for family in registry.FAMILIES}
    assert {n for n, m in models.items() if m.logits(scores) is not scores} == {*SCORED_BY_LENGTH}


@pytest.mark.parametrize(
    ("limits", "said"), [((1e6, 1e6), "never"), ((1e6, 1e-6), "0% in a; 100%")]
)
def test_clipping_that_binds_no_arm_or_only_one_is_named(limits, said, tmp_path):
    arms = {n: CNN | {"training": {"max_grad_norm": x}} for n, x in zip("ab", limits, strict=True)}
    with opened(tmp_path, tiny_spec(data=DATA, arms=arms, training={"epochs": 1})) as workspace:
        run_in_process(workspace)
    assert any(said in w and "clipped" in w for w in warnings_of(workspace.snapshot({})))


@pytest.mark.parametrize("stored_as", ["planted:loss", {"use": ["planted:loss"]}])
def test_a_part_that_only_the_workspace_names_is_not_imported(stored_as):
    spec = tiny_spec(data=DATA)
    stored = resolve(spec)
    stored.contestants["cnn"].fixed["training.loss"] = stored_as
    assert stored.user_code == {"planted:loss"}
    assert resolve_again(Written(spec), stored, {}, print).user_code == set()
