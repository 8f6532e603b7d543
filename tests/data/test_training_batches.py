from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sweeper.errors import InputError, UnbuildableError
from sweeper.spec.configs import Configs
from sweeper.spec.resolve import resolve
from sweeper.vision.data import Augment, TrainingSet
from sweeper.vision.data.augment import SWITCHES
from sweeper.vision.data.geometry import blank_margins
from sweeper.vision.data.operations import CORRUPTIONS

EVERYTHING = Augment(**dict.fromkeys(SWITCHES, True), corruption=tuple(CORRUPTIONS))


@pytest.fixture(scope="module")
def digits(loaded):
    return loaded(train_size=500, score_size=1).train


def epoch(train, seed=0, batch_size=128, **switches):
    """The images as bytes, and the labels."""
    batches = list(train.batches(batch_size, seed, Augment(**switches)))
    images = torch.cat([batch.images for batch in batches]).mul(255).round().byte()
    return images, torch.cat([batch.labels for batch in batches])


def copies(image, count=2000):
    size = image.shape[-1]
    images = image.expand(count, 1, size, size)
    return TrainingSet(images, torch.zeros(count, dtype=torch.int64), size, size, shift=0)


def box(top, bottom, left, right):
    image = torch.zeros(28, 28, dtype=torch.uint8)
    image[top:bottom, left:right] = 255
    return image


@given(st.integers(2, 40), st.integers(1, 50))
def test_an_epoch_has_every_image_once_and_never_ends_with_one(count, batch_size):
    train = TrainingSet(torch.zeros(count, 1, 4, 4).byte(), torch.arange(count), 4, 6, shift=1)
    labels = [batch.labels for batch in train.batches(batch_size, seed=0)]
    assert len(labels) == train.steps(batch_size)
    assert all(len(batch) == batch_size for batch in labels[:-1])
    assert 2 <= len(labels[-1]) <= batch_size + 1
    assert sorted(torch.cat(labels).flatten().tolist()) == list(range(len(train)))


def test_digits_stay_whole_and_keep_their_labels(digits):
    images, labels = epoch(digits)
    seen = zip(images.sum(dim=(1, 2, 3)).tolist(), labels[:, 0].tolist(), strict=True)
    held = zip(digits.images.sum(dim=(1, 2, 3)).tolist(), digits.labels.tolist(), strict=True)
    assert sorted(seen) == sorted(held)


def test_every_shift_up_to_the_limit_occurs():
    images, _ = epoch(replace(copies(box(0, 28, 0, 28)), canvas=40, shift=6))
    before, after = blank_margins(images)
    assert len(before.unique(dim=0)) == 13**2 and (before + after == 12).all()


@pytest.mark.parametrize("labels_per_image", [1, 2])
def test_an_epoch_depends_on_its_seed_alone(labels_per_image, digits):
    train = replace(digits, labels_per_image=labels_per_image)
    state = torch.get_rng_state()
    first, _ = epoch(train, seed=3, **dict(EVERYTHING))
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(first, epoch(train, seed=3, batch_size=50, **dict(EVERYTHING))[0])
    assert not torch.equal(first, epoch(train, seed=4, **dict(EVERYTHING))[0])


def test_pairs_are_their_parts_added_and_are_fresh_each_epoch(loaded):
    train = loaded(train="multimnist-sample", canvas=36, train_size=200, score_size=1).train
    first, second = (next(train.batches(200, seed)) for seed in (0, 1))
    assert first.parts.shape == (200, 2, 1, 36, 36)
    assert torch.allclose(first.images, first.parts.sum(dim=1).clamp(max=1))
    assert (first.labels[:, 0] != first.labels[:, 1]).all()
    held = set(zip(train.images.sum(dim=(1, 2, 3)).tolist(), train.labels.tolist(), strict=True))
    inks = [batch.parts.mul(255).round().sum(dim=(2, 3, 4)) for batch in (first, second)]
    assert (
        set(zip(inks[0].flatten().tolist(), first.labels.flatten().tolist(), strict=True)) == held
    )
    assert len(torch.cat(inks).unique(dim=0)) > 390


@pytest.mark.parametrize("train", ["mnist-sample", "multimnist-sample"])
def test_batches_never_read_from_the_device(train, loaded):
    data = loaded(train=train, train_size=20, score_size=4).to("meta")
    [batch] = data.train.batches(20, 0, EVERYTHING)
    assert batch.images.is_meta and batch.labels.is_meta and batch.parts.is_meta
    assert batch.labels.shape == (20, data.task.labels_per_image)
    assert next(data.scored["val/clean"].batches(4)).is_meta and data.originals.images.is_meta


def test_digits_have_no_other_view(digits):
    with pytest.raises(UnbuildableError, match="viewpoints"):
        next(digits.batches(8, 0, other_view=True))


@pytest.mark.parametrize("switch", SWITCHES)
def test_a_switch_changes_images_but_not_their_order(switch, digits):
    (plain, order), (images, labels) = epoch(digits), epoch(digits, **{switch: True})
    assert torch.equal(order, labels)
    assert (plain != images).flatten(1).any(1).float().mean() > 0.4


