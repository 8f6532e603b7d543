"""`training.weights`: a file of weights, read without running code, that fits a model exactly."""

import hashlib
import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from sweeper.errors import InputError
from sweeper.spec.space import Point
from sweeper.spec.sweep import Sweep

_WRAPPERS = ("module.", "_orig_mod.", "model.", "network.")
"""What DataParallel, torch.compile, Lightning and Sweeper itself put before every key."""
_KEYS_SHOWN = 5


def starting_weights(sweep: Sweep, arm: str, point: Point) -> bytes | None:
    """The file that a config starts from, to be sent to its worker."""
    path = sweep.arms[arm].values(point).get("training.weights")
    if not path:
        return None
    content = read_file(path)
    check_unchanged(sweep, {path: digest_of(content)})
    return content


def check_unchanged(begun: Sweep, digests: Mapping[str, str]) -> None:
    for path, digest in digests.items():
        if begun.weight_files.get(path, digest) != digest:
            raise InputError(
                f"training.weights: {path} has changed since {begun.name!r} began, so new trials "
                "would not be comparable. Restore it, or start a new sweep with `--set name=NEW`."
            )


def read_file(path: str) -> bytes:
    try:
        return Path(path).expanduser().read_bytes()
    except OSError as error:
        raise InputError(f"training.weights: can't read {path}: {error.strerror}.") from None


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def tensors_in(content: bytes, path: str) -> dict[str, Tensor]:
    """A state dict, saved by safetensors or by torch, alone or inside a training checkpoint."""
    try:
        # A safetensors file opens with eight bytes of length, and then JSON.
        if content[8:9] == b"{":
            return safetensors.torch.load(content)
        saved = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except Exception as error:
        raise InputError(
            f"training.weights: {path} is damaged, or holds objects that can't be read without "
            "running code. Save it as `torch.save(model.state_dict(), path)` or with safetensors."
        ) from error
    if _is_state_dict(saved):
        return dict(saved)
    inner = {k: v for k, v in saved.items() if _is_state_dict(v)} if isinstance(saved, dict) else {}
    if len(inner) != 1:
        found = f"several state dicts ({', '.join(map(str, inner))})" if inner else "no state dict"
        raise InputError(f"training.weights: {path} holds {found}. Save the one to use by itself.")
    return dict(*inner.values())


def load_into(model: nn.Module, tensors: Mapping[str, Tensor], path: str) -> None:
    state = model.state_dict(keep_vars=True)
    own, given = _unwrapped(state), _unwrapped(tensors)
    shared = [key for key in own if key in given]
    # Safetensors keeps one name of tied weights, and old batch norms kept no count.
    filled = {id(state[own[key]]) for key in shared}
    unfilled = [key for key in own if id(state[own[key]]) not in filled]
    shapes = {key: (list(tensors[given[key]].shape), list(state[own[key]].shape)) for key in shared}
    misfits = {
        "It lacks": [key for key in unfilled if not key.endswith(".num_batches_tracked")],
        "The model has no": [key for key in given if key not in own],
        "Shapes differ in": [
            f"{key} ({in_file} in the file, {wanted} in the model)"
            for key, (in_file, wanted) in shapes.items()
            if in_file != wanted
        ],
    }
    if complaints := [f"{lead} {_some(keys)}." for lead, keys in misfits.items() if keys]:
        raise InputError(f"training.weights: {path} doesn't fit the model. {' '.join(complaints)}")
    model.load_state_dict({own[key]: tensors[given[key]] for key in shared}, strict=False)


def _is_state_dict(saved: Any) -> bool:
    if not isinstance(saved, dict) or not saved:
        return False
    return all(isinstance(key, str) and torch.is_tensor(value) for key, value in saved.items())


def _unwrapped(keys: Iterable[str]) -> dict[str, str]:
    """Each key by its name without the wrappers that all the keys have."""
    names = {key: key for key in keys}
    while len(heads := {name.partition(".")[0] + "." for name in names}) == 1:
        [head] = heads
        if head not in _WRAPPERS or head[:-1] in names:
            break
        names = {name.removeprefix(head): key for name, key in names.items()}
    return names


def _some(keys: list[str]) -> str:
    more = f" and {len(keys) - _KEYS_SHOWN:,} more" if len(keys) > _KEYS_SHOWN else ""
    return ", ".join(keys[:_KEYS_SHOWN]) + more
