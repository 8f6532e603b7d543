"""Convolution in a transform domain (Toom-Cook, as Winograd's minimal filtering).

Correlating m outputs with r taps takes m + r - 1 multiplications once inputs and taps are
evaluated at that many points. In two dimensions, 6×6 outputs of a 5×5 kernel take 100 instead of
900, and each of the 100 is one large matrix product over tiles and channels.

A strided or long kernel is first cut into parts of at most 6 taps, which are stacked as channels.
"""

import math
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from sweeper.vision.layers.kernels.matmul import add_product, product
from sweeper.vision.layers.kernels.switch import by_plain_form

# Maps go through both halves of the transform a few at a time, so as to stay in the cache.
_VALUES_AT_A_TIME = 2**20
# Positive evaluation points, used with their negatives, chosen to amplify rounding least. The
# error grows fivefold with every two more points, so there are no more than ten.
_POINTS = {
    6: (0.29, 1.0, 3.45),
    8: (0.26, 0.75, 1.34, 3.9),
    10: (0.21, 0.61, 1.0, 1.63, 4.74),
}
_MOST_TAPS = 6
_TILE_VALUES_AT_A_TIME = 2**24
# Transforming one number costs as much as this many multiplications, as fitted to timed layers.
_COST_OF_A_VALUE, _COST_OF_A_WEIGHT = 64, 32


@dataclass(frozen=True)
class _SparseMatrix:
    """Compressed rows. `embedding_bag` multiplies by one faster than torch's sparse kernels."""

    columns: Tensor
    row_starts: Tensor
    values: Tensor

    @staticmethod
    def of(rows: Tensor, columns: Tensor, values: Tensor, height: int) -> "_SparseMatrix":
        order = rows.argsort(stable=True)
        row_starts = torch.searchsorted(rows[order], torch.arange(height))
        return _SparseMatrix(columns[order].int(), row_starts.int(), values[order])

    def times(self, dense: Tensor) -> Tensor:
        return F.embedding_bag(
            self.columns, dense, self.row_starts, mode="sum", per_sample_weights=self.values
        )


