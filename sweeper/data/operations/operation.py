"""What every operation on images provides."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from sweeper.data.operations.chance import draws_for

Change = Callable[[Tensor, float, Tensor], Tensor]
"""From square uint8 images [B, C, H, W], a magnitude and two draws in [0, 1) for each image
[B, 2], new images of the same shape. An image's result depends on no other image, a magnitude of
zero changes nothing, and nothing is read back from the device."""


@dataclass(frozen=True)
class Operation:
    name: str
    change: Change
    kind: str
    """Training with one operation makes the others of its kind less new to a model."""
    on_canvas: bool = False
    """Noise and light fall on the whole canvas. If they stopped at the object's box they would
    draw its outline. Everything else acts on the object, in proportion to its size."""


@dataclass(frozen=True, kw_only=True)
class Corruption(Operation):
    severities: tuple[float, float, float, float, float]
    """The magnitude at each severity from 1 to 5."""

    def at_severity(
        self, severity: int, objects: Tensor, keys: Tensor, place: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """The uint8 objects, corrupted and put on the canvas by `place`.

        `keys` are int64 [B], on the objects' device. A key makes the same random choices at every
        severity, so that only the magnitude differs between levels.
        """
        magnitude, draws = self.severities[severity - 1], draws_for(self.name, keys)
        if self.on_canvas:
            return self.change(place(objects), magnitude, draws)
        return place(self.change(objects, magnitude, draws))
