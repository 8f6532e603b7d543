"""Direct against transform-domain convolution. Run as `python -m benchmarks.convolution`.

Forward and backward at batch 64. Both sides have a trial's process settings and memory format, and
each row's name ends in the form that Sweeper's rules pick. Where they pick the direct one, the row
shows what Winograd's transform would have cost.
"""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F

from benchmarks.harness import Settings, Work, main
from sweeper.vision.layers.convolution import quickest_transform
from sweeper.vision.layers.kernels import narrow
from sweeper.vision.layers.kernels.winograd import Geometry, winograd_conv2d
from sweeper.vision.training.process import configure

BATCH = 64
# Channels, kernel, stride and the side of the map.
LAYERS = [
    *((16, 3, 1, 20), (32, 3, 1, 10), (32, 5, 1, 10), (128, 3, 1, 10)),
    *((16, 7, 1, 20), (16, 9, 1, 20), (64, 9, 1, 20), (256, 3, 1, 10), (32, 3, 2, 10)),
]


def there_and_back(convolve: Callable, layer: Geometry, settings: Settings) -> Work:
    configure(settings.threads)
    maps = torch.randn(BATCH, layer.in_channels, layer.height, layer.width)
    weight = torch.randn(layer.out_channels, layer.in_channels, layer.kernel, layer.kernel)
    leaves = [t.to(memory_format=torch.channels_last).requires_grad_() for t in (maps, weight)]
    forward = partial(convolve, *leaves, None, layer.stride, layer.padding)
    direction = torch.randn_like(forward())
    return lambda: torch.autograd.grad(forward(), leaves, direction)


if __name__ == "__main__":
    rows = {}
    for channels, kernel, stride, side in LAYERS:
        layer = Geometry(channels, channels, side, side, kernel, stride, kernel // 2)
        picked = quickest_transform(layer, BATCH)
        choice = picked.__name__.removesuffix("_conv2d") if picked else "direct"
        fast = picked or winograd_conv2d
        if narrow.pays(layer, BATCH):
            choice, fast = "compiled", narrow.narrow_conv2d
        sides = (partial(there_and_back, form, layer) for form in (F.conv2d, fast))
        rows[f"{channels}ch-{kernel}x{kernel}-on-{side}-by-{stride}-{choice}"] = tuple(sides)
    main(__doc__, rows)