class TileTransform:
    """Maps [N, H, W, C] to `matrix @ tile @ matrix.T` of each tile: [points², N·tiles, parts·C].

    `rows` and `columns` are [tiles, parts, taps] along their axis, and say which pixel each tap
    of a tile reads; one outside the map reads zero. A tile's parts are stacked as channels.

    Transforming a tile's rows is fused with fetching them, as one sparse product. That also
    makes padding free, and lets the adjoint sum overlapping tiles without atomic additions.
    """

    def __init__(
        self, matrix: Tensor, rows: Tensor, columns: Tensor, map_shape: tuple[int, int, int]
    ) -> None:
        self.matrix, self.rows, self.columns, self.map_shape = matrix, rows, columns, map_shape
        self.points, self.taps = matrix.shape
        self.tiles = len(rows) * len(columns)
        self.features = rows.shape[1] * columns.shape[1] * map_shape[2]
        self.step = max(1, _VALUES_AT_A_TIME // (self.points**2 * self.tiles * self.features))
        self._fetchers: dict[int, tuple[_SparseMatrix, _SparseMatrix]] = {}

    def __call__(self, maps: Tensor) -> Tensor:
        result = maps.new_empty(self.points**2, len(maps) * self.tiles, self.features)
        for some, target in self._in_steps(maps, result):
            fetch, _ = self._fetcher(len(some))
            half_done = fetch.times(some.flatten(0, 2)).view(self.taps, self.points, -1)
            for point in range(self.points):
                torch.mm(self.matrix, half_done[:, point], out=target[point])
        return result

    def adjoint(self, transformed: Tensor, maps: Tensor) -> None:
        """Write the transposed map of `transformed` into `maps` [N, H, W, C]."""
        matrices = self.matrix.T.expand(self.points, -1, -1)
        for some, source in self._in_steps(maps, transformed):
            _, spread = self._fetcher(len(some))
            half_done = torch.bmm(matrices, source).view(-1, self.map_shape[2])
            some.copy_(spread.times(half_done).view_as(some))

    def _in_steps(self, maps: Tensor, transformed: Tensor) -> list[tuple[Tensor, Tensor]]:
        by_point = transformed.view(self.points, self.points, -1)
        slices = by_point.split(self.step * self.tiles * self.features, 2)
        return list(zip(maps.split(self.step), slices, strict=True))

    def _fetcher(self, count: int) -> tuple[_SparseMatrix, _SparseMatrix]:
        """From `count` maps' pixels to tiles with transformed rows, and back."""
        if count not in self._fetchers:
            height, width, _ = self.map_shape
            # Axes: column tap, point, map, tile row, tile column, row part, column part, row tap.
            row = self.rows[None, None, None, :, None, :, None, :]
            column = self.columns.permute(2, 0, 1)[:, None, None, None, :, None, :, None]
            first_row = torch.arange(count).view(-1, 1, 1, 1, 1, 1) * height
            pixel, weight, inside = torch.broadcast_tensors(
                (first_row + row) * width + column,
                self.matrix[:, None, None, None, None, None, :],
                (row >= 0) & (row < height) & (column >= 0) & (column < width),
            )
            shape = pixel.shape[:-1]
            slots = torch.arange(math.prod(shape))
            slot = slots.view(*shape, 1).expand_as(pixel)[inside]
            point_first = slots.view(shape[1], shape[0], *shape[2:], 1).transpose(0, 1)
            pixel, weight = pixel[inside], weight[inside]
            self._fetchers[count] = (
                _SparseMatrix.of(slot, pixel, weight, len(slots)),
                _SparseMatrix.of(
                    pixel, point_first.expand_as(inside)[inside], weight, count * height * width
                ),
            )
        return self._fetchers[count]


@dataclass(frozen=True)
class Geometry:
    """A convolution with a square kernel, and the same stride and padding along both axes."""

    in_channels: int
    out_channels: int
    height: int
    width: int
    kernel: int
    stride: int
    padding: int

    @property
    def output(self) -> tuple[int, int]:
        margin = 2 * self.padding - self.kernel
        return (self.height + margin) // self.stride + 1, (self.width + margin) // self.stride + 1

    @property
    def taps(self) -> int:
        """The length of a kernel part."""
        per_phase = math.ceil(self.kernel / self.stride)
        return math.ceil(per_phase / math.ceil(per_phase / _MOST_TAPS))

    @property
    def part_starts(self) -> list[int]:
        """Where in the kernel each part begins; its taps lie `stride` apart."""
        reach = self.taps * self.stride
        return [start for start in range(self.kernel) if start % reach < self.stride]

    @property
    def points(self) -> int:
        """The number of evaluation points that needs the fewest multiplications."""
        return min(_POINTS, key=lambda points: points**2 * self.tiles(points))

    def tiles(self, points: int) -> int:
        return math.prod(math.ceil(size / (points - self.taps + 1)) for size in self.output)


def cost(geometry: Geometry, batch: int) -> float:
    """In multiplications of the direct form."""
    outputs, points = geometry.out_channels, geometry.points
    stacked = geometry.in_channels * len(geometry.part_starts) ** 2
    for_a_tile = stacked * outputs + _COST_OF_A_VALUE * (stacked + outputs)
    for_kernels = _COST_OF_A_WEIGHT * stacked * outputs
    return points**2 * (batch * geometry.tiles(points) * for_a_tile + for_kernels)


def winograd_conv2d(
    maps: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int
) -> Tensor:
    """`F.conv2d` for float32 on the CPU. The result is channels-last."""
    _, channels, height, width = maps.shape
    geometry = Geometry(channels, len(weight), height, width, weight.shape[-1], stride, padding)
    return _Convolution.apply(maps, weight, bias, geometry)


@dataclass(frozen=True)
class _Transforms:
    inputs: TileTransform
    kernels: TileTransform
    outputs: TileTransform

    def split(self, maps: Tensor) -> tuple[Tensor, ...]:
        """Even shares of a batch, which bound the memory that tiles take."""
        values = len(maps) * self.inputs.tiles * self.inputs.points**2 * self.inputs.features
        shares = math.ceil(values / _TILE_VALUES_AT_A_TIME)
        return maps.tensor_split(min(shares, len(maps)))


@lru_cache(maxsize=32)
@torch.inference_mode(False)
def _transforms(geometry: Geometry) -> _Transforms:
    points, taps, stride = geometry.points, geometry.taps, geometry.stride
    side = points - taps + 1
    starts = torch.tensor(geometry.part_starts)[:, None]
    corners = [torch.arange(0, size, side)[:, None, None] for size in geometry.output]
    read = [(at + torch.arange(points)) * stride + starts - geometry.padding for at in corners]
    written = [at + torch.arange(side) for at in corners]
    kernel_taps = (torch.arange(taps) * stride + starts)[None]
    return _Transforms(
        TileTransform(
            _evaluation(points, points).inverse().T.float().contiguous(),
            *(read[0], read[1]),
            (geometry.height, geometry.width, geometry.in_channels),
        ),
        TileTransform(
            _evaluation(points, taps).float(),
            *(kernel_taps, kernel_taps),
            (geometry.kernel, geometry.kernel, geometry.in_channels),
        ),
        TileTransform(
            _evaluation(points, side).float(),
            *(written[0], written[1]),
            (*geometry.output, geometry.out_channels),
        ),
    )


def _evaluation(points: int, coefficients: int) -> Tensor:
    """[points, coefficients]: evaluates a polynomial, in homogeneous form to keep rows level."""
    positive = torch.tensor(_POINTS[points], dtype=torch.float64)
    angles = torch.cat([positive, -positive]).atan()[:, None]
    powers = torch.arange(coefficients)
    return angles.sin() ** powers * angles.cos() ** powers.flip(0)


def _pixels(maps: Tensor) -> Tensor:
    """[N, C, H, W] seen as [N, H, W, C]."""
    return maps.permute(0, 2, 3, 1)


def _empty_maps(count: int, transform: TileTransform) -> Tensor:
    height, width, channels = transform.map_shape
    shape = (count, channels, height, width)
    return torch.empty(shape, dtype=torch.float32, memory_format=torch.channels_last)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        maps: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        geometry: Geometry,
    ) -> Tensor:
        transforms = _transforms(geometry)
        kernels = transforms.kernels(_pixels(weight))
        result = _empty_maps(len(maps), transforms.outputs)
        for some, target in zip(transforms.split(maps), transforms.split(result), strict=True):
            tiles = transforms.inputs(_pixels(some))
            transforms.outputs.adjoint(product(tiles, kernels.mT), _pixels(target))
        ctx.geometry = geometry
        # Tiles are larger than the maps, so all but the last share's are made again.
        ctx.save_for_backward(maps, weight, kernels, tiles)
        return result if bias is None else result.add_(bias[:, None, None])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        maps, weight, kernels, last_tiles = ctx.saved_tensors
        wants_maps, wants_weight, wants_bias, *_ = ctx.needs_input_grad
        for_bias = gradient.sum((0, 2, 3)) if wants_bias else None
        if torch.is_grad_enabled():
            plain = partial(torch.conv2d, stride=ctx.geometry.stride, padding=ctx.geometry.padding)
            return *by_plain_form(plain, (maps, weight), gradient), for_bias, None
        transforms = _transforms(ctx.geometry)
        shares = list(transforms.split(maps)[:-1])
        errors = [transforms.outputs(_pixels(some)) for some in transforms.split(gradient)]
        for_weight = for_maps = None
        if wants_weight:
            for_weight = _weight_gradient(transforms, errors, shares, last_tiles)
        if wants_maps:
            for_maps = _empty_maps(len(gradient), transforms.inputs)
            for error, target in zip(errors, transforms.split(for_maps), strict=True):
                transforms.inputs.adjoint(product(error, kernels), _pixels(target))
        return for_maps, for_weight, for_bias, None


def _weight_gradient(
    transforms: _Transforms, errors: list[Tensor], shares: list[Tensor], last_tiles: Tensor
) -> Tensor:
    for_kernels = product(errors[-1].mT, last_tiles)
    for error, some in zip(errors[:-1], shares, strict=True):
        add_product(for_kernels, error.mT, transforms.inputs(_pixels(some)))
    for_weight = _empty_maps(for_kernels.shape[1], transforms.kernels)
    transforms.kernels.adjoint(for_kernels, _pixels(for_weight))
    return for_weight
