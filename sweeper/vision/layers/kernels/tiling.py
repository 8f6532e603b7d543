"""Cutting maps into tiles and transforming each tile, and the adjoint of doing so."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

# Maps go through both halves of the transform a few at a time, so as to stay in the cache.
_VALUES_AT_A_TIME = 2**20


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
