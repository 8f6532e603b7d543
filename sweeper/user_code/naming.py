"""A reference for an object that was passed from Python, since a sweep stores only names.

The name of an object that has none of its own comes from its contents, so that the same object,
made again in another session, resumes the same sweep, and a different one does not.
"""

import functools
import hashlib
import pickle
import re
import sys
import types
from typing import Any

from sweeper.errors import InputError
from sweeper.user_code.importing import HELD, SESSION


def reference_to(target: Any) -> str:
    if reference := own_name(target):
        return reference
    # An object may have changed by being used, as a cache does.
    if known := next((name for name, held in HELD.items() if held is target), None):
        return known
    named = target.func if isinstance(target, functools.partial) else target
    label = re.sub(r"\W", "", getattr(named, "__name__", type(named).__name__))
    try:
        reference = f"{SESSION}:{label}_{Fingerprint.of(target)}"
    except Exception as error:
        raise InputError(
            f"{label} holds something that can't be copied ({error}). "
            "Give a function that makes it instead."
        ) from None
    HELD[reference] = target
    return reference


def own_name(target: Any) -> str | None:
    """The shortest by which it can be found, as `torch.optim:RMSprop`."""
    path, name = getattr(target, "__module__", None), getattr(target, "__qualname__", None)
    if not (isinstance(path, str) and isinstance(name, str)):
        return None
    steps = path.split(".")
    for module in (".".join(steps[: count + 1]) for count in range(len(steps))):
        found: Any = sys.modules.get(module)
        for attribute in name.split("."):
            found = getattr(found, attribute, None)
        if found is target:
            return f"{module}:{name}"
    return None


class Fingerprint(pickle.Pickler):
    """Walks an object as pickle would, leaving out all that differs between two sessions."""

    @classmethod
    def of(cls, target: Any) -> str:
        digest = hashlib.sha256()
        cls(types.SimpleNamespace(write=digest.update), protocol=4).dump(target)
        return digest.hexdigest()[:8]

    def persistent_id(self, part: Any) -> Any:
        if isinstance(part, str):
            return part.encode(errors="backslashreplace").hex()  # whether or not it is interned
        if isinstance(part, set | frozenset):
            return sorted(map(self.of, part))
        if isinstance(part, types.ModuleType):
            return part.__name__
        if isinstance(part, types.CodeType):
            return [part.co_code, part.co_consts, part.co_names]
        if (torch := sys.modules.get("torch")) and isinstance(part, torch.Tensor):
            content = part.detach().cpu().to_dense().reshape(-1).contiguous().view(torch.uint8)
            return [hashlib.sha256(content.numpy().data).digest(), *part.shape]
        return None

    def reducer_override(self, part: Any) -> Any:
        if not isinstance(part, type | types.FunctionType) or part is list or own_name(part):
            return NotImplemented
        if isinstance(part, type):
            if part.__module__ == "builtins":
                return NotImplemented
            inside = [each for each in vars(part).values() if isinstance(each, types.FunctionType)]
        else:
            inside = [part.__code__, part.__defaults__, part.__kwdefaults__]  # type: ignore[list-item]
            inside += [cell.cell_contents for cell in part.__closure__ or ()]
        # As state, which pickle writes after it has noted the object, so that cycles end.
        return list, (), (part.__qualname__, inside)
