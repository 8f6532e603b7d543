"""How losses, optimisers and transforms are written in a spec."""

import pytest

from sweeper.errors import InputError
from sweeper.spec.configs import Configs
from sweeper.spec.contrasts import effects_asked
from sweeper.spec.document import overridden
from sweeper.spec.resolve import resolve
from sweeper.spec.space import Range
from sweeper.vision.spec import split_training
from tests.parts.support import CNN, OWN, sweep_of
from tests.support import tiny_spec

RMSPROP, AFFINE = "torch.optim:RMSprop", "torchvision.transforms.v2:RandomAffine"
TUNED_MIXUP = {"use": "mixup", "alpha": {"min": 0.1, "max": 1}}
WAYS_TO_WRITE = [
    {"loss": "mixup"},
    {"loss": TUNED_MIXUP},
    {"loss": {"use": f"{OWN}:mixup", "alpha": {"vary": [0.2, 1]}}},
    {"loss": ["none", {"use": "mixup", "alpha": [0.2, 1]}, "adversarial"]},
    {"loss": {"vary": ["none", {"use": "mixup"}, TUNED_MIXUP]}},
    {"loss": {"vary": [TUNED_MIXUP, "none"]}, "optimizer": {"vary": ["adam", RMSPROP]}},
    {"optimizer": ["sgd", {"use": "adam", "betas": {"value": [0.5, 0.9]}}]},
    {"optimizer": {"vary": ["sgd", {"use": "adam", "betas": [[0.5, 0.9], [0.8, 0.9]]}]}},
    {"transform": {"use": AFFINE, "degrees": [0, 30], "scale": {"value": [0.9, 1.1]}}},
]


def trained_with(sweep, kind):
    """The part in each config of each contestant."""
    return {
        name: [split_training(arm.values(point))[1][kind] for point in arm.grid()]
        for name, arm in sweep.contestants.items()
    }


@pytest.mark.parametrize("training", WAYS_TO_WRITE)
def test_a_sweep_and_each_of_its_configs_survive_being_written_out(training):
    sweep = sweep_of(training)
    assert resolve(sweep.as_spec()).contestants == sweep.contestants
    for name, arm in sweep.contestants.items():
        configs = Configs(sweep, name)
        for point, _ in zip(configs.points(), range(3), strict=False):
            alone = sweep_of(a=arm.body(point))
            assert alone.contestants["a"].fixed == arm.values(point)
            assert Configs(alone, "a").identify({}) == configs.identify(point)


def test_keywords_have_flat_keys_and_shipped_defaults_are_stored():
    arm = sweep_of({"loss": {"use": "Adversarial", "epsilon": {"min": 0.1, "max": 1}}}).contestants[
        "a"
    ]
    assert arm.searched == {"training.loss.epsilon": Range(min=0.1, max=1.0)}
    assert (arm.fixed["training.loss"], arm.fixed["training.loss.steps"]) == ("adversarial", 7)


def test_a_list_of_parts_gives_each_only_its_own_keywords():
    sweep = sweep_of({"optimizer": ["adam", {"use": RMSPROP, "alpha": [0.5, 0.9]}, RMSPROP]})
    assert trained_with(sweep, "optimizer")["a"] == [
        *("adam", {"use": RMSPROP, "alpha": 0.5}, {"use": RMSPROP, "alpha": 0.9}, RMSPROP)
    ]
    assert sweep.user_code == {RMSPROP}


def test_keywords_beside_a_list_of_names_go_to_each_part():
    sweep = sweep_of({"loss": {"use": ["none", "mixup"], "alpha": 1}})
    assert trained_with(sweep, "loss")["a"] == [None, {"use": "mixup", "alpha": 1.0}]


def test_a_varied_part_is_tuned_in_its_own_contestant_only():
    sweep = sweep_of({"loss": {"vary": ["none", "mixup", {"use": "mixup", "alpha": [1, 2]}]}})
    assert trained_with(sweep, "loss") == {
        "a[loss=none]": [None],
        "a[loss=mixup]": [{"use": "mixup", "alpha": 0.2}],
        "a[loss=mixup(alpha=[1.0,2.0])]": [{"use": "mixup", "alpha": a} for a in (1.0, 2.0)],
    }
    assert [len(effect.matches) for effect in effects_asked(sweep)] == [1, 1]


