"""A label means the class that its Dataset says, or the set is refused."""

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, Subset, random_split
from torchvision.datasets import ImageFolder

from sweeper.errors import InputError
from sweeper.record.snapshot import Header
from sweeper.spec.resolve import resolve
from sweeper.vision.data.loading import image_digests
from sweeper.vision.training.sweep_data import load_for
from tests.data.own_files import Pictures, write_folders

NAMES = np.array(["ant", "bee", "cow"])
BACKWARDS = {"ant": 2, "bee": 1, "cow": 0}


class Folders(ImageFolder):
    def __init__(self, root, table, **options):
        self.table = table
        super().__init__(root, **options)

    def find_classes(self, directory):
        return sorted(self.table), self.table


class Wrapper:
    def __init__(self, dataset, change=lambda label, row: label, **attributes):
        self.dataset, self.change = dataset, change
        vars(self).update(attributes)

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, row):
        image, label = self.dataset[len(self) - 1 - row]
        return image, self.change(label, row)


class Delegating(Wrapper):
    def __getattr__(self, name):
        return getattr(self.dataset, name)


class Caching(Wrapper):
    def __init__(self, dataset):
        self.dataset, self.items = dataset, list(dataset)

    def __getitem__(self, row):
        return self.items[row]


def changed(dataset, **attributes):
    vars(dataset).update(attributes)
    return dataset


def marked(count, seed):
    """Noise, with each image's class in its first pixel."""
    images, labels = np.random.RandomState(seed).randint(256, size=(count, 8, 8)), np.arange(count)
    images[:, 0, 0] = labels % 3
    return images.astype(np.uint8), NAMES[labels % 3]


@pytest.fixture(scope="module")
def roots(tmp_path_factory):
    """Folders of all three classes, twice, and one that lacks `ant`."""
    top, (images, names) = tmp_path_factory.mktemp("classes"), marked(18, 2)
    return (
        write_folders(top / "day", *marked(30, 0)),
        write_folders(top / "night", *marked(12, 1)),
        write_folders(top / "few", images[names != "ant"], names[names != "ant"]),
    )


def is_rightly_named(data, scored):
    named = [data.class_names[label] for label in scored.labels.flatten()]
    return named == NAMES[scored.images[:][:, 0, 0, 0].numpy()].tolist()


DECLARED = [
    lambda root: Folders(root, BACKWARDS),
    lambda root: Folders(root, {"ant": 5, "bee": 9, "cow": 1}),
    lambda root: ConcatDataset(random_split(Folders(root, BACKWARDS), [0.5, 0.5])),
    lambda root: Wrapper(Subset(every := Wrapper(Folders(root, BACKWARDS)), range(1, len(every)))),
    lambda root: Wrapper(Folders(root, BACKWARDS), classes=list(NAMES)),
    lambda root: Delegating(Folders(root, BACKWARDS)),
    lambda root: Folders(root, BACKWARDS, target_transform=lambda n: torch.eye(3)[n]),
    lambda root: changed(ImageFolder(root), class_to_idx=BACKWARDS),
    lambda root: Wrapper(list(Folders(root, BACKWARDS)), class_to_idx=BACKWARDS),
]
RELABELLED = [
    lambda root: ImageFolder(root, target_transform=lambda label: 2 - label),
    lambda root: Wrapper(ImageFolder(root), lambda label, _: 2 - label),
    lambda root: Delegating(ImageFolder(root), lambda label, _: 2 - label),
]
RENAMED = [lambda root: Wrapper(ImageFolder(root), lambda n, _: 2 - n, class_to_idx=BACKWARDS)]


@pytest.mark.parametrize("make", DECLARED + RENAMED)
def test_a_scored_dataset_is_read_by_its_own_numbering(make, roots, mine, loaded):
    data = loaded(train=roots[0], canvas=8, score=[{"path": mine(lambda: make(roots[1]))}])
    assert is_rightly_named(data, data.scored["test/own"])


@pytest.mark.parametrize("make", DECLARED + RELABELLED + RENAMED)
def test_a_training_dataset_is_read_by_its_own_numbering(make, roots, mine, loaded):
    same = {"name": "same", "path": mine(lambda: make(roots[1]), "same")}
    data = loaded(train=mine(lambda: make(roots[0])), canvas=8, score=[roots[2], same])
    assert all(is_rightly_named(data, each) for each in (data.train, *data.scored.values()))


