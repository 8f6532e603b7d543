"""A user's torch Datasets, as training sets and as scored sets."""

import sys

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, Subset, TensorDataset, random_split
from torchvision import datasets, transforms
from torchvision.transforms import v2

from sweeper.errors import InputError
from sweeper.spec.resolve import resolve
from sweeper.user_code.references import with_references
from sweeper.vision.data import DataOptions, describe, reading_once
from tests.data.own_files import Pictures, contents, expected, write_folders

NAMES = np.array(["ant", "bee", "cow"])
TO_FLOAT = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]


@pytest.mark.parametrize(
    "make",
    [
        Pictures,
        lambda x, y: Pictures(x, y, transforms.ToTensor()),
        lambda x, y: Pictures(x, np.eye(3)[y], v2.ToImage()),
        lambda x, y: Pictures(x, y[:, None], np.array),
        lambda x, y: TensorDataset(torch.tensor(x).flatten(1).half() / 255, torch.tensor(y)),
        lambda x, y: [
            {"image": i[..., None], "label": str(n), "id": 0} for i, n in zip(x, y, strict=True)
        ],
        lambda x, y: {"training": Pictures(x[1:], y[1:]), "Test": Pictures(x[:1], y[:1])},
        lambda x, y: ConcatDataset(random_split(Pictures(x, y), [10, 8])),
    ],
)
def test_items_as_datasets_yield_them(make, digits, mine, loaded):
    data = loaded(train=mine(lambda: make(*digits)), canvas=28)
    assert contents(data) == expected(*digits) and not data.warnings


@pytest.mark.parametrize(
    "pipeline",
    [
        transforms.Compose([transforms.ToTensor(), transforms.Normalize((0.1307,), (0.3081,))]),
        v2.Compose([*TO_FLOAT, v2.Normalize([0.5], [0.5])]),
    ],
)
def test_normalising_is_undone_for_the_split_that_has_it(pipeline, digits, mine, loaded):
    images, labels = digits
    train = Subset(Pictures(images, labels, pipeline), range(1, 18))
    test = Pictures(images[:1], labels[:1], transforms.ToTensor())
    test.unused = pipeline
    data = loaded(train=mine({"train": train, "test": test}), canvas=28)
    assert contents(data) == expected(*digits) and not data.warnings
    assert data.task.mean == tuple(pipeline.transforms[-1].mean)


