"""Every operation, by name."""

from sweeper.data.operations import blur, noise
from sweeper.data.operations.operation import Corruption

_ALL = (
    Corruption(
        "gaussian-noise",
        noise.gaussian_noise,
        "noise",
        on_canvas=True,
        severities=(0.08, 0.12, 0.18, 0.26, 0.38),
    ),
    Corruption(
        "shot-noise",
        noise.shot_noise,
        "noise",
        on_canvas=True,
        severities=(1 / 60, 1 / 25, 1 / 12, 1 / 5, 1 / 3),
    ),
    Corruption(
        "impulse-noise",
        noise.impulse_noise,
        "noise",
        on_canvas=True,
        severities=(0.03, 0.06, 0.09, 0.17, 0.27),
    ),
    Corruption(
        "gaussian-blur", blur.gaussian_blur, "blur", severities=(0.02, 0.035, 0.05, 0.065, 0.08)
    ),
)

CORRUPTIONS = {each.name: each for each in _ALL}
"""Each can be scored at five severities."""
SUITE = tuple(CORRUPTIONS)
"""The names in the shipped group `corruptions`."""
