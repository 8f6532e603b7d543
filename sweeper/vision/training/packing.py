"""Python values as JSON and named tensors, and back, without pickling."""

import hashlib
import json
import random
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

DESCRIPTION = "description"
_CONTAINERS: dict[str, Any] = {"dict": dict, "list": list, "tuple": tuple, "set": set}


class Unpackable(Exception):
    """Holds the name of the type that is in the way."""


class Packer:
    """`known` tensors are stored elsewhere, so only their names are."""

    def __init__(self, known: Mapping[str, Tensor]) -> None:
        self.tensors: dict[str, Tensor] = {}
        self._names = {id(tensor): name for name, tensor in known.items()}

    def described(self, value: Any) -> Any:
        """A JSON value, in which a list is a kind and its content. Equal values get equal ones."""
        if id(value) in self._names:
            return ["known", self._names[id(value)]]
        if isinstance(value, Tensor):
            return ["tensor", self._stored(value), value.is_cpu, list(value.dim_order())]
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
            key = self._stored(torch.from_numpy(np.array(value)))
            return ["array" if value.ndim else "number", key]
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, torch.dtype):
            return ["dtype", str(value).removeprefix("torch.")]
        if isinstance(value, deque):
            return ["deque", self.described((list(value), value.maxlen))]
        if isinstance(value, torch.Generator):
            return ["generator", self.described((str(value.device), value.get_state()))]
        if type(value) is random.Random:
            return ["random", self.described(value.getstate())]
        if isinstance(value, np.random.Generator) and type(value.bit_generator) is np.random.PCG64:
            return ["default_rng", self.described(value.bit_generator.state)]
        for kind, container in _CONTAINERS.items():
            if isinstance(value, container):
                items = value.items() if container is dict else value
                return [kind, [self.described(item) for item in items]]
        raise Unpackable(type(value).__name__)

    def packed(self, description: Any) -> dict[str, Tensor]:
        text = bytearray(json.dumps(description).encode())
        return self.tensors | {DESCRIPTION: torch.frombuffer(text, dtype=torch.uint8)}

    def _stored(self, tensor: Tensor) -> str:
        is_odd = tensor.is_quantized or tensor.is_meta or tensor.dtype == torch.complex128
        if is_odd or tensor.layout is not torch.strided:
            raise Unpackable(f"{tensor.layout} tensor of {tensor.dtype}")
        flat = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach()).view(-1)
        digest = hashlib.sha256(f"{tensor.dtype}{tensor.shape}".encode())
        digest.update(flat.view(torch.uint8).numpy().data)
        self.tensors[key := f"other/{digest.hexdigest()[:32]}"] = tensor
        return key


def description_in(tensors: Mapping[str, Tensor]) -> Any:
    return json.loads(tensors[DESCRIPTION].numpy().tobytes())


def unpacked(
    description: Any,
    tensors: Mapping[str, Tensor],
    known: Mapping[str, Tensor],
    device: torch.device,
) -> Any:
    def inner(part: Any) -> Any:
        return unpacked(part, tensors, known, device)

    match description:
        case ["known", name]:
            return known[name]
        case ["tensor", key]:  # as format 2 has it
            return tensors[key].to(device, copy=True)
        case ["tensor", key, is_cpu, order]:
            stored, place = tensors[key], "cpu" if is_cpu else device
            empty = torch.empty_permuted(stored.shape, order, dtype=stored.dtype, device=place)
            return empty.copy_(stored)
        case ["array", key]:
            return tensors[key].numpy().copy()
        case ["number", key]:
            return tensors[key].numpy()[()]
        case ["dtype", name]:
            return getattr(torch, name)
        case ["deque", arguments]:
            return deque(*inner(arguments))
        case ["generator", arguments]:
            place, state = inner(arguments)
            return torch.Generator(place).set_state(state)
        case ["random", state]:
            (pythons := random.Random()).setstate(inner(state))
            return pythons
        case ["default_rng", state]:
            (numpys := np.random.default_rng()).bit_generator.state = inner(state)
            return numpys
        case [kind, items]:
            return _CONTAINERS[kind](map(inner, items))
    return description


def refilled(old: Any, new: Any) -> Any:
    """`new`, but in the dict or list that `old` is, since other objects may share that."""
    if old is new:
        return old
    if isinstance(old, dict) and isinstance(new, dict):
        old.clear()
        old.update(new)
        return old
    if isinstance(old, list) and isinstance(new, list):
        old[:] = map(refilled, old, new) if len(old) == len(new) else new
        return old
    if hasattr(old, "_make") and isinstance(new, tuple) and len(old) == len(new):
        return old._make(new)  # A named tuple is stored as a plain one.
    return new
