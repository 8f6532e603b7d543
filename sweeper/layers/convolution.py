"""The convolution that Sweeper's models are built from, and the rule that picks its algorithm."""

from torch import Tensor, nn

from sweeper.layers.matmul import is_eager_cpu_float
from sweeper.layers.winograd import Geometry, winograd_conv2d


class Conv2d(nn.Conv2d):
    """`nn.Conv2d`: the same weights and, but for rounding, the same results."""

    def forward(self, maps: Tensor) -> Tensor:
        geometry = self._geometry(maps) if is_eager_cpu_float(maps) else None
        if geometry and winograd_pays(geometry, len(maps)):
            return winograd_conv2d(maps, self.weight, self.bias, geometry.stride, geometry.padding)
        return super().forward(maps)

    def _geometry(self, maps: Tensor) -> Geometry | None:
        """None unless this is a plain convolution that treats both axes alike."""
        sizes = (self.kernel_size, self.stride, self.padding)
        is_plain = self.groups == 1 and self.dilation == (1, 1) and self.padding_mode == "zeros"
        if maps.ndim != 4 or not is_plain or any(size[0] != size[1] for size in sizes):
            return None
        kernel, stride, padding = (int(size[0]) for size in sizes)
        _, channels, height, width = maps.shape
        return Geometry(channels, self.out_channels, height, width, kernel, stride, padding)


def winograd_pays(geometry: Geometry, batch: int) -> bool:
    return geometry.in_channels >= 64 and geometry.kernel >= 5 and batch >= 16
