"""Any optimiser's `state_dict()` as named tensors, and back.

A parameter's own tensors are stored as `INDEX/NAME`. All else is described in one JSON text.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from sweeper.errors import InputError
from sweeper.vision.spec.optimizers import is_optimizer
from sweeper.vision.training.packing import (
    DESCRIPTION,
    Packer,
    Unpackable,
    description_in,
    refilled,
    unpacked,
)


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
    else:  # Release 1's optimisers had tensors only.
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
