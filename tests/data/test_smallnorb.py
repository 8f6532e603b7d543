import gzip
import itertools

import numpy as np
import pytest
import torch

from sweeper.errors import InputError
from sweeper.vision.data import Augment

NAMES = {
    "train": "smallnorb-5x46789x9x18x6x2x96x96-training-{}.mat",
    "test": "smallnorb-5x01235x9x18x6x2x96x96-testing-{}.mat",
}


def matrix_file(array):
    magic = 0x1E3D4C55 if array.dtype == np.uint8 else 0x1E3D4C54
    sizes = [*array.shape, 1, 1][: max(3, array.ndim)]
    return np.array([magic, array.ndim, *sizes], "<i4").tobytes() + array.tobytes()


def write(folder, split, images, labels, info, packed=False):
    for part, array in (("dat", images), ("cat", labels), ("info", info)):
        name, content = NAMES[split].format(part), matrix_file(array)
        if packed:
            name, content = f"{name}.gz", gzip.compress(content, compresslevel=1)
        (folder / name).write_bytes(content)


@pytest.fixture(scope="module")
def turntable(tmp_path_factory):
    """Every viewpoint of a few toys. The left image's pixels are its azimuth / 2 in degrees,
    and the right one's its elevation plus 100 times its class."""
    folder = tmp_path_factory.mktemp("smallnorb")
    toys = {"train": [(0, 4), (1, 4), (0, 9)], "test": [(0, 0)]}
    for split in toys:
        views = itertools.product(toys[split], range(9), range(0, 36, 2))
        rows = np.array([(*toy, elevation, azimuth, 0) for toy, elevation, azimuth in views], "<i4")
        rows = np.random.default_rng(0).permutation(rows)
        levels = np.stack([5 * rows[:, 3], 30 + 5 * rows[:, 2] + 100 * rows[:, 0]], axis=1)
        images = np.broadcast_to(levels.astype(np.uint8)[..., None, None], (len(rows), 2, 96, 96))
        write(folder, split, images, rows[:, 0], rows[:, 1:])
    return folder


def viewpoint(images):
    """Azimuth and elevation [B, 2], as the turntable's float pixels tell them."""
    return images[:, :, 0, 0].mul(255).round() * torch.tensor([2, 1])


def test_the_test_writer_makes_the_real_label_file(real_data):
    content = (real_data / "smallnorb" / NAMES["train"].format("cat")).read_bytes()
    labels = np.frombuffer(content[-4 * 24_300 :], "<i4")
    assert np.bincount(labels).tolist() == [4860] * 5
    assert matrix_file(labels) == content


@pytest.mark.parametrize("packed", [False, True])
def test_real_pairs_are_halved_and_cropped(packed, real_data, loaded, tmp_path):
    real = np.load(real_data / "smallnorb" / "smallnorb_real_12_pairs.npz")
    for split in NAMES:
        write(
            tmp_path, split, *(real[f"{split}_{p}"] for p in ("images", "labels", "info")), packed
        )
    data = loaded(tmp_path, train="smallnorb")
    halved = real["test_images"].reshape(6, 2, 48, 2, 48, 2).mean(axis=(3, 5))
    test, val = data.scored["test/clean"], data.scored["val/clean"]
    assert np.abs(test.images.numpy() - halved[..., 8:40, 8:40]).max() <= 0.5
    assert np.array_equal(test.labels[:, 0], real["test_labels"])
    assert np.array_equal(val.groups["azimuth"], 10 * real["train_info"][val.source.tolist(), 2])
    assert next(data.train.batches(8, 0)).images.shape == (6 - len(val), 2, 32, 32)


def test_validation_is_a_toy_that_training_never_sees(turntable, loaded):
    data = loaded(turntable, train="smallnorb")
    assert len(data.train) == 2 * 162
    assert data.scored["val/clean"].groups["instance"].tolist() == [9] * 162


@pytest.mark.parametrize(
    ("axis", "familiar", "every"),
    [
        ("azimuth", {300, 320, 340, 0, 20, 40}, range(0, 360, 20)),
        ("elevation", {30, 35, 40}, range(30, 75, 5)),
    ],
)
def test_novel_viewpoints_are_those_left_out_of_training(axis, familiar, every, turntable, loaded):
    train = {"set": "smallnorb", "viewpoints": f"{axis}s"}
    data = loaded(turntable, train=train, score=[f"novel-{axis}s"])
    batch = next(data.train.batches(1000, 0, other_view=True))
    for images in (batch.images, batch.other_view):
        azimuth, elevation = viewpoint(images).unbind(1)
        assert set((azimuth if axis == "azimuth" else elevation % 100).tolist()) == familiar
    for split in ("val", "test"):
        novel = data.scored[f"{split}/novel-{axis}s"]
        assert set(data.scored[f"{split}/clean"].groups[axis].tolist()) == familiar
        assert set(novel.groups[axis].tolist()) == set(every) - familiar
        groups = torch.stack([novel.groups["azimuth"], novel.groups["elevation"]], dim=1)
        assert torch.equal(viewpoint(next(novel.batches(1000))).long(), groups)


@pytest.mark.parametrize("train_size", ["all", 9, 2])
def test_the_other_view_is_the_same_toy_by_the_stated_change(train_size, turntable, loaded):
    train = loaded(turntable, train="smallnorb", train_size=train_size).train
    batch = next(train.batches(1000, 0, other_view=True))
    change = (viewpoint(batch.other_view) - viewpoint(batch.images) + 180) % 360 - 180
    assert torch.allclose(batch.view_change, change.deg2rad())
    assert change.any(dim=1).all() == (train_size != 2)
    if train_size == "all":
        assert change.abs().amax(dim=0).tolist() == [40, 10]


def test_a_mirrored_pair_turns_the_other_way(turntable, loaded):
    train = loaded(turntable, train="smallnorb").train
    plain, flipped = (next(train.batches(99, 0, Augment(flip=on), True)) for on in (False, True))
    assert torch.equal(plain.view_change.abs(), flipped.view_change.abs())
    assert (plain.view_change != flipped.view_change).any(dim=0).tolist() == [True, False]
    on_meta = next(train.to("meta").batches(99, 0, Augment(flip=True), True))
    assert on_meta.other_view.is_meta and on_meta.view_change.shape == (99, 2)


@pytest.mark.parametrize(
    ("part", "damage"),
    [
        ("dat", lambda content: content[:-1]),
        ("dat", lambda content: b""),
        ("cat", lambda content: b"MATLAB 5.0 MAT-file" + content),
        ("cat", lambda content: content[:-1] + b"\x01"),
        ("info", lambda content: matrix_file(np.zeros((3, 4), "<i4"))),
    ],
)
def test_a_damaged_file_is_named(part, damage, turntable, loaded, tmp_path):
    name = NAMES["test"].format(part)
    for path in turntable.iterdir():
        content = path.read_bytes()
        (tmp_path / path.name).write_bytes(damage(content) if path.name == name else content)
    with pytest.raises(InputError, match=name):
        loaded(tmp_path, train="smallnorb")
