"""`training.weights`: a file of weights, read without running code, that fits a model."""

import hashlib
import io
import pickle
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from sweeper.errors import InputError
from sweeper.spec.space import Point
from sweeper.spec.sweep import Sweep
from sweeper.vision.models.parts import COMPILED, Head, unwrapped
from sweeper.vision.problem import problem_of
from sweeper.vision.spec import saved_objects
from sweeper.vision.spec.saved_objects import Placeholder

StateDict = Mapping[str, Tensor]
_ADVICE = "Save it as `torch.save(model.state_dict(), path)` or with safetensors."
_DEEPEST = 2
_KEYS_SHOWN = 5


def starting_weights(sweep: Sweep, contestant: str, point: Point) -> bytes | None:
    """The file that a config starts from, to be sent to its worker."""
    path = sweep.contestants[contestant].values(point).get("training.weights")
    if not path:
        return None
    content = read_file(path)
    check_unchanged(sweep, {path: digest_of(content)})
    return content


def check_unchanged(begun: Sweep, digests: Mapping[str, str]) -> None:
    for path, digest in digests.items():
        if problem_of(begun).weight_files.get(path, digest) != digest:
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


def state_dicts_in(content: bytes, path: str) -> dict[str, StateDict]:
    """Those that may be meant, by their place in a file that safetensors or torch saved."""
    try:
        saved = _read(content)
    except Exception as error:
        raise InputError(
            f"training.weights: {path} is damaged, or can't be read without running code. {_ADVICE}"
        ) from error
    found = dict(_state_dicts(saved))
    if "state_dict_ema" in found:  # as timm itself loads its checkpoints
        return {"state_dict_ema": found["state_dict_ema"]}
    if "state_dict" in found and "pytorch-lightning_version" in saved:
        return {"state_dict": found["state_dict"]}
    if not found:
        members = [saved, *saved.values()] if isinstance(saved, dict) else []
        kinds = {type(each).__name__ for each in members if isinstance(each, Placeholder)}
        hidden = f", only {', '.join(sorted(kinds))}, which can't be read without running code"
        raise InputError(
            f"training.weights: {path} holds no state dict{hidden if kinds else ''}. {_ADVICE}"
        )
    return found


def load_into(
    model: nn.Module,
    state_dicts: Mapping[str, StateDict],
    path: str,
    find_head: Callable[[], Head] = dict,
) -> str:
    """The one of them that fits, or else the one part of them, as of a Lightning module's.

    If none does, the head may be left out. Then this returns a sentence that says so.
    """
    state = model.state_dict(keep_vars=True)
    parts = dict(_parts(state_dicts, state))
    for spared in (dict, find_head):
        head: Head = spared()
        for candidates in (state_dicts, parts):
            fits = {place: _fitted(state, tensors, head) for place, tensors in candidates.items()}
            fitting = {place: tensors for place, (tensors, misfit) in fits.items() if not misfit}
            if len(fitting) > 1:
                raise InputError(
                    f"training.weights: {path} holds several state dicts ({', '.join(fitting)}) "
                    "that fit the model. Save the one to use by itself."
                )
            if fitting:
                [tensors] = fitting.values()
                model.load_state_dict(tensors, strict=False)
                fresh = _some([name for name, key in unwrapped(state).items() if key in head])
                return fresh and (
                    f"{path} has no head for this number of classes, so the head ({fresh}) starts "
                    "from random weights. All else is loaded."
                )
    fits = {place: _fitted(state, each, head) for place, each in {**state_dicts, **parts}.items()}
    nearest = max(fits.values(), key=lambda fit: len(fit[0]))
    raise InputError(f"training.weights: {path} doesn't fit the model. {nearest[1]}")


def _read(content: bytes) -> Any:
    # A safetensors file opens with eight bytes of length, and then JSON.
    if content[8:9] == b"{":
        return safetensors.torch.load(content)
    try:
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        # TorchScript, which torch would run, raises another error. Torch's old format is left
        # alone, since its reader acts on the classes that a file names.
        if not content.startswith(b"PK\x03\x04"):
            raise
        return torch.load(
            io.BytesIO(content), "cpu", pickle_module=saved_objects, weights_only=False
        )


def _state_dicts(saved: Any, place: tuple[str, ...] = ()) -> Iterator[tuple[str, StateDict]]:
    if not isinstance(saved, dict) or not saved or len(place) > _DEEPEST:
        return
    if all(isinstance(key, str) and torch.is_tensor(value) for key, value in saved.items()):
        yield ".".join(place), saved
        return
    for key, inner in saved.items():
        if isinstance(key, str):
            yield from _state_dicts(inner, (*place, key))


def _parts(
    state_dicts: Mapping[str, StateDict], state: StateDict
) -> Iterator[tuple[str, StateDict]]:
    """What lies under each prefix that stands before the model's first key."""
    first = f".{next(iter(unwrapped(state)), '')}"
    for place, tensors in state_dicts.items():
        named = {key.replace(COMPILED, ""): tensor for key, tensor in tensors.items()}
        for head in (key.removesuffix(first) for key in named if key.endswith(first)):
            below = {k[len(head) + 1 :]: t for k, t in named.items() if k.startswith(f"{head}.")}
            yield f"{place}.{head}".lstrip("."), below


def _fitted(state: StateDict, tensors: StateDict, head: Head) -> tuple[StateDict, str]:
    """The tensors under the model's own keys, and what keeps them from fitting, if anything."""
    own, given = unwrapped(state), unwrapped(tensors)
    has_head = any(own[name] in head for name in own.keys() & given.keys())
    for name, key in list(own.items()):
        if name not in given:
            is_spared = key in head and not has_head
        else:
            is_spared = key in head and _agree(tensors[given[name]], state[key], but=head[key])
        if is_spared:
            del own[name]
            given.pop(name, None)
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
    complaints = (f"{lead} {_some(keys)}." for lead, keys in misfits.items() if keys)
    return {own[key]: tensors[given[key]] for key in shared}, " ".join(complaints)


def _agree(one: Tensor, other: Tensor, but: list[int]) -> bool:
    sizes = enumerate(zip(one.shape, other.shape, strict=False))
    return one.dim() == other.dim() and all(a == b or dim in but for dim, (a, b) in sizes)


def _some(keys: list[str]) -> str:
    more = f" and {len(keys) - _KEYS_SHOWN:,} more" if len(keys) > _KEYS_SHOWN else ""
    return ", ".join(keys[:_KEYS_SHOWN]) + more
