"""Every operation, by name. docs/shifts.md says which magnitudes are closest to MNIST-C's.

Beside MNIST-C's code, `gaussian-blur` is milder, `motion-blur` is centred, and `shear` reads as
slopes the numbers that it reads as angles. `edges` stands for its `canny_edges`, and it has no
`occlusion`.
"""

import math

from sweeper.vision.data.operations import blur, light, noise, overlays, warps
from sweeper.vision.data.operations.operation import Corruption, Operation


def _pixels(*lengths: float) -> tuple[float, ...]:
    """Lengths on an image of 28 pixels, as shares of its side."""
    return tuple(length / 28 for length in lengths)


_STEPS = (0.2, 0.4, 0.6, 0.8, 1.0)
_PHOTONS = tuple(1 / count for count in (60, 25, 12, 5, 3))
_LINES = _pixels(0.6, 1.1, 1.7, 2.6, 3.6)

_SUITE = (
    Corruption(
        "gaussian-noise", noise.gaussian_noise, (0.08, 0.12, 0.18, 0.26, 0.38), on_canvas=True
    ),
    Corruption("shot-noise", noise.shot_noise, _PHOTONS, on_canvas=True),
    Corruption(
        "impulse-noise", noise.impulse_noise, (0.03, 0.06, 0.09, 0.17, 0.27), on_canvas=True
    ),
    Corruption("gaussian-blur", blur.gaussian_blur, _pixels(0.6, 1, 1.4, 1.8, 2.2)),
    Corruption("motion-blur", blur.motion_blur, _pixels(1, 1.8, 2.6, 3.4, 4.2)),
    Corruption("pixelate", blur.pixelate, tuple(1 / count for count in (16, 14, 11, 8, 7))),
    Corruption("contrast", light.contrast, (0.6, 0.7, 0.8, 0.9, 0.95), on_canvas=True),
    Corruption("brightness", light.brightness, (0.1, 0.2, 0.3, 0.4, 0.5), on_canvas=True),
    Corruption("occlusion", overlays.occlusion, _pixels(5, 7, 9, 11, 13)),
    Corruption("rotate", warps.rotate, tuple(map(math.degrees, _STEPS))),
    Corruption("shear", warps.shear, _STEPS),
    Corruption("scale", warps.shrink, (0.1, 0.2, 0.3, 0.4, 0.5)),
    Corruption("stripe", overlays.stripe, _pixels(1, 3, 5, 7, 9)),
    Corruption("dotted-line", overlays.dotted_line, _LINES),
    Corruption("zigzag", overlays.zigzag, _LINES),
)
# The rest of MNIST-C. Most training already moves objects, so `translate` is seldom a new shift.
_OTHER_CORRUPTIONS = (
    Corruption("translate", warps.translate, _pixels(1, 2, 3, 4, 5)),
    Corruption("glass-blur", blur.glass_blur, _pixels(0.4, 0.55, 0.7, 0.9, 1.1)),
    Corruption("fog", light.fog, (0.5, 1, 1.5, 2.2, 3), on_canvas=True),
    Corruption("spatter", overlays.spatter, (0.04, 0.08, 0.14, 0.22, 0.32)),
    Corruption("edges", blur.edges, _STEPS),
)
# The magnitude of these is a strength, at which 1 is the usual recipe.
_AUGMENTATIONS = (
    Operation("rotation", warps.random_rotation),
    Operation("shift", warps.shift_within_margin),
    Operation("width", warps.narrow),
    Operation("erasure", overlays.erasure),
    Operation("flip", warps.flip),
    Operation("pad_crop", warps.pad_and_crop),
    Operation("jitter", light.jitter),
)

CORRUPTIONS = {each.name: each for each in (*_SUITE, *_OTHER_CORRUPTIONS)}
"""Those that have five severities."""
SUITE = tuple(each.name for each in _SUITE)
"""The names in the shipped group `corruptions`."""
OPERATIONS: dict[str, Operation] = {**CORRUPTIONS, **{each.name: each for each in _AUGMENTATIONS}}
