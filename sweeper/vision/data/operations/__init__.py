"""Changes to images, each a name and a magnitude, for scored sets, augmentation and probes.

Beside MNIST-C's code, `gaussian-blur` is milder, `motion-blur` is centred, and `shear` reads as
slopes the numbers that it reads as angles. `edges` stands for its `canny_edges`, and it has no
`occlusion`.
"""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

import numpy as np
from torch import Tensor

from sweeper.spec.components import Registry
from sweeper.vision.data.operations import geometric, photometric
from sweeper.vision.data.operations.exact import draws_for

Change = Callable[[Tensor, float, Tensor], Tensor]
"""From square uint8 images [B, C, H, W], a magnitude above zero and two draws in [0, 1) for each
image [B, 2], new images of the same shape. An image's result depends on no other image, and
nothing is read back from the device."""


@dataclass(frozen=True)
class Operation:
    name: str
    change: Change


@dataclass(frozen=True)
class Corruption(Operation):
    severities: tuple[float, ...]
    """The magnitude at each severity from 1 to 5."""
    _: KW_ONLY
    on_canvas: bool = False
    """Noise and light fall on the whole canvas. If they stopped at the object's box they would
    draw its outline. Everything else acts on the object, in proportion to its size."""

    def magnitude(self, severity: float) -> float:
        """Between whole severities, and from 0 to 1, it is interpolated."""
        return float(np.interp(severity, range(6), (0, *self.severities)))

    def at_severity(
        self, severity: float, objects: Tensor, keys: Tensor, place: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """The uint8 objects, corrupted and put on the canvas by `place`.

        `keys` are int64 [B], on the objects' device. A key makes the same random choices at every
        severity, so that only the magnitude differs between levels.
        """
        magnitude, draws = self.magnitude(severity), draws_for(self.name, keys)
        if self.on_canvas:
            return self.change(place(objects), magnitude, draws)
        return place(self.change(objects, magnitude, draws))


def _pixels(*lengths: float) -> tuple[float, ...]:
    """Lengths on an image of 28 pixels, as shares of its side."""
    return tuple(length / 28 for length in lengths)


_STEPS = (0.2, 0.4, 0.6, 0.8, 1.0)
_PHOTONS = tuple(1 / count for count in (60, 25, 12, 5, 3))
_LINES = _pixels(0.6, 1.1, 1.7, 2.6, 3.6)

_SUITE = (
    Corruption(
        "gaussian-noise", photometric.gaussian_noise, (0.08, 0.12, 0.18, 0.26, 0.38), on_canvas=True
    ),
    Corruption("shot-noise", photometric.shot_noise, _PHOTONS, on_canvas=True),
    Corruption(
        "impulse-noise", photometric.impulse_noise, (0.03, 0.06, 0.09, 0.17, 0.27), on_canvas=True
    ),
    Corruption("gaussian-blur", photometric.gaussian_blur, _pixels(0.6, 1, 1.4, 1.8, 2.2)),
    Corruption("motion-blur", photometric.motion_blur, _pixels(1, 1.8, 2.6, 3.4, 4.2)),
    Corruption("pixelate", photometric.pixelate, tuple(1 / count for count in (16, 14, 11, 8, 7))),
    Corruption("contrast", photometric.contrast, (0.6, 0.7, 0.8, 0.9, 0.95), on_canvas=True),
    Corruption("brightness", photometric.brightness, (0.1, 0.2, 0.3, 0.4, 0.5), on_canvas=True),
    Corruption("occlusion", geometric.occlusion, _pixels(5, 7, 9, 11, 13)),
    Corruption("rotate", geometric.rotate, tuple(map(math.degrees, _STEPS))),
    Corruption("shear", geometric.shear, _STEPS),
    Corruption("scale", geometric.shrink, (0.1, 0.2, 0.3, 0.4, 0.5)),
    Corruption("stripe", geometric.stripe, _pixels(1, 3, 5, 7, 9)),
    Corruption("dotted-line", geometric.dotted_line, _LINES),
    Corruption("zigzag", geometric.zigzag, _LINES),
)
# The rest of MNIST-C. Most training already moves objects, so `translate` is seldom a new shift.
_OTHER_CORRUPTIONS = (
    Corruption("translate", geometric.translate, _pixels(1, 2, 3, 4, 5)),
    Corruption("glass-blur", photometric.glass_blur, _pixels(0.4, 0.55, 0.7, 0.9, 1.1)),
    Corruption("fog", photometric.fog, (0.5, 1, 1.5, 2.2, 3), on_canvas=True),
    Corruption("spatter", geometric.spatter, (0.04, 0.08, 0.14, 0.22, 0.32)),
    Corruption("edges", photometric.edges, _STEPS),
)
# The magnitude of these is a strength, at which 1 is the usual recipe.
_AUGMENTATIONS = (
    Operation("rotation", geometric.random_rotation),
    Operation("shift", geometric.shift_within_margin),
    Operation("width", geometric.narrow),
    Operation("erasure", geometric.erasure),
    Operation("flip", geometric.flip),
    Operation("pad_crop", geometric.pad_and_crop),
    Operation("jitter", photometric.jitter),
)

CORRUPTIONS = Registry("corruption", {each.name: each for each in (*_SUITE, *_OTHER_CORRUPTIONS)})
"""Those that have five severities."""
SUITE = tuple(each.name for each in _SUITE)
"""The names in the shipped group `corruptions`."""
OPERATIONS: dict[str, Operation] = {**CORRUPTIONS, **{each.name: each for each in _AUGMENTATIONS}}
