"""Moving and resizing batches of images [B, C, H, W]. Points are (row, column) from the centre."""

import torch
from torch import Tensor
from torch.nn import functional as F

# Float error must not truncate a pixel that was copied whole to the grey level below.
_ROUNDING_SLACK = 0.01


def to_float(images: Tensor) -> Tensor:
    """uint8 images as float32 in 0..1."""
    return images.to(torch.float32).div_(255)


def centre(images: Tensor, canvas: int) -> Tensor:
    """The images in the middle of the canvas: padded with zeros, or cropped.

    Images that already fill it are not copied.
    """
    if images.shape[-2:] == (canvas, canvas):
        return images
    rows, columns = (canvas - length for length in images.shape[-2:])
    return F.pad(images, (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2))


def place(images: Tensor, canvas: int, offsets: Tensor, reach: int) -> Tensor:
    """Like `centre`, with each image moved by whole-pixel `offsets` [B, 2] of at most `reach`.

    The caller states the reach because reading it from the offsets would stall a GPU.
    """
    if reach == 0:
        return centre(images, canvas)
    windows = centre(images, canvas + 2 * reach).unfold(2, canvas, 1).unfold(3, canvas, 1)
    rows, columns = (reach - offsets).unbind(1)
    return windows[torch.arange(len(images), device=images.device), :, rows, columns]


def overlay(first: Tensor, second: Tensor) -> Tensor:
    """The sum of two uint8 batches, capped at 255."""
    return first + torch.minimum(second, 255 - first)


def affine_matrices(
    degrees: Tensor,
    shear: Tensor | float = 0.0,
    height: Tensor | float = 1.0,
    width: Tensor | float = 1.0,
) -> Tensor:
    """[B, 2, 2]: rotate anticlockwise by `degrees` [B], then shear, then scale, as affNIST does."""
    angle = torch.deg2rad(degrees)
    cos, sin = angle.cos(), angle.sin()
    entries = [height * (cos + shear * sin), height * (shear * cos - sin), width * sin, width * cos]
    return torch.stack(entries, dim=1).view(-1, 2, 2)


def render_affine(
    images: Tensor,
    matrices: Tensor,
    canvas: int,
    offsets: Tensor | None = None,
    fill: Tensor | None = None,
) -> Tensor:
    """uint8 images in which point p has moved to `matrices` p + `offsets`, on the canvas.

    One inverse-mapped bilinear pass, truncated to whole grey levels. Outside the image lies `fill`
    [B, C, 1, 1], or else zero.
    """
    a, b, c, d = matrices.to(torch.float32).reshape(-1, 4, 1, 1).unbind(1)
    steps = torch.arange(canvas, device=images.device) - (canvas - 1) / 2
    rows, columns = steps[:, None], steps[None, :]
    if offsets is not None:
        down, right = offsets.to(torch.float32).reshape(-1, 2, 1, 1).unbind(1)
        rows, columns = rows - down, columns - right
    # The inverse is written out, since a matrix product may run in reduced precision.
    scale = 2 / images.shape[-1] / (a * d - b * c)
    x, y = scale * a * columns - scale * c * rows, scale * d * rows - scale * b * columns
    grid = torch.stack([x, y], dim=1).permute(0, 2, 3, 1)
    pixels = images.to(torch.float32)
    if fill is None:
        rendered = F.grid_sample(pixels, grid, align_corners=False)
    else:
        rendered = F.grid_sample(pixels - fill, grid, align_corners=False).add_(fill)
    return rendered.add_(_ROUNDING_SLACK).to(torch.uint8)


def background(images: Tensor) -> Tensor:
    """[B, C, 1, 1]: the median of the corners and of the middles of the edges."""
    rows, columns = ((0, (length - 1) // 2, -1) for length in images.shape[-2:])
    rim = [images[..., row, column] for row in rows for column in columns]
    del rim[4]
    # Not `median`, which a GPU refuses in deterministic mode.
    return torch.stack(rim, dim=2).sort(dim=2).values[..., 3:4, None]


def blank_margins(images: Tensor) -> tuple[Tensor, Tensor]:
    """The blank (rows, columns) before and after the ink, each [B, 2]; zero for a blank image."""
    inked = torch.stack([images.amax(dim=(1, 3)), images.amax(dim=(1, 2))], dim=1).clamp(max=1)
    return inked.argmax(dim=2), inked.flip(2).argmax(dim=2)


Amount = Tensor | float
"""One for all the images, or one for each [B]."""


def warped(
    images: Tensor,
    canvas: int | None = None,
    *,
    rotation: Amount = 0,
    shear_x: Amount = 0,
    shear_y: Amount = 0,
    scale: Amount = 1,
    width: Amount = 1,
    shift_x: Amount = 0,
    shift_y: Amount = 0,
    fill: Tensor | None = None,
) -> Tensor:
    """The factors apply in the order above. Rotation is in degrees, and shifts in pixels."""
    zeros = torch.zeros(len(images), device=images.device)
    angle = torch.deg2rad(zeros + rotation)
    cos, sin = angle.cos(), angle.sin()
    rows = [scale * (cos + shear_y * sin), scale * (shear_y * cos - sin)]
    columns = [scale * width * (sin + shear_x * cos), scale * width * (cos - shear_x * sin)]
    matrices = torch.stack([*rows, *columns], dim=1).view(-1, 2, 2)
    offsets = torch.stack([zeros + shift_y, zeros + shift_x], dim=1)
    return render_affine(images, matrices, canvas or images.shape[-1], offsets, fill)
