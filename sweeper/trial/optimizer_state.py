"""Any optimiser's state as named tensors, and back, without pickling.

A parameter's own tensors are stored as `INDEX/NAME`. All else is described in one JSON text.
"""

import json
from collections import defaultdict, deque
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sweeper.errors import InputError

_DESCRIPTION = "description"
_CONTAINERS: dict[str, Any] = {"dict": dict, "list": list, "tuple": tuple, "set": set}


def save_state(optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
    whole, tensors = dict(optimizer.state_dict()), dict[str, Tensor]()
    whole["state"] = dict(whole.get("state", {}))
    for index, state in whole["state"].items():
        if isinstance(index, int) and index < len(_parameters(optimizer)):
            plain = {k: v for k, v in state.items() if torch.is_tensor(v) and isinstance(k, str)}
            tensors |= {f"{index}/{name}": tensor for name, tensor in plain.items()}
            whole["state"][index] = {k: v for k, v in state.items() if k not in plain}
    text = json.dumps(_described(whole, tensors))
    return tensors | {_DESCRIPTION: torch.tensor(list(text.encode()), dtype=torch.uint8)}


def restore_state(optimizer: torch.optim.Optimizer, tensors: Mapping[str, Tensor]) -> None:
    parameters = _parameters(optimizer)
    if _DESCRIPTION in tensors:
        description = json.loads(tensors[_DESCRIPTION].numpy().tobytes())
        whole = _rebuilt(description, tensors, parameters[0].device)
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
    optimizer.load_state_dict(whole | {"state": states | safe})
    for index, state in own.items():
        loaded = optimizer.state[parameters[index]]
        for name, value in state.items():
            if torch.is_tensor(value):
                # A fused step walks memory, so each moment needs its parameter's layout.
                like = parameters[index] if value.shape == parameters[index].shape else value
                empty = torch.empty_like(like, dtype=value.dtype, device=loaded[name].device)
                value = empty.copy_(value)
            loaded[name] = value


def _parameters(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _is_simple(value: Any) -> bool:
    return isinstance(value, Tensor | int | float)


def _described(value: Any, tensors: dict[str, Tensor]) -> Any:
    """A JSON value, in which a list is a kind and its content. Arrays are added to `tensors`."""
    if isinstance(value, Tensor | np.ndarray | np.generic):
        key = f"other/{len(tensors)}"
        tensors[key] = value if torch.is_tensor(value) else torch.from_numpy(np.array(value))
        kind = "tensor" if torch.is_tensor(value) else "array" if value.ndim else "number"
        return [kind, key]
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, torch.dtype):
        return ["dtype", str(value).removeprefix("torch.")]
    if isinstance(value, deque):
        return ["deque", _described((list(value), value.maxlen), tensors)]
    for kind, container in _CONTAINERS.items():
        if isinstance(value, container):
            items = value.items() if container is dict else value
            return [kind, [_described(item, tensors) for item in items]]
    raise InputError(
        f"training.optimizer: its state_dict() holds a {type(value).__name__}, which can't be "
        "saved without pickling. Keep its state in tensors, arrays, numbers, text, lists and dicts."
    )


def _rebuilt(description: Any, tensors: Mapping[str, Tensor], device: torch.device) -> Any:
    match description:
        case ["tensor", key]:
            return tensors[key].to(device, copy=True)
        case ["array", key]:
            return tensors[key].numpy().copy()
        case ["number", key]:
            return tensors[key].numpy()[()]
        case ["dtype", name]:
            return getattr(torch, name)
        case ["deque", arguments]:
            return deque(*_rebuilt(arguments, tensors, device))
        case [kind, items]:
            return _CONTAINERS[kind](_rebuilt(item, tensors, device) for item in items)
    return description
