"""What training changes outside any `state_dict()`: a counter, a mode, an inner optimiser."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from sweeper.vision.training.packing import Packer, Unpackable, description_in, refilled, unpacked


class Attributes:
    """Those of `owners` that have changed since this was made. `known` tensors stay as they are."""

    def __init__(self, owners: Mapping[str, object], known: Mapping[str, Tensor]) -> None:
        self._owners = owners
        self._as_built = {(owner, name): found for owner, name, found, _ in self._described(known)}

    def save(self, known: Mapping[str, Tensor]) -> dict[str, Tensor]:
        packer, changes = Packer(known), []
        for owner, name, found, tensors in self._described(known):
            if (owner, name) not in self._as_built or self._as_built[owner, name] != found:
                changes.append([owner, name, found])
                packer.tensors |= tensors
        return packer.packed(changes) if changes else {}

    def restore(
        self, tensors: Mapping[str, Tensor], known: Mapping[str, Tensor], device: torch.device
    ) -> None:
        for owner, name, found in description_in(tensors) if tensors else ():
            attributes = vars(self._owners[owner])
            value = unpacked(found, tensors, known, device)
            attributes[name] = refilled(attributes.get(name), value)

    def _described(
        self, known: Mapping[str, Tensor]
    ) -> Iterator[tuple[str, str, Any, dict[str, Tensor]]]:
        packer = Packer(known)
        for owner, instance in self._owners.items():
            for name, value in getattr(instance, "__dict__", {}).items():
                packer.tensors = {}
                # Functions, layers and the like are made again with their owner.
                with suppress(Unpackable, RecursionError):
                    yield owner, name, packer.described(value), packer.tensors
