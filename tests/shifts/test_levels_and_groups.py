"""Levels, groups and users' functions, from the spec to the images."""

import pickle
import re

import pytest
import torch

from sweeper.errors import InputError
from sweeper.vision.data import DataOptions, load

OWN = "tests.shifts.own_shifts"
NOISE = {"name": "noise", "set": "gaussian-noise", "severity": [1, 5]}
SPECKLE = {"set": f"{OWN}:speckle", "amount": [0.1, 0.3]}


def parse(*score, **block):
    block = {"train": "mnist-sample", "train_size": 10, "score_size": 200, **block}
    return DataOptions.parse(block | {"score": list(score)}, "data")


def test_the_names_of_levels_and_groups():
    group = {"name": "all", "of": ["noise", "affnist"]}
    options = parse(NOISE, {"set": "pgd", "epsilon": [0.05, 1.0]}, group)
    assert [name for name in options.accuracies() if name.startswith("val/")] == [
        *("val/clean", "val/noise", "val/noise/worst", "val/noise/1", "val/noise/5"),
        *("val/pgd", "val/pgd/worst", "val/pgd/0.05", "val/pgd/1.0"),
        *("val/all", "val/all/worst", "val/affnist"),
    ]
    assert [options.singles()[f"pgd/{e}"].step_size for e in (0.05, 1.0)] == [0.05, 1]


def test_what_is_stored_reads_back_the_same():
    options = parse(
        "corruptions", SPECKLE, {"set": "bim", "epsilon": [0, 0.1]}, {"name": "g", "of": "fgsm"}
    )
    again = DataOptions.parse(options.model_dump(mode="json"))
    assert again.model_dump(mode="json") == options.model_dump(mode="json")
    assert again.singles() == options.singles()


def test_the_shipped_group_has_75_levels_and_can_be_narrowed():
    mild = {"name": "mild", "set": "corruptions", "severity": 1, "of": ["fog", "stripe"]}
    suite = parse({"name": "both", "of": ["corruptions", "mild"]}, mild).suite()
    assert len(suite.singles_of("corruptions")) == 75
    assert suite.singles_of("mild") == ["mild.fog", "mild.stripe"]


def test_a_group_is_test_only_or_zero_shot_if_a_member_is():
    options = parse({"name": "a", "of": ["clean", "mnist-c"]}, {"name": "b", "of": ["multimnist"]})
    assert "test/a" in options.accuracies() and "val/a" not in options.accuracies()
    assert options.zero_shot() == ["b", "multimnist"]


def test_a_set_with_levels_counts_in_a_group_by_its_mean():
    suite = parse(NOISE, {"name": "all", "of": ["noise", "affnist"]}).suite()
    scores = {"noise/1": 0.9, "noise/5": 0.1, "affnist": 0.7}
    found = suite.summaries({f"val/{name}": value for name, value in scores.items()})
    expected = {"val/noise": 0.5, "val/noise/worst": 0.1, "val/all": 0.6, "val/all/worst": 0.5}
    assert found == pytest.approx(expected)
    assert {m: suite.combine(m, scores.get) for m in expected} == pytest.approx(expected)
    assert suite.summaries({"val/noise/1": 0.9, "val/affnist": 0.7}) == {}


