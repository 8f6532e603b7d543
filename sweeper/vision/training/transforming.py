"""`training.transform`: the user's function of one image, applied to a training batch."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from sweeper.errors import InputError
from sweeper.spec.components import component_of
from sweeper.user_code import describe_error
from sweeper.user_code.isolation import forked_generators
from sweeper.vision.spec.components import make_transform
from sweeper.vision.task import Batch

_OVERSHOOT = 0.25
"""Bicubic interpolation may leave 0..1 by this much. Normalising leaves it by more."""


def _as_bytes(image: Tensor) -> Tensor:
    """Nothing is lost, since training images are made from bytes."""
    return (255 * image).round().to(torch.uint8)


def _as_picture(image: Tensor) -> Image.Image:
    return Image.fromarray(_as_bytes(image).permute(1, 2, 0).squeeze(2).numpy())


_FLOATS = "a float tensor"
_FORMS: dict[str, Callable[[Tensor], Any]] = {
    _FLOATS: Tensor.clone,  # A transform may write to its image.
    "a uint8 tensor": _as_bytes,
    "a PIL image": _as_picture,
}


class BatchTransform:
    def __init__(self, component: Any) -> None:
        self._name = component_of(component)[0]
        self._transform: Callable[[Any], Any] = make_transform(component)
        self._form = _FLOATS

    def __call__(self, batch: Batch) -> Batch:
        """Each object of a pair has a draw of its own; two views of one object share theirs."""
        seed = int(torch.randint(2**31, ()))
        parts = self._apply(batch.parts.flatten(0, 1), seed).view(batch.parts.shape)
        other = None if batch.other_view is None else self._apply(batch.other_view, seed)
        return replace(batch, images=parts.sum(1).clamp(max=1), parts=parts, other_view=other)

    def _apply(self, images: Tensor, seed: int) -> Tensor:
        # On the CPU, as in a DataLoader.
        originals = images.to("cpu", memory_format=torch.contiguous_format)
        results = self._in_a_form_that_it_takes(originals, seed)
        pixels = torch.stack([self._checked(result, originals.shape[1:]) for result in results])
        low, high = pixels.min().item(), pixels.max().item()
        if not -_OVERSHOOT <= low <= high <= 1 + _OVERSHOOT:
            raise InputError(
                f"training.transform: {self._name} returned pixels from {low:.3g} to {high:.3g}. "
                "Scored images run from 0 to 1 and are not transformed, so clamp the result to "
                "that range, and do any normalising inside the model."
            )
        return pixels.clamp_(0, 1).to(images.device)

    def _in_a_form_that_it_takes(self, images: Tensor, seed: int) -> list[Any]:
        """A whole batch is redone with the same draws, so that a failure favours no outcome."""
        errors: dict[str, Exception] = {}
        for form in sorted(_FORMS, key=lambda form: form != self._form):
            try:
                with forked_generators(seed), torch.no_grad():
                    results = [_copied(self._transform(_FORMS[form](image))) for image in images]
            except Exception as error:
                errors[form] = error
            else:
                self._form = form
                return results
        causes = (f"Given {form}, it raised {describe_error(errors[form])}." for form in _FORMS)
        raise InputError(
            f"training.transform: {self._name} failed on an image {list(images.shape[1:])}. "
            + " ".join(causes)
        ) from errors[_FLOATS]

    def _checked(self, result: Any, shape: torch.Size) -> Tensor:
        # Floats that were merely cast to bytes would be black.
        may_be_bytes = self._form != _FLOATS or isinstance(result, Image.Image)
        if isinstance(result, Image.Image):
            result = torch.from_numpy(np.atleast_3d(np.array(result))).permute(2, 0, 1)
        if not isinstance(result, Tensor):
            got = f"a {type(result).__name__}"
        elif result.shape == shape and result.is_floating_point():
            return result.float()
        elif result.shape == shape and result.dtype == torch.uint8 and may_be_bytes:
            return result / 255
        else:
            got = f"{str(result.dtype).removeprefix('torch.')} {list(result.shape)}"
        raise InputError(
            f"training.transform: {self._name} is given {self._form} {list(shape)} and should "
            f"return an image like it, but returned {got}."
        )


def _copied(result: Any) -> Any:
    """A transform may write its next result to the same memory."""
    if isinstance(result, np.ndarray):
        return torch.from_numpy(result.copy())
    return result.as_subclass(Tensor).clone() if isinstance(result, Tensor) else result
