import hashlib
import pickle

import numpy as np
import pytest
import torch
from scipy import stats

from sweeper.vision.data.geometry import (
    affine_matrices,
    blank_margins,
    overlay,
    place,
    render_affine,
)
from sweeper.vision.data.objects import rows_of_other_classes

GENERATED = ["affnist", "multimnist", "rotated", "fgsm", "bim"]


@pytest.fixture(scope="module")
def data(loaded):
    return loaded(score=GENERATED)


def ink(images):
    return images.sum(dim=(1, 2, 3))


def centre_of_mass(images):
    steps = torch.arange(images.shape[-1]) - (images.shape[-1] - 1) / 2
    profiles = torch.stack([images.sum(dim=(1, 3)), images.sum(dim=(1, 2))], dim=1)
    return profiles.float() @ steps / ink(images)[:, None]


def test_the_101_real_affnist_images_are_rendered_within_one_grey_level(real_data, real_mnist):
    real = np.load(real_data / "affnist" / "affnist_real_101.npz")
    digits = torch.cat([real_mnist.train.images, real_mnist.val.images])[real["mnist_train_index"]]
    fitted = torch.from_numpy(real["fitted_transform"])
    rendered = render_affine(digits, affine_matrices(*fitted[:, :4].T), 40, fitted[:, 4:])
    assert np.abs(rendered[:, 0].numpy().astype(int) - real["images"]).max() <= 1


def test_regenerated_affnist_is_distributed_like_the_real_images(real_data, data):
    real = torch.from_numpy(np.load(real_data / "affnist" / "affnist_real_101.npz")["images"])
    for measure in (ink, centre_of_mass, lambda images: sum(blank_margins(images))):
        ours, theirs = measure(data.scored["test/affnist"].images), measure(real[:, None])
        assert stats.ks_2samp(ours.flatten(), theirs.flatten()).pvalue > 0.05


def test_affnist_keeps_all_ink_and_uses_the_whole_frame(data, sample):
    images = data.scored["test/affnist"].images
    growth = ink(images) / ink(torch.from_numpy(sample["test_images"][:, None]))
    assert 0.6 < growth.min() < 0.72 and 1.35 < growth.max() < 1.46
    before, after = blank_margins(images)
    assert (before.amin(0).tolist(), after.amin(0).tolist()) == ([0, 0], [0, 0])
    # With every placement equally likely, this is uniform between 0 and 1.
    position = ((before + 0.5) / (before + after + 1)).flatten()
    assert (position.histc(4, 0, 1) / len(position) - 0.25).abs().max() < 0.03


def test_the_10_real_multimnist_records_are_rebuilt_exactly(real_data, real_mnist):
    real = np.load(real_data / "multimnist" / "multimnist_official_10.npz")
    training = torch.cat([real_mnist.train.images, real_mnist.val.images])
    for record, is_test in enumerate(real["is_test"]):
        digits = (real_mnist.test.images if is_test else training)[real["mnist_index"][record]]
        first, second = place(digits, 36, torch.from_numpy(real["shifts"][record]), 6)
        assert np.array_equal(first[0], real["digit_1"][record])
        assert np.array_equal(overlay(first, second)[0], real["merged"][record])


def test_a_pair_is_its_base_digit_over_a_digit_of_its_second_label(loaded, sample):
    score = [{"set": "multimnist", "shift": 0, "partners": 3}]
    pairs = loaded(score=score, canvas=28, score_size=20).scored["val/multimnist"]
    digits, labels = torch.from_numpy(sample["val_images"]), torch.from_numpy(sample["val_labels"])
    assert pairs.source.unique(return_counts=True)[1].tolist() == [3] * 6 + [2]
    for image, (first, second), source in zip(
        pairs.images, pairs.labels, pairs.source, strict=True
    ):
        [row] = np.flatnonzero(sample["val_index"] == source.item())
        assert labels[row] == first != second
        assert (overlay(digits[row], digits[labels == second]) == image).flatten(1).all(1).any()


def test_a_base_digit_keeps_its_place_for_all_its_partners(loaded, sample):
    pairs = loaded(score=[{"set": "multimnist", "partners": 60}], score_size=60)
    pairs = pairs.scored["test/multimnist"]
    base = torch.from_numpy(sample["test_images"][sample["test_index"] == pairs.source[0].item()])
    assert ink(pairs.images.amin(dim=0, keepdim=True)) == base.sum()