def test_colours_are_unnormalised_channel_by_channel(digits, mine, loaded):
    images, labels = digits
    colour = np.stack([images, images // 2, 255 - images], axis=3)
    pipeline = v2.Compose([*TO_FLOAT, v2.Normalize([0.48, 0.45, 0.4], [0.23, 0.22, 0.25])])
    data = loaded(train=mine(Pictures(colour, labels, pipeline)), canvas=28)
    assert contents(data) == expected(colour.transpose(0, 3, 1, 2), labels)


def test_a_scored_set_keeps_one_draw_of_its_random_transforms(digits, mine, loaded):
    name = mine(Pictures(*digits, v2.RandomRotation(20)))
    block = {
        "train": mine(Pictures(255 - digits[0], digits[1]), "fixed"),
        "score": [{"path": name}],
    }
    state, first = torch.get_rng_state(), loaded(**block)
    assert torch.equal(state, torch.get_rng_state()) and not first.warnings
    torch.manual_seed(5)
    assert loaded(**block).fingerprint == first.fingerprint
    assert not np.array_equal(first.scored["test/own"].images[:][:, 0, 6:34, 6:34], digits[0])


def test_a_random_split_falls_the_same_way_and_is_read_once(digits, mine, loaded):
    calls = []

    def load():
        calls.append(1)
        return dict(
            zip(["train", "val", "test"], random_split(Pictures(*digits), [12, 3, 3]), strict=True)
        )

    with reading_once():
        describe(DataOptions(train=mine(load)))
        first = loaded(train="my_data:load")
    assert len(calls) == 1
    assert loaded(train="my_data:load").fingerprint == first.fingerprint and len(calls) == 2


def test_keywords_go_to_the_function_and_other_keys_to_sweeper(digits, mine, loaded):
    def load(count: int, size=None):
        return Subset(Pictures(*digits), range(size or count))

    assert len(loaded(train={"set": mine(load), "count": 18, "test_share": 0.3}).train) == 10
    data = loaded(train={"set": "my_data:load", "count": 18, "size": 17})
    assert (len(data.train), data.train.size, data.task.image_size) == (11, 28, 40)
    resized = loaded(train={"set": mine(lambda: Pictures(*digits), "plain"), "size": 14})
    assert (resized.train.size, resized.task.image_size) == (14, 14)
    with pytest.raises(InputError, match=r"data\.train\.cuont: .*'count'"):
        loaded(train={"set": "my_data:load", "cuont": 18})


def test_a_subset_keeps_the_numbers_of_its_classes(digits, unseen, mine, loaded):
    whole = Pictures(*digits)
    whole.classes = ["zebra", "bee", "ant"]
    night = mine(Pictures(unseen[12:], digits[1][12:]), "night")
    data = loaded(train=mine(Subset(whole, range(6, 18))), score=[{"path": night}])
    assert data.class_names == ("zebra", "bee", "ant")
    assert data.train.labels.unique().tolist() == [1, 2]
    assert data.scored["test/own"].labels.unique().tolist() == [2]


def test_image_folders_are_matched_by_name_and_not_by_number(
    digits, unseen, mine, loaded, tmp_path
):
    images, labels = digits
    day = datasets.ImageFolder(write_folders(tmp_path / "day", images, NAMES[labels]))
    night = datasets.ImageFolder(write_folders(tmp_path / "night", unseen[6:], NAMES[labels[6:]]))
    entry = {"name": "night", "set": "own", "path": mine(night, "night")}
    data = loaded(train=mine(day), score=[entry], canvas=28)
    assert contents(data) == expected(images, NAMES[labels]) and "val/night" not in data.scored
    assert data.scored["test/night"].labels.flatten().tolist() == labels[6:].tolist()
    with pytest.raises(InputError, match="`classes` differ"):
        loaded(train=mine(day + night))
    day.target_transform = lambda label: min(label, 1)
    assert loaded(train=mine(day)).class_names == ("ant", "bee or cow")


def test_a_scored_dict_brings_its_validation_split(digits, unseen, mine, loaded):
    images, labels = unseen, digits[1]
    parts = {"val": Pictures(images[:5], labels[:5]), "test": Pictures(images[5:], labels[5:])}
    parts["test"].classes = datasets.MNIST.classes
    scored = loaded(score=[{"path": mine(lambda: parts)}], score_size=20).scored
    assert scored["val/own"].labels.flatten().tolist() == labels[:5].tolist()
    assert scored["test/own"].labels.flatten().tolist() == labels[5:].tolist()


def test_a_stored_sweep_lists_its_datasets_and_is_read_without_them(digits, mine):
    train, test, val = (mine(Pictures(*digits), name) for name in "abc")
    block = {"train": train, "score": [{"path": test, "val_path": val}]}
    sweep = resolve({"name": "a", "data": block, "arms": {"a": {"model": "cnn"}}})
    assert sweep.user_code == {"my_data:a", "my_data:b", "my_data:c"}
    vars(sys.modules["my_data"]).clear()
    options = DataOptions.parse(sweep.data)
    assert options.model_dump(mode="json") == sweep.data and not options.local_paths()


def standardised(x, y):
    return TensorDataset((torch.tensor(x) / 255 - 0.5) * 4, torch.tensor(y))


def normalised_twice(x, y):
    return Pictures(x, y, v2.Compose([*TO_FLOAT, *[v2.Normalize([0.5], [0.5])] * 2]))


def one_on_another_scale(x, y):
    return [(image / (1 if n == 1 else 255), y[n % 18]) for n, image in enumerate([*x] * 9)]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x, y: DataLoader(Pictures(x, y)), "gave a DataLoader"),
        (lambda x, y: zip(x, y, strict=True), r"Give `list\(...\)`"),
        (lambda x, y: (Pictures(x, y), Pictures(x, y)), "gave a tuple of 2"),
        (lambda x, y: None, "gave None"),
        (lambda x, y: [], "an empty Dataset"),
        (lambda x, y: {"train": Pictures(x, y), "dev": Pictures(x, y)}, "a dict of train, dev"),
        (lambda x, y: [(x[0], 0, 1)], "item 0 is a tuple of 3"),
        (lambda x, y: [("a.png", 0)], "the image of item 0 is a str"),
        (lambda x, y: [{"picture": x[0], "label": 0}], "need `image` and `label`"),
        (lambda x, y: Pictures(x, x), "not one class for each image"),
        (lambda x, y: Pictures(x, [{"box": 1}] * 18), "not one class each"),
        (lambda x, y: Pictures(x[:5], y), r"item 5 raised IndexError.*own_files\.py"),
        (lambda x, y: sys.exit(1), "raised SystemExit"),
        (standardised, "`black: -2, white: 2`"),
        (normalised_twice, "with their Normalize undone"),
        (one_on_another_scale, "run from 0 to 1, and others up to 255"),
    ],
)
def test_faulty_datasets_are_named(make, message, digits, mine, loaded):
    with pytest.raises(InputError, match=f"my_data:load.*{message}"):
        loaded(train=mine(lambda: make(*digits)))


def test_datasets_may_be_given_as_objects(digits, unseen, loaded):
    images, labels = digits
    splits = {"train": Pictures(images[1:], labels[1:]), "test": Pictures(images[:1], labels[:1])}
    block = {"train": splits, "score": [{"name": "night", "path": Pictures(unseen, labels)}]}
    data = loaded(**with_references({"data": block})["data"], canvas=28)
    assert contents(data) == expected(*digits) and len(data.scored["test/night"]) == 18