def test_the_order_of_the_classes_and_bare_numbers_follow_training(roots, mine, npz, loaded):
    table, (images, names) = {"ant": 5, "bee": 9, "cow": 1}, marked(9, 3)
    numbers = npz(x=images, y=[table[name] for name in names])
    data = loaded(train=mine(Folders(roots[0], table)), canvas=8, score=[numbers])
    assert data.class_names == ("cow", "ant", "bee")
    assert is_rightly_named(data, data.scored["test/own"])


def test_labels_that_are_moved_to_the_training_sets_numbers_are_kept(roots, mine, loaded):
    moved = ImageFolder(roots[2], target_transform=lambda label: label + 1)
    data = loaded(train=roots[0], canvas=8, score=[{"path": mine(moved)}])
    assert is_rightly_named(data, data.scored["test/own"])
    assert moved[0][1] == 1 and "__getitem__" not in vars(ImageFolder)


def test_merged_classes_take_each_of_their_names(roots, mine, loaded):
    train = mine(Folders(roots[0], {"ant": 1, "bee": 1, "cow": 0}))
    data = loaded(train=train, canvas=8, score=[roots[1]])
    assert data.class_names == ("cow", "ant or bee")
    assert data.scored["test/own"].labels.flatten().tolist() == [1] * 8 + [0] * 4


def test_noise_in_the_labels_is_kept(roots, mine, loaded):
    noisy = Wrapper(Folders(roots[0], BACKWARDS), lambda n, row: (n + (row % 5 == 0)) % 3)
    splits = {"train": noisy, "val": ImageFolder(roots[1]), "test": ImageFolder(roots[2])}
    data = loaded(train=mine(splits), canvas=8)
    assert data.train.labels.tolist() == [noisy[row][1] for row in range(30)]
    assert is_rightly_named(data, data.scored["test/clean"])


@pytest.mark.parametrize(
    "make",
    [
        *(lambda roots, make=make: make(roots[1]) for make in RELABELLED),
        lambda roots: Caching(Folders(roots[1], BACKWARDS)),
        lambda roots: list(ImageFolder(roots[2])),
        lambda roots: Folders(roots[1], BACKWARDS) + ImageFolder(roots[1]),
    ],
)
def test_numbers_that_nothing_settles_are_refused(make, roots, mine, loaded):
    with pytest.raises(InputError, match=r"my_data:load: .*class_to_idx"):
        loaded(train=roots[0], canvas=8, score=[{"path": mine(make(roots))}])


def test_a_number_that_is_one_class_by_name_and_another_by_place_is_refused(mine, npz, loaded):
    images, labels = marked(30, 0)[0], np.arange(30) % 3
    train = mine(changed(Pictures(images, labels), classes=["0", "2", "1"]))
    with pytest.raises(InputError, match="its label 1 may mean"):
        loaded(train=train, score=[npz(x=marked(30, 1)[0], y=labels)])
    scored = loaded(train=train, score=[npz(x=marked(30, 1)[0], y=labels.astype(str))]).scored
    assert scored["test/own"].labels.flatten().tolist() == [0, 2, 1] * 10


def test_a_sweep_does_not_go_on_once_its_labels_mean_other_classes(roots, mine):
    night = Wrapper(list(ImageFolder(roots[1])))
    block = {"train": roots[0], "canvas": 8, "score": [{"path": mine(night)}]}
    sweep = resolve({"name": "a", "data": block, "arms": {"a": {"model": "cnn"}}})
    data = load_for(sweep, None, None)
    known = {"fingerprint": data.fingerprint, "digests": image_digests(data)}
    header = Header(id="0", sweep=sweep, **known)
    assert load_for(sweep, header, None).fingerprint == data.fingerprint
    night.class_to_idx = BACKWARDS
    with pytest.raises(InputError, match="labels of test/own have changed"):
        load_for(sweep, header, None)


@pytest.mark.parametrize("names", [np.array(list("abcdefghijkl")), np.arange(12).astype(str)])
def test_bare_numbers_that_the_images_contradict_are_refused(names, mine, npz, loaded):
    labels = np.arange(180) % 12
    bars = np.random.RandomState(0).randint(40, size=(180, 12, 12), dtype=np.uint8)
    bars[np.arange(180), labels] = 255
    train = npz(x=bars[:120], y=names[labels[:120]])

    def scored(given):
        return loaded(train=train, score=[{"path": mine(Pictures(bars[120:], given))}]).scored

    assert scored(labels[120:])["test/own"].labels.flatten().tolist() == labels[120:].tolist()
    as_text_sorts = np.argsort(np.argsort(np.arange(12).astype(str)))[labels[120:]]
    with pytest.raises(InputError, match="number its classes unlike the training set"):
        scored(as_text_sorts)
    assert len(scored(names[as_text_sorts])["test/own"]) == 60