def test_every_object_of_another_class_is_an_equally_likely_partner():
    labels = torch.tensor([2, 0, 2, 3, 0, 2, 3])
    rows = rows_of_other_classes(labels, torch.full((40,), 2), (torch.arange(40) + 0.5) / 40)
    assert rows.bincount().tolist() == [0, 10, 0, 10, 10, 0, 10]


def test_clean_digits_are_whole_and_shifted_up_to_the_limit(data, sample):
    clean, digits = data.scored["test/clean"], torch.from_numpy(sample["test_images"][:, None])
    offsets = (centre_of_mass(clean.images) - centre_of_mass(digits)).round().long()
    assert len(offsets.unique(dim=0)) == 13**2
    assert torch.equal(clean.images, place(digits, 40, offsets, 6))
    assert np.array_equal(clean.labels[:, 0], sample["test_labels"])


def test_under_training_on_pairs_the_clean_set_is_pairs(loaded):
    data = loaded(train="multimnist-sample", score=["multimnist", "affnist"], score_size=30)
    assert torch.equal(data.scored["val/clean"].images, data.scored["val/multimnist"].images)
    assert data.scored["val/affnist"].labels.shape == data.originals.labels[:30].shape == (30, 1)


@pytest.mark.parametrize("canvas", [40, 41])
def test_rotating_by_nothing_gives_the_clean_set(canvas, loaded):
    scored = loaded(
        score=[{"set": "rotated", "max_degrees": 0}], canvas=canvas, score_size=50
    ).scored
    assert torch.equal(scored["val/rotated"].images, scored["val/clean"].images)


def test_rotation_goes_both_ways(loaded):
    score = [{"set": "rotated", "min_degrees": 90, "max_degrees": 90}]
    scored = loaded(score=score, shift=0, score_size=300).scored
    left, right = (
        (scored["val/rotated"].images == scored["val/clean"].images.rot90(k, (2, 3)))
        .flatten(1)
        .all(1)
        for k in (1, -1)
    )
    assert (left ^ right).all() and 120 < left.sum() < 180


@pytest.mark.parametrize("name", GENERATED)
def test_a_set_does_not_depend_on_the_others_the_cap_or_any_seed(name, data, loaded):
    with torch.random.fork_rng():
        torch.manual_seed(1)
        capped = loaded(score=[name], score_size=40, train_size=10).scored
    for split in ("val", "test"):
        part, whole = capped[f"{split}/{name}"], data.scored[f"{split}/{name}"]
        rows = torch.searchsorted(whole.source, part.source)
        assert part.images.shape == (40, 1, 40, 40) and part.images.dtype == torch.uint8
        assert torch.equal(part.images, whole.images[rows])
        assert torch.equal(part.labels, whole.labels[rows])


def test_batches_are_the_images_in_order(data):
    scored = data.scored["test/affnist"]
    assert torch.equal(torch.cat(list(scored.batches(300, None))), scored.images / 255)


def test_originals_are_test_digits_as_they_were(data, sample):
    rows = np.searchsorted(sample["test_index"], data.originals.source.numpy())
    assert len(rows) == 1000
    assert np.array_equal(data.originals.images[:, 0], sample["test_images"][rows])


def test_data_pickles_without_what_the_caps_left_out(loaded):
    data = loaded(score=GENERATED, train_size=20, score_size=10)
    content = pickle.dumps(data)
    assert len(content) < data.originals.images.numel() + 300_000
    copy = pickle.loads(content)
    assert copy.scored["val/bim"].attack == data.scored["val/bim"].attack
    assert torch.equal(copy.train.images, data.train.images)


def test_the_fingerprint_follows_the_options(loaded):
    blocks = [{}, {"shift": 5}, {"train_size": 99}, {"score": ["fgsm"]}, {}]
    prints = [loaded(score_size=5, **block).fingerprint for block in blocks]
    assert len(set(prints)) == 4 and prints[0] == prints[-1]


def test_every_machine_and_release_scores_the_same_images(loaded):
    """Stored results can only be compared with new ones while these hold."""
    data = loaded(score=["multimnist"], score_size=100)
    pixels = b"".join(scored.images.numpy().tobytes() for scored in data.scored.values())
    assert hashlib.sha256(pixels).hexdigest().startswith("ac66fb724db57622")
    assert data.fingerprint.startswith("fc4466053faa4b8e")
