"""USPS, and scoring on the held-out images of another training set."""

import bz2

import numpy as np
import pytest
import torch
from torchvision.datasets import USPS

from sweeper.errors import InputError
from sweeper.vision.data import DataOptions
from sweeper.vision.data.geometry import blank_margins
from sweeper.vision.data.sources.usps import Usps


def libsvm(images, labels):
    lines = (
        f"{label + 1} " + " ".join(f"{at}:{value:.6f}" for at, value in enumerate(row, 1)) + " \n"
        for label, row in zip(labels, images.reshape(len(images), -1) / 127.5 - 1, strict=True)
    )
    return "".join(lines).encode()


@pytest.fixture
def usps_folder(tmp_path):
    images = np.random.RandomState(0).randint(40, 256, (90, 16, 16))
    labels = np.arange(90) % 10
    (tmp_path / "usps.bz2").write_bytes(bz2.compress(libsvm(images[:60], labels[:60])))
    (tmp_path / "usps.t.bz2").write_bytes(bz2.compress(libsvm(images[60:], labels[60:])))
    return tmp_path


def ink_side(images):
    before, after = blank_margins(images * (images > 32))
    return (images.shape[-1] - before - after).amax(dim=1).median().item()


def test_usps_is_read_as_torchvision_reads_it(usps_folder):
    theirs = USPS(usps_folder, train=False)
    splits = Usps(set="usps", like_mnist=False).read(usps_folder)
    assert np.array_equal(splits.test.images[:, 0], theirs.data)
    assert splits.test.labels.tolist() == theirs.targets
    assert (len(splits.train), len(splits.val)) == (50, 10)
    for split, (url, name, md5) in USPS.split_list.items():
        file = Usps.published.files[split]
        assert (Usps.published.url + file.name, file.name, file.md5) == (url, name, md5)


def test_unpacked_usps_files_give_the_same_data(usps_folder):
    packed = Usps(set="usps").read(usps_folder)
    for path in list(usps_folder.glob("*.bz2")):
        path.with_suffix("").write_bytes(bz2.decompress(path.read_bytes()))
        path.unlink()
    assert Usps(set="usps").read(usps_folder).digest == packed.digest


@pytest.mark.parametrize("damage", [lambda text: text[:-900], lambda text: b"11" + text[1:]])
def test_a_damaged_usps_file_is_named(damage, usps_folder):
    path = usps_folder / "usps.t.bz2"
    path.write_bytes(damage(bz2.decompress(path.read_bytes())))
    with pytest.raises(InputError, match=r"usps\.t\.bz2: its"):
        Usps(set="usps").read(usps_folder)


def test_real_usps_digits_are_as_large_as_mnists(loaded, real_data):
    scored = loaded(real_data, score=["usps"]).scored
    assert (len(scored["val/usps"]), len(scored["test/usps"])) == (1215, 2007)
    assert ink_side(scored["test/usps"].images) == ink_side(scored["test/clean"].images) == 20


def test_a_training_set_scored_on_itself_is_the_clean_set(loaded):
    scored = loaded(score=["mnist-sample"], score_size=100).scored
    for split in ("val", "test"):
        assert torch.equal(scored[f"{split}/mnist-sample"].images, scored[f"{split}/clean"].images)


def test_classes_are_matched_by_name_and_images_fit_the_training_set(loaded, usps_folder):
    names = np.array(["blank", *(f"{digit:02}" for digit in range(10)), "-"]).repeat(5)
    colour = np.random.RandomState(0).randint(256, size=(60, 14, 14, 3), dtype=np.uint8)
    np.savez(usps_folder / "mine.npz", images=colour, labels=names)
    data = loaded(usps_folder, train=usps_folder / "mine.npz", canvas=14, score=["usps"])
    scored = data.scored["test/usps"]
    assert scored.images.shape == (30, 3, 14, 14)
    assert [int(data.class_names[label]) for label in scored.labels[:, 0]] == [*range(10)] * 3


@pytest.mark.parametrize(("train", "scored"), [("fashion-mnist", "usps"), ("mnist", "cifar10")])
def test_classes_that_do_not_correspond_are_refused_before_any_file_is_read(train, scored):
    with pytest.raises(InputError, match=r"data\.score: .* classes don't correspond"):
        DataOptions.parse({"train": train, "score": [scored]}, "data")
