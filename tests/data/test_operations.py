"""The contract that every operation keeps, and what each corruption does."""

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage, stats

from sweeper.vision.data.geometry import blank_margins, centre
from sweeper.vision.data.operations import CORRUPTIONS, OPERATIONS, SUITE
from sweeper.vision.data.operations.exact import LEVELS, draws_for, random_levels

SUMS = {
    "gaussian-noise": 3666600,
    "shot-noise": 3422151,
    "impulse-noise": 3693067,
    "gaussian-blur": 3670856,
    "motion-blur": 3666501,
    "pixelate": 3673735,
    "contrast": 3672809,
    "brightness": 6028105,
    "occlusion": 3627938,
    "rotate": 3586457,
    "shear": 3574645,
    "scale": 3493209,
    "stripe": 3676628,
    "dotted-line": 3739603,
    "zigzag": 3768074,
    "translate": 3591107,
    "glass-blur": 3669573,
    "fog": 3633674,
    "spatter": 3239417,
    "edges": 2621556,
}
every_corruption = pytest.mark.parametrize("name", CORRUPTIONS)


def corrupted(name, severity, images, keys=None, canvas=None):
    keys = torch.arange(len(images), device=images.device) if keys is None else keys
    side = canvas or images.shape[-1]
    return CORRUPTIONS[name].at_severity(severity, images, keys, lambda each: centre(each, side))


def noise(*shape):
    generator = torch.Generator().manual_seed(0)
    return torch.randint(256, shape, dtype=torch.uint8, generator=generator)


def flat(level, count=200):
    return torch.full((count, 1, 28, 28), level, dtype=torch.uint8)


@pytest.fixture(scope="module")
def digits(sample):
    return torch.from_numpy(sample["test_images"][:64, None])


def test_the_suite_has_fifteen_corruptions_at_five_severities():
    assert len(SUITE) == 15 and set(SUITE) <= set(CORRUPTIONS)
    assert all(len(each.severities) == 5 for each in CORRUPTIONS.values())


@every_corruption
@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 33, 33), (2, 8, 8)])
def test_an_image_depends_on_itself_and_its_key_alone(name, shape):
    images, keys = noise(37, *shape), torch.arange(37) * 977 + 2**32
    untouched = images.clone()
    for severity in (1, 5):
        together = corrupted(name, severity, images, keys)
        assert together.shape == images.shape and together.dtype == torch.uint8
        for rows in (torch.tensor([36]), torch.arange(37).flip(0)[:20]):
            assert torch.equal(corrupted(name, severity, images[rows], keys[rows]), together[rows])
    assert torch.equal(images, untouched)


@pytest.mark.parametrize("name", OPERATIONS)
def test_nothing_is_read_from_the_device(name):
    images = noise(4, 3, 16, 16).to("meta")
    draws = draws_for(name, torch.arange(4, device="meta"))
    assert OPERATIONS[name].change(images, 0.1, draws).is_meta


@every_corruption
def test_half_precision_around_it_changes_nothing(name, digits):
    with torch.autocast("cpu", torch.bfloat16):
        inside = corrupted(name, 3, digits)
    assert torch.equal(inside, corrupted(name, 3, digits))


