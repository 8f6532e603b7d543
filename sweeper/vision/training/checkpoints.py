"""The state of training besides the weights, as JSON and named tensors. Nothing is pickled."""

import hashlib
import json
import random
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from sweeper.errors import InputError
from sweeper.vision.spec.training_options import is_optimizer

DESCRIPTION = "description"
_CONTAINERS: dict[str, Any] = {"dict": dict, "list": list, "tuple": tuple, "set": set}


def nested(optimizer: Optimizer) -> list[Optimizer]:
    """The optimiser and those that it wraps or combines, the outermost first."""
    found = [optimizer]
    for outer in found:
        for value in vars(outer).values():
            members = value.values() if isinstance(value, dict) else value
            for member in members if isinstance(value, dict | list | tuple) else [value]:
                if is_optimizer(member) and not any(member is each for each in found):
                    found.append(member)
    return found


def save_state(optimizer: Optimizer) -> dict[str, Tensor]:
    """A parameter's own tensors are stored as `INDEX/NAME`, and all else in one JSON text."""
    whole, parameters = dict(optimizer.state_dict()), _parameters(optimizer)
    packer = Packer(_by_place(parameters))
    whole["state"] = dict(whole.get("state", {}))
    for index, state in whole["state"].items():
        if isinstance(index, int) and index < len(parameters):
            plain = {k: v for k, v in state.items() if torch.is_tensor(v) and isinstance(k, str)}
            packer.tensors |= {f"{index}/{name}": tensor for name, tensor in plain.items()}
            whole["state"][index] = {k: v for k, v in state.items() if k not in plain}
    try:
        return packer.packed(packer.described(whole))
    except Unpackable as kind:
        raise InputError(
            f"training.optimizer: its state_dict() holds a {kind}, which can't be saved without "
            "pickling. Keep its state in tensors, arrays, numbers, text, lists and dicts."
        ) from None


def restore_state(optimizer: Optimizer, tensors: Mapping[str, Tensor]) -> None:
    parameters = _parameters(optimizer)
    if DESCRIPTION in tensors:
        known = _by_place(parameters)
        whole = unpacked(description_in(tensors), tensors, known, parameters[0].device)
    else:  # Its tensors are all that was stored.
        whole = optimizer.state_dict()
    states: dict[Any, Any] = defaultdict(dict, whole["state"])
    for key, tensor in tensors.items():
        owner, _, name = key.partition("/")
        if owner.isdigit():
            states[int(owner)][name] = tensor
    own = {index: states.pop(index) for index in range(len(parameters)) if index in states}
    # Torch would turn every tensor into its parameter's type, and garble text and arrays.
    safe = {i: {k: v for k, v in state.items() if _is_simple(v)} for i, state in own.items()}
    _load_in_place(optimizer, whole | {"state": states | safe})
    holders = [getattr(each, "state", {}) for each in nested(optimizer)]
    for index, state in own.items():
        parameter = parameters[index]
        loaded: Any = next((holder[parameter] for holder in holders if parameter in holder), {})
        for name, value in state.items():
            if torch.is_tensor(value):
                # A fused step walks memory, so each moment needs its parameter's layout.
                like = parameter if value.shape == parameter.shape else value
                device = loaded.get(name, value).device
                value = torch.empty_like(like, dtype=value.dtype, device=device).copy_(value)
            loaded[name] = value


def _load_in_place(optimizer: Optimizer, state_dict: dict[str, Any]) -> None:
    """Torch makes new groups and a new state, which a wrapper would then no longer share."""
    shared = [
        (vars(each), name, vars(each)[name])
        for each in nested(optimizer)
        for name in ("param_groups", "state")
        if name in vars(each)
    ]
    optimizer.load_state_dict(state_dict)
    for attributes, name, old in shared:
        attributes[name] = refilled(old, attributes[name])


def _parameters(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _by_place(parameters: list[Tensor]) -> dict[str, Tensor]:
    return {str(index): parameter for index, parameter in enumerate(parameters)}


def _is_simple(value: Any) -> bool:
    return isinstance(value, Tensor | int | float)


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
        case ["tensor", key]:  # stored without its place and layout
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