def test_rotation_turns_half_by_a_clipped_normal():
    images, _ = epoch(copies(box(13, 15, 4, 24)), rotation=True)
    steps, weights = torch.arange(28) - 13.5, images[:, 0].float()
    rows, columns = steps[:, None], steps[None, :]
    skew, spread = (2 * rows * columns * weights), (columns**2 - rows**2) * weights
    degrees = torch.atan2(skew.sum((1, 2)), spread.sum((1, 2))).rad2deg() / 2
    turned = degrees[degrees != 0]
    assert len(turned) == pytest.approx(1000, abs=70) and turned.abs().max() < 30.5
    assert turned.std() == pytest.approx(30 * 0.33, rel=0.08) and turned.mean().abs() < 1


def test_shift_uses_the_margin_on_each_side_and_loses_no_ink():
    image = box(2, 18, 12, 28)
    images, _ = epoch(copies(image), shift=True)
    assert (images.sum(dim=(1, 2, 3)) == image.sum()).all()
    before, _ = blank_margins(images)
    assert before[:, 0].min() == 0 and before[:, 0].max() >= 11
    assert before[:, 1].min() <= 1 and before[:, 1].max() == 12


def test_width_narrows_by_one_to_eight_pixels():
    images, _ = epoch(copies(box(0, 28, 0, 28)), width=True)
    lost = (28 - images[:, 0].sum(dim=2) / 255).round()
    assert (lost == lost[:, :1]).all()
    assert lost.unique().tolist() == list(range(1, 9)) and lost.median() == 2


def test_erasure_clears_one_patch_with_its_corner_from_4_to_22():
    images, _ = epoch(copies(box(0, 28, 0, 28)), erasure=True)
    corner, after = blank_margins(255 - images)
    assert ((images == 0).sum(dim=(1, 2, 3)) == 16).all() and (corner + after == 24).all()
    assert corner.unique().tolist() == list(range(4, 23))


def test_flip_mirrors_half():
    image = box(0, 5, 0, 9)
    images = epoch(copies(image), flip=True)[0][:, 0]
    kept, mirrored = ((images == each).flatten(1).all(1) for each in (image, image.flip(1)))
    assert (kept ^ mirrored).all() and kept.sum() == pytest.approx(1000, abs=70)


def test_pad_crop_moves_by_up_to_an_eighth():
    images, _ = epoch(copies(torch.full((32, 32), 9, dtype=torch.uint8)), pad_crop=True)
    before, after = blank_margins(images)
    assert (before - after).unique().tolist() == list(range(-4, 5))


def test_jitter_covers_its_ranges_of_brightness_and_contrast():
    images, _ = epoch(copies(torch.tensor([[108, 148]] * 2, dtype=torch.uint8)), jitter=True)
    dark, light = images[:, 0, 0].float().unbind(1)
    assert torch.aminmax((dark + light) / 2 - 128) == pytest.approx((-63, 63), abs=1)
    assert torch.aminmax((light - dark) / 40) == pytest.approx((0.2, 1.8), abs=0.03)


@pytest.mark.parametrize("switch", SWITCHES)
def test_a_strength_of_one_is_the_switch_and_a_lower_one_does_less(switch, digits):
    plain, on, one, half, zero = (
        epoch(digits, **{switch: strength})[0].float() for strength in (False, True, 1.0, 0.5, 0.0)
    )
    assert torch.equal(on, one) and torch.equal(plain, zero)
    assert 0 < (half - plain).abs().sum() < 0.8 * (one - plain).abs().sum()


def test_half_of_the_objects_get_one_of_the_corruptions():
    train = replace(copies(box(0, 28, 0, 28) // 2), canvas=32)
    images, _ = epoch(train, corruption=["brightness", "stripe"], severity=2.5)
    is_lighter, is_striped = images[:, 0, 0, 0] == 64, images[:, 0, 9, 2] == 128
    assert (is_lighter.sum(), is_striped.sum()) == pytest.approx((500, 500), abs=60)
    assert not (is_lighter & is_striped).any()
    assert torch.equal(
        *(images[~is_lighter & ~is_striped], epoch(train)[0][~is_lighter & ~is_striped])
    )


def configs(**augment):
    spec = {"name": "a", "data": {"train": "mnist-sample"}, "training": {"augment": augment}}
    return Configs(resolve(spec | {"arms": {"a": {"model": "cnn"}}}), "a")


def test_strengths_are_searched_and_equal_ones_are_one_config():
    def distinct(**augment):
        space = configs(**augment)
        return {space.identify(point) for point in space.points()}

    assert distinct(rotation=[0, 1]) == distinct(rotation=[False, True])
    assert len(distinct(rotation={"min": 0, "max": 2, "step": 0.5})) == 5
    assert len(distinct(corruption=["none", "fog"], severity=[0, 1, 2])) == 3
    assert distinct(corruption={"value": ["Fog", "fog"]}) == distinct(corruption="fog")


@pytest.mark.parametrize(
    ("augment", "complaint"),
    [
        ({"corruption": "gaussian_noise"}, "corruption: .*'gaussian-noise'"),
        ({"rotation": 30}, "rotation: .*a strength from 0 to 6"),
    ],
)
def test_a_wrong_augmentation_is_explained(augment, complaint):
    with pytest.raises(InputError, match=complaint):
        configs(**augment)