@every_corruption
@pytest.mark.parametrize("colour", [False, True])
def test_each_severity_is_further_from_the_clean_image(name, colour, digits):
    images = torch.cat([digits, 255 - digits, digits // 2], dim=1) if colour else digits
    errors = [(corrupted(name, s, images) - images.float()).square().mean() for s in range(1, 6)]
    assert errors[0] > 0 and errors == sorted(set(errors))


@pytest.mark.parametrize("name", [name for name in CORRUPTIONS if "noise" not in name])
def test_a_corruption_scales_with_the_image(name, digits):
    def change(images):
        return (corrupted(name, 4, images) - images.float()).abs().mean().item()

    doubled = digits.repeat_interleave(2, dim=2).repeat_interleave(2, dim=3)
    assert change(doubled) == pytest.approx(change(digits), rel=0.25)


@every_corruption
def test_only_noise_and_light_reach_past_the_object(name, digits):
    on_canvas = corrupted(name, 3, digits, canvas=40)
    if CORRUPTIONS[name].on_canvas:
        assert torch.equal(on_canvas, corrupted(name, 3, centre(digits, 40)))
    else:
        assert torch.equal(on_canvas, centre(corrupted(name, 3, digits), 40))


def test_the_pixels_never_change():
    """Scores of stored sweeps were measured on these very images."""
    images = torch.from_numpy(np.random.RandomState(0).randint(256, size=(8, 3, 20, 20))).byte()
    weights = torch.arange(images.numel()).view(images.shape) % 7
    sums = {n: (corrupted(n, 4, images) * weights).sum().item() for n in CORRUPTIONS}
    # Another CPU may round a few interpolated pixels the other way.
    assert sums == pytest.approx(SUMS, abs=30)


def test_random_numbers_are_uniform_and_unrelated_between_images_splits_and_purposes():
    keys = torch.arange(4000)
    draws = [draws_for("a", keys), draws_for("a", keys + 2**32), draws_for("b", keys)]
    columns = torch.cat([*draws, draws_for("a", keys + 1)], dim=1).T
    assert all(stats.kstest(column, "uniform").pvalue > 1e-3 for column in columns)
    assert (torch.corrcoef(columns) - torch.eye(8)).abs().max() < 0.06
    levels = random_levels(draws[0][:200], 4000)
    assert stats.chisquare(levels.flatten().bincount(minlength=LEVELS)).pvalue > 1e-3
    assert (torch.corrcoef(levels.float()) - torch.eye(200)).abs().max() < 0.08


def test_noise_has_its_stated_distribution():
    gaussian = corrupted("gaussian-noise", 2, flat(128)) / 255
    assert (gaussian.mean(), gaussian.std()) == pytest.approx((128 / 255, 0.12), abs=1e-3)
    shot = corrupted("shot-noise", 5, flat(102))
    shares = [(shot == level).float().mean() for level in (0, 85, 170)]
    assert shares == pytest.approx(stats.poisson(3 * 0.4).pmf(range(3)), abs=4e-3)
    assert not corrupted("shot-noise", 5, flat(0)).any()
    impulse = corrupted("impulse-noise", 4, flat(128))
    shares = [(impulse == level).float().mean() for level in (0, 128, 255)]
    assert shares == pytest.approx([0.085, 0.83, 0.085], abs=4e-3)


def test_blur_pixelation_and_rotation_agree_with_scipy_and_pillow(digits):
    digit, pixels = digits[1:2], digits[1, 0].numpy()

    def distance(name, severity, theirs):
        """Away from the edges, past which each library imagines something else."""
        ours = corrupted(name, severity, digit)[0, 0].numpy()
        return np.abs(ours - np.float32(theirs))[3:-3, 3:-3].max()

    exact = np.float32(pixels)
    assert distance("gaussian-blur", 2, ndimage.gaussian_filter(exact, 1)) < 2
    blocks = Image.fromarray(pixels).resize((11, 11), Image.BOX).resize((28, 28), Image.BOX)
    assert distance("pixelate", 3, blocks) <= 1
    turned = (ndimage.rotate(exact, np.degrees(a), reshape=False, order=1) for a in (0.4, -0.4))
    assert min(distance("rotate", 2, each) for each in turned) <= 1


def test_motion_blur_leaves_the_object_where_it_was():
    dot = flat(0)
    dot[..., 12:16, 12:16] = 255
    ink = corrupted("motion-blur", 3, dot).float().sum(dim=(1, 2))
    assert ((ink @ torch.arange(28.0)) / ink.sum(dim=1) - 13.5).abs().max() < 0.01
    assert ((ink > 0).sum(dim=1) >= 8).all()


def test_occlusion_is_a_square_over_the_middle():
    framed = centre(flat(255)[..., :26, :26], 28)
    before, after = blank_margins(framed - corrupted("occlusion", 3, framed))
    assert (before + after == 28 - 9).all() and (before.min(), before.max()) == (3, 16)


@pytest.mark.parametrize("severity", [1, 5])
def test_spatter_covers_its_share(severity):
    covered = (corrupted("spatter", severity, flat(255)) < 255).float().mean()
    assert covered == pytest.approx(CORRUPTIONS["spatter"].magnitude(severity), rel=0.1)


@pytest.mark.parametrize("name", ["dotted-line", "zigzag", "occlusion", "rotate", "scale"])
def test_dark_ink_on_white_is_treated_as_light_ink_on_black(name, digits):
    negative = 255 - corrupted(name, 3, 255 - digits)
    assert (negative.int() - corrupted(name, 3, digits)).abs().max() <= 1
