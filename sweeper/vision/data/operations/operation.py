"""What every operation on images provides."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

import numpy as np
from torch import Tensor

from sweeper.vision.data.operations.chance import draws_for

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
