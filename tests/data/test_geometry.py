import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from sweeper.vision.data.geometry import (
    affine_matrices,
    blank_margins,
    overlay,
    place,
    render_affine,
)
from sweeper.vision.data.objects import sample_rows


def noise(*shape):
    generator = torch.Generator().manual_seed(0)
    return torch.randint(1, 256, shape, dtype=torch.uint8, generator=generator)


@given(st.integers(2, 9), st.integers(2, 12), st.integers(-4, 4), st.integers(-4, 4))
def test_place_agrees_with_a_loop_over_pixels(size, canvas, down, right):
    image = noise(1, 2, size, size)
    expected = torch.zeros(1, 2, canvas, canvas, dtype=torch.uint8)
    corner = (canvas - size) // 2
    for row, column in np.ndindex(size, size):
        to = (corner + row + down, corner + column + right)
        if min(to) >= 0 and max(to) < canvas:
            expected[0, :, *to] = image[0, :, row, column]
    assert torch.equal(place(image, canvas, torch.tensor([[down, right]]), reach=4), expected)


def test_overlay_adds_and_caps_every_pair_of_levels():
    first, second = torch.cartesian_prod(torch.arange(256), torch.arange(256)).unbind(1)
    assert torch.equal(overlay(first.byte(), second.byte()), (first + second).clamp(max=255).byte())


def test_rendering_whole_pixel_moves_loses_nothing():
    images, offsets = noise(2, 3, 28, 28), torch.tensor([[3, -6], [0, 5]])
    moved = render_affine(images, affine_matrices(torch.zeros(2)), 40, offsets)
    assert torch.equal(moved, place(images, 40, offsets, 6))
    turned = render_affine(images, affine_matrices(torch.full((2,), 90.0)), 28)
    assert torch.equal(turned, images.rot90(1, (2, 3)))


def test_rendering_is_unchanged_by_mixed_precision():
    images, matrices = noise(2, 1, 28, 28), affine_matrices(torch.tensor([13.0, -7.0]), 0.1)
    with torch.autocast("cpu"):
        mixed = render_affine(images, matrices, 40)
    assert torch.equal(mixed, render_affine(images, matrices, 40))


def test_blank_margins():
    images = torch.zeros(2, 2, 8, 8, dtype=torch.uint8)
    images[0, 0, 1, 2], images[0, 1, 4, 3] = 1, 200
    before, after = blank_margins(images)
    assert (before.tolist(), after.tolist()) == ([[1, 2], [0, 0]], [[3, 4], [0, 0]])


@given(st.lists(st.integers(1, 30), min_size=2, max_size=5), st.integers(1, 100))
def test_a_sample_is_stratified_and_inside_any_larger_one(sizes, count):
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    count = min(count, len(labels))
    rows = sample_rows(labels, count)
    assert len(rows.unique()) == count
    assert set(rows.tolist()) <= set(sample_rows(labels, count + 1).tolist())
    taken = labels[rows].bincount(minlength=len(sizes))
    # No class's share runs more than one object ahead of another's.
    assert ((taken - 1) / torch.tensor(sizes)).max() <= (taken / torch.tensor(sizes)).min()