def test_an_arm_overrides_keywords_or_replaces_the_whole_part():
    arms = {
        "same": {},
        "keyword": {"loss": {"alpha": 0.5}},
        "named": {"loss": {"use": "mixup"}},
        "other": {"loss": f"{OWN}:mixup"},
        "off": {"loss": "none"},
    }
    shared = {"loss": {"use": "mixup", "alpha": 2}}
    sweep = sweep_of(shared, **{name: CNN | {"training": own} for name, own in arms.items()})
    assert [parts[0] for parts in trained_with(sweep, "loss").values()] == [
        *({"use": "mixup", "alpha": alpha} for alpha in (2, 0.5, 2)),
        *(f"{OWN}:mixup", None),
    ]


def test_a_config_to_start_from_may_name_a_listed_or_varied_part():
    def first_points(loss):
        start = {"arm": "cnn", "training": {"loss": {"use": "mixup", "alpha": 0.5}}}
        sweep = resolve(tiny_spec(training={"loss": loss}, search={"start_from": [start]}))
        return [arm.first_points for arm in sweep.contestants.values()]

    listed = ["adversarial", {"use": "mixup", "alpha": [0.2, 0.5]}]
    assert first_points(listed) == [[{"training.loss": {"use": "mixup", "alpha": 0.5}}]]
    assert first_points({"vary": ["none", TUNED_MIXUP]}) == [[], [{"training.loss.alpha": 0.5}]]


def test_a_keyword_can_be_set_on_a_part_written_as_its_name():
    spec = overridden({"training": {"loss": "mixup"}, "arms": {"a": {}}}, ["training.loss.alpha=1"])
    assert spec["training"] == {"loss": {"use": "mixup", "alpha": 1}}


def test_a_shipped_optimiser_is_one_config_however_it_is_written():
    ids = {
        Configs(sweep_of({"optimizer": written}), "a").identify({})
        for written in ("adam", "Adam", {"use": "adam"}, "adamw")
    }
    assert ids == {Configs(sweep_of(), "a").identify({})}


@pytest.mark.parametrize(
    ("training", "complaint"),
    [
        ({"loss": "mixpu"}, "training.loss: unknown loss 'mixpu'. Did you mean 'mixup'?"),
        ({"loss": "margin"}, "an option of the model"),
        ({"loss": {"alpha": 1}}, "training.loss.use: name the loss"),
        ({"loss": [{"alpha": 1}, "none"]}, "training.loss.use: name the loss"),
        ({"loss": {"use": "none", "alpha": 1}}, "`none` takes no keywords"),
        ({"loss": {"use": "mixup", "alpha": 0}}, "training.loss.alpha: should be greater than 0"),
        ({"loss": {"use": f"{OWN}:mixup", "alpah": 1}}, "loss.alpah: unknown key. Did you mean"),
        ({"loss": ["none", TUNED_MIXUP]}, "write the list as `{vary: [...]}`"),
        ({"loss": {"vary": ["mixup", {"use": "mixup"}]}}, "two different values"),
        ({"loss": "torch.nn:CrossEntropyLoss"}, "a function of (model, images, labels)"),
        ({"loss": f"{OWN}:flip"}, "a function of (model, images, labels)"),
        ({"loss": "no_such_module:f"}, "training.loss: no_such_module:f: no module"),
        ({"loss": f"{OWN}:cross_entropy", "label_smoothing": 0.1}, "have it call `own_loss`"),
        ({"optimizer": "none"}, "training.optimizer: unknown optimizer 'none'"),
        ({"optimizer": {"use": RMSPROP, "lr": 1}}, "write this as `training.lr`"),
        ({"optimizer": {"use": RMSPROP, "alpha": -1}}, "Invalid alpha value"),
        ({"optimizer": {"use": "adam", "betas": [0.9, 0.99]}}, "fix a list with `{value"),
        ({"optimizer": f"{OWN}:Quirky", "weight_decay": [0, 0.1]}, "takes no `weight_decay`"),
        ({"optimizer": {"use": "sgd", "momentum": 0.1}, "momentum": 0.2}, "Keep one of the two"),
        ({"transform": AFFINE}, "training.transform.degrees: this key is required"),
        ({"transform": f"{OWN}:flip"}, "returns a function of one image"),
        ({"transform": {"use": f"{OWN}:COMPOSED", "p": 1}}, "already built"),
    ],
)
def test_a_mistake_is_named(training, complaint):
    with pytest.raises(InputError) as raised:
        sweep_of(training)
    assert complaint in str(raised.value)


def test_labels_are_not_smoothed_twice():
    with pytest.raises(InputError, match="Keep one of the two"):
        sweep_of({"label_smoothing": 0.1}, a=CNN | {"label_smoothing": 0.1})
