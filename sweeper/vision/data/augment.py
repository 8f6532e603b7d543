"""The `training.augment` block, and its operations on a batch of training objects."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import torch
from pydantic import Field, ValidationInfo, field_validator
from torch import Tensor

from sweeper.spec.options import Options
from sweeper.vision.data.operations import CORRUPTIONS, OPERATIONS, Corruption

SWITCHES = {
    "rotation": 6,
    "shift": 3,
    "width": 3,
    "erasure": 4,
    "flip": 1,
    "pad_crop": 4,
    "jitter": 1.25,
}
"""The greatest strength of each. Draws are made in this order, so stored sweeps depend on it."""
DRAWS = (*SWITCHES, "corruption")
"""The names that `Augment.draw` may give."""
_CORRUPTED_SHARE = 0.5


class Augment(Options):
    """A switch takes a strength too, which multiplies its extent: `true` is a strength of 1."""

    rotation: bool | float = False
    """Half of the objects turn by up to 30 degrees."""
    shift: bool | float = False
    """Each moves by a part of its own blank margin, so that no ink is lost."""
    width: bool | float = False
    """Each is narrowed by up to about a quarter."""
    erasure: bool | float = False
    """A 4×4 patch is set to zero."""
    flip: bool | float = False
    """Half are mirrored left to right."""
    pad_crop: bool | float = False
    """Each moves by up to an eighth of its size, ink or not."""
    jitter: bool | float = False
    """Brightness changes by up to 63 grey levels, and contrast by a factor of 0.2 to 1.8."""
    corruption: str | tuple[str, ...] | None = None
    """Half of the objects get this corruption, or one of these."""
    severity: float = Field(3.0, ge=0, le=5)

    @field_validator(*SWITCHES)
    @classmethod
    def _within_its_limit(cls, strength: float, info: ValidationInfo) -> float:
        most = SWITCHES[str(info.field_name)]
        if not 0 <= strength <= most:
            raise ValueError(f"should be true, false or a strength from 0 to {most}; true is 1")
        return strength

    @field_validator("corruption", mode="before")
    @classmethod
    def _known_and_in_one_spelling(cls, given: Any) -> Any:
        if given in (None, (), []):
            return None
        names = given if isinstance(given, list | tuple) else [given]
        first, *rest = sorted({CORRUPTIONS.find(name)[0] for name in names})
        return (first, *rest) if rest else first

    def canonical(self) -> Self:
        whole = {name: bool(strength) for name, strength in self._switches() if strength in (0, 1)}
        options = self.model_copy(update=whole)
        return options if self.corruptions else options.reset("corruption", "severity")

    @property
    def corruptions(self) -> list[Corruption]:
        names = [self.corruption] if isinstance(self.corruption, str) else self.corruption or []
        return [CORRUPTIONS[name] for name in names if self.severity]

    def draw(self, shape: tuple[int, ...], generator: torch.Generator) -> dict[str, Tensor]:
        """Numbers in [0, 1) for each object and each option that is on, whichever others are."""
        if not self.corruptions and not any(strength for _, strength in self._switches()):
            return {}
        numbers = torch.rand(len(SWITCHES), *shape, 2, generator=generator)
        draws = {n: mine for (n, on), mine in zip(self._switches(), numbers, strict=True) if on}
        if self.corruptions:
            draws["corruption"] = torch.rand(*shape, 3, generator=generator)
        return draws

    def apply(
        self, objects: Tensor, draws: Mapping[str, Tensor], place: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """The uint8 objects, augmented and put on the canvas by `place`."""
        for name, strength in self._switches():
            if strength:
                objects = OPERATIONS[name].change(objects, strength, draws[name])
        images = place(self._corrupted(objects, draws, on_canvas=False))
        return self._corrupted(images, draws, on_canvas=True)

    def _switches(self) -> list[tuple[str, float]]:
        return [(name, float(getattr(self, name))) for name in SWITCHES]

    def _corrupted(self, images: Tensor, draws: Mapping[str, Tensor], on_canvas: bool) -> Tensor:
        # Each is made for the whole batch, since picking its images out would stall a GPU.
        for number, corruption in enumerate(self.corruptions):
            if corruption.on_canvas == on_canvas:
                luck, mine = draws["corruption"].split([1, 2], dim=1)
                is_chosen = (luck * (len(self.corruptions) / _CORRUPTED_SHARE)).long() == number
                changed = corruption.change(images, corruption.magnitude(self.severity), mine)
                images = torch.where(is_chosen[..., None, None], changed, images)
        return images