@pytest.mark.parametrize(
    ("score", "message"),
    [
        ([NOISE | {"severity": [1, 6]}], "data.score.0.severity: should be less than or equal"),
        ([NOISE | {"severity": []}], "data.score.0.severity: list at least one"),
        ([{"set": "pgd", "epsilon": [1, 1.0]}], "data.score.0.epsilon: 1 is listed twice"),
        ([{"set": "pgd", "epsilon": [0.1], "steps": [1]}], "steps: only one option"),
        ([{"set": "own", "path": ["a/b.npz"]}], "can't be a name"),
        ([{"set": ["fog", "stripe"]}], "`set` takes one name"),
        ([{"set": "corruptions", "severity": 0}], "from 1 to 5"),
        ([{"set": "corruptions", "of": ["fogg"]}], "Did you mean 'fog'?"),
        (["corruptions", "gaussian-noise"], "two sets are called 'gaussian-noise'"),
        ([NOISE, {"name": "g", "of": ["nosie"]}], "Did you mean 'noise'?"),
        ([{"of": ["fog"]}], "data.score.0.name: this key is required"),
        ([{"name": "g", "of": []}], "data.score.0.of"),
        ([{"name": "a", "of": ["b"]}, {"name": "b", "of": ["a"]}], "contains itself"),
        ([{"name": "g", "of": ["fog"], "severity": 2}], "data.score.0.severity: unknown key"),
        ([{"set": f"{OWN}:speckle", "amuont": 1}], "data.score.0.amuont: unknown key. Did you"),
        ([f"{OWN}:faulty"], "data.score.0.fault: this key is required"),
        ([f"{OWN}:speckel"], "Did you mean 'speckle'?"),
        ([f"{OWN}:Pixels"], "should be a function"),
    ],
)
def test_mistakes_are_named(score, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse(*score)


def test_curves_name_sets_that_exist():
    assert parse(NOISE, curves="noise/5").curves == ("noise/5",)
    with pytest.raises(InputError, match=r"data\.curves: no validation set is called 'noise/2'"):
        parse(NOISE, curves=["noise/2"])


@pytest.mark.parametrize("name", ["val/noise/5", "test/speckle/0.3"])
def test_the_images_depend_on_no_batch_size_seed_or_earlier_use(name):
    loaded = load(parse(NOISE, SPECKLE))
    clean, whole = loaded.scored["val/clean"].images.clone(), loaded.scored[name].cut(slice(None))
    torch.manual_seed(1)
    state = torch.get_rng_state()
    copy = pickle.loads(pickle.dumps(loaded)).scored[name]
    assert torch.equal(torch.cat(list(copy.batches(37))), whole)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(loaded.scored["val/clean"].images, clean)
    assert whole.shape == (200, 1, 40, 40) and 0 <= whole.min() < whole.max() <= 1
    assert not torch.equal(whole[:72, :, 0], whole[128:, :, 0]), "each batch has its own noise"


def test_corruptions_apply_to_pairs_too():
    scored = load(parse("fog", train="multimnist-sample", score_size=8)).scored
    assert torch.equal(scored["val/fog"].labels, scored["val/clean"].labels)
    assert scored["val/fog"].cut(slice(None)).shape == scored["val/clean"].images.shape


def test_levels_share_their_memory_in_transit_and_on_a_device():
    one, all_75 = (load(parse(entry)) for entry in ("fog", "corruptions"))
    assert len(pickle.dumps(all_75)) < 1.05 * len(pickle.dumps(one))
    moved = all_75.to("meta").scored
    assert len({id(each.images) for each in moved.values()}) == 4


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"fault": "nothing"}, "returned None"),
        ({"fault": "cropped"}, r"shape \[128, 1, 40, 39\]"),
        ({"fault": "bytes"}, "pixels up to 255"),
        ({"fault": "nan"}, "not finite"),
        ({"fault": "raise"}, "raised AttributeError.*own_shifts.py"),
        ({"set": f"{OWN}:unseeded"}, "different images when it was called twice"),
    ],
)
def test_a_faulty_function_is_refused_before_training(entry, message):
    with pytest.raises(InputError, match=message):
        load(parse({"set": f"{OWN}:faulty"} | entry))


def test_an_edited_function_changes_the_fingerprint(monkeypatch):
    before = load(parse(SPECKLE)).fingerprint
    assert load(parse(SPECKLE)).fingerprint == before
    monkeypatch.setattr(f"{OWN}.speckle", lambda images, amount: images * amount)
    assert load(parse(SPECKLE)).fingerprint != before
