"""`training.transform`: the user's function of one image, applied to a training batch."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sweeper.errors import InputError
from sweeper.own_code.generators import forked_generators
from sweeper.spec.named_parts import make_transform
from sweeper.spec.space import split_part
from sweeper.task import Batch

_OVERSHOOT = 0.25
"""Bicubic interpolation may leave 0..1 by this much. Normalising leaves it by more."""


class BatchTransform:
    def __init__(self, part: Any) -> None:
        self._name = split_part(part)[0]
        self._transform: Callable[[Tensor], Any] = make_transform(part)

    def __call__(self, batch: Batch) -> Batch:
        """Each object of a pair has a draw of its own; two views of one object share theirs."""
        seed = int(torch.randint(2**31, ()))
        parts = self._apply(batch.parts.flatten(0, 1), seed).view(batch.parts.shape)
        other = None if batch.other_view is None else self._apply(batch.other_view, seed)
        return replace(batch, images=parts.sum(1).clamp(max=1), parts=parts, other_view=other)

    def _apply(self, images: Tensor, seed: int) -> Tensor:
        # On the CPU, as in a DataLoader, and on a copy, since a transform may write to its image.
        copies = images.to("cpu", copy=True, memory_format=torch.contiguous_format)
        with forked_generators(seed), torch.no_grad():
            for image in copies:
                image.copy_(self._checked(self._transform(image), image))
        low, high = copies.min().item(), copies.max().item()
        if not -_OVERSHOOT <= low <= high <= 1 + _OVERSHOOT:
            raise InputError(
                f"training.transform: {self._name} returned pixels from {low:.3g} to {high:.3g}. "
                "Scored images run from 0 to 1 and are not transformed, so clamp the result to "
                "that range, and do any normalising inside the model."
            )
        return copies.clamp_(0, 1).to(images.device)

    def _checked(self, result: Any, image: Tensor) -> Tensor:
        if isinstance(result, np.ndarray):
            result = torch.from_numpy(result.copy())
        if not isinstance(result, Tensor):
            got = f"a {type(result).__name__}"
        elif result.shape != image.shape or not result.is_floating_point():
            got = f"{str(result.dtype).removeprefix('torch.')} {list(result.shape)}"
        else:
            # It may be a view of the image that it is about to replace.
            return result.clone()
        raise InputError(
            f"training.transform: {self._name} is given a float tensor {list(image.shape)} and "
            f"should return one like it, but returned {got}."
        )
