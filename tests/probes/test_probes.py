import io
import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from sweeper.vision import data as datasets
from sweeper.vision.data.geometry import centre, to_float
from sweeper.vision.models import registry
from sweeper.vision.models.model import Model
from sweeper.vision.probes import (
    Subject,
    compactness_score,
    pose_against_shift,
    run_probes,
    shuffle,
)

SMALL = {"depth": 2, "width": 4}


def load(**options):
    return datasets.load(datasets.DataOptions.parse({"train_size": 10, **options}))


@pytest.fixture(scope="module")
def digits():
    return load(train="mnist-sample", score_size=20)


class Memoriser(Model):
    """Knows the centred test digits by heart, and names a class that doesn't exist otherwise."""

    def __init__(self, data):
        super().__init__()
        self.known = to_float(centre(data.originals.images, data.task.image_size)).flatten(1)
        self.labels = data.originals.labels[:, 0]

    def forward(self, images):
        distance, nearest = torch.cdist(images.flatten(1), self.known).min(1)
        return torch.eye(11)[torch.where(distance < 0.1, self.labels[nearest], 10)]


@pytest.mark.parametrize("canvas", [40, 41])
def test_a_memoriser_is_right_only_where_nothing_changed(canvas):
    data = load(train="mnist-sample", score_size=8, canvas=canvas)
    found = run_probes(Memoriser(data), data, 0)
    for name, unchanged in {
        "rotation": 0,
        "shift": 0,
        "scale": 1,
        "shear": 0,
        "shuffle": 1,
    }.items():
        assert found[f"{name}/accuracy"].tolist() == (found[f"{name}/x"] == unchanged).tolist()
    untouched = np.outer(found["map/scale"] == 1, found["map/rotation"] == 0)
    assert found["map/accuracy"].tolist() == untouched.tolist()
    assert not any(name.startswith(("compactness", "couplings", "nudge", "pose")) for name in found)


def test_transforms_go_the_way_they_are_named(digits):
    subject = Subject.of(Model(), digits, 0)
    centred = centre(subject.objects, 40)
    assert subject.transformed(subject.objects, shift_x=3).equal(centred.roll(3, 3))
    assert subject.transformed(subject.objects, shift_y=-2).equal(centred.roll(-2, 2))
    assert subject.transformed(subject.objects, rotation=90).equal(centred.rot90(1, (2, 3)))
    sheared = subject.transformed(subject.objects, shear_x=0.3)
    assert sheared.any(3).equal(centred.any(3))
    assert not sheared.equal(centred)


def test_capsule_probes_repeat_and_can_be_stored(digits):
    options = SMALL | {"reconstruction": "conditional", "decoder": [8], "class_dim": 4}
    torch.manual_seed(0)
    model, clean = registry.build("capsnet", options, digits.task), digits.scored["test/clean"]
    for _ in range(30):  # Without batch statistics, the capsules are too short to agree.
        model(to_float(clean.images))
    found = run_probes(model.eval(), digits, 0)
    np.savez(file := io.BytesIO(), allow_pickle=False, **run_probes(model, digits, 0))
    np.testing.assert_equal(dict(np.load(io.BytesIO(file.getvalue()))), found)

    assert found["objects"] == 10
    assert found["couplings/largest"][0] == pytest.approx(0.1)
    assert (np.diff(found["couplings/largest"]) > 0).all()
    assert 0 < found["compactness/rotation"] < math.log(4)
    assert found["nudge/pictures"].shape == (7, 4, 1, 40, 40)
    unnudged = found["nudge/pictures"][3, 0].astype(int)
    assert abs(unnudged - found["reconstruction/pictures"][1, 0]).max() <= 1
    wrong = model(to_float(clean.images)).argmax(1) != clean.labels[:, 0]
    assert found["missed/rows"].tolist() == wrong.nonzero()[:, 0].tolist()
    np.testing.assert_equal(found["missed/pictures"], clean.images[wrong].numpy())


class InkFollower(Model):
    """Three parts, at 1, 0 and -1 times the centre of the ink. The last is absent."""

    def part_positions(self, images):
        ink, axis = images / images.sum((2, 3), keepdim=True), torch.arange(images.shape[-1]) * 1.0
        middle = torch.stack([ink.sum(2) @ axis, ink.sum(3) @ axis], -1)
        presence = torch.tensor([1.0, 1.0, 0.0]).expand(len(images), 3)
        return middle * torch.tensor([1.0, 0.0, -1.0])[:, None], presence[..., None]


def test_poses_are_followed_along_each_axis_and_absent_parts_do_not_count(digits):
    found = pose_against_shift(Subject.of(InkFollower(), digits, 0))
    whole = found["pose/shift"].abs() <= 6  # Beyond this, ink leaves the canvas.
    shifts = found["pose/shift"][whole].expand(2, -1)
    assert shifts.min() == -6 and shifts.max() == 6
    for name, wanted in {
        "capsules": shifts[..., None] * torch.tensor([1, 0, -1]),
        "mean": shifts / 2,
        "sd": shifts.abs() / 2,
    }.items():
        torch.testing.assert_close(found[f"pose/{name}"][:, whole], wanted, atol=0.01, rtol=0)


def test_a_model_trained_on_pairs():
    pairs = load(train="multimnist-sample", score_size=8)
    found = run_probes(registry.build("cnn", SMALL, pairs.task).eval(), pairs, 0)
    assert found["overlap/x"][-1] == 100
    assert found["overlap/accuracy"].shape == found["overlap/x"].shape


@pytest.mark.parametrize("channels", [2, 3])
def test_photographs_get_no_black_corners_and_no_overlap(digits, channels):
    def as_photographs(scored):
        return replace(
            scored, images=centre(scored.images, 28).repeat(1, channels, 1, 1) // 2 + 100
        )

    photos = replace(
        digits,
        task=replace(digits.task, image_size=28, channels=channels),
        originals=as_photographs(digits.originals),
        scored={"test/clean": as_photographs(digits.scored["test/clean"])},
    )
    model = registry.build("cnn", SMALL | {"class_dim": 4}, photos.task).eval()
    found = run_probes(model, photos, 0)
    assert min(found[f"{name}/pictures"].min() for name in ("rotation", "scale", "shift")) >= 99
    assert "overlap/x" not in found
    assert "compactness/scale" in found


@pytest.mark.parametrize("grid", [2, 3, 4])
def test_shuffling_moves_every_patch_whole(grid):
    def enlarge(patches):
        return patches.repeat_interleave(3, 2).repeat_interleave(3, 3)

    numbered = torch.arange(grid**2, dtype=torch.uint8).view(1, 1, grid, grid).repeat(20, 2, 1, 1)
    shuffled = shuffle(enlarge(numbered), grid, torch.Generator().manual_seed(0))
    patches = shuffled[..., ::3, ::3]
    assert shuffled.equal(enlarge(patches))
    assert (patches != numbered).all()
    assert patches.flatten(2).sort().values.equal(numbered.flatten(2))


@pytest.mark.parametrize(
    ("moving", "wanted"), [(1, math.log(16)), (4, math.log(4)), (16, 0), (0, 0)]
)
def test_compactness_counts_the_dimensions_that_move(moving, wanted):
    vectors = torch.ones(7, 3, 16)
    vectors[..., :moving] = torch.arange(7.0)[:, None, None]
    assert compactness_score(vectors).item() == pytest.approx(wanted, abs=1e-9)
