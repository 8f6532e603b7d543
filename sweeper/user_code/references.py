"""The user's own code in a spec: naming it, trusting it, and finding the files that must travel."""

import functools
import hashlib
import pickle
import re
import sys
import types
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import accumulate
from operator import attrgetter
from pathlib import Path
from typing import Any

from sweeper.errors import InputError
from sweeper.trainer import TRAINERS, all_trainers, trainer_for
from sweeper.user_code.importing import HELD, SESSION, is_well_formed
from sweeper.user_code.tracebacks import is_users_file

_SPLITS = {"train", "val", "test"}


@functools.cache
def _code_keys() -> set[str]:
    """Those under which a spec may name code."""
    keys = (key for each in all_trainers() for key in (*each.components, *each.code_keys))
    return {*TRAINERS, "use", *(key.rpartition(".")[2] for key in keys)}


def with_references(written: Any, key: object = None) -> Any:
    """A spec from Python, with a name for each object that stands where a name may."""
    is_splits = isinstance(written, Mapping) and len(written) > 0 and written.keys() <= _SPLITS
    if key in _code_keys() and all(map(_is_code, written.values() if is_splits else [written])):
        return reference_to(written)
    if isinstance(written, Mapping) and key != "options":
        return {name: with_references(value, _place(name, key)) for name, value in written.items()}
    if isinstance(written, list | tuple):
        return [with_references(value, key) for value in written]
    return written


def _is_code(value: Any) -> bool:
    if isinstance(value, str | list | tuple | range | Mapping) or hasattr(value, "tolist"):
        return False
    return callable(value) or hasattr(value, "__getitem__")


def references_in(written: Any, key: object = None) -> set[str]:
    """Those in a spec or a part of one, found without importing any."""
    if isinstance(written, dict) and key == "arms":
        return set().union(*(references_in(_without_program_options(a)) for a in written.values()))
    if isinstance(written, dict) and key != "options":
        inner = ((value, _place(name, key)) for name, value in written.items())
        return set().union(*(references_in(*each) for each in inner))
    if isinstance(written, list):
        return set().union(*(references_in(value, key) for value in written))
    return {written} if key in _code_keys() and is_well_formed(written) else set()


def _without_program_options(arm: Any) -> Any:
    """Where a trainer has no components, no option names code, whatever it is called."""
    kind = next((key for key in arm if key in TRAINERS), None) if isinstance(arm, dict) else None
    return arm if kind is None or trainer_for(kind).components else {kind: arm[kind]}


def _place(name: object, outer: object) -> object:
    return outer if name in ("vary", "value") else name


def check_trusted(references: Iterable[str], trust_code: bool) -> None:
    """A name that was read from storage is imported only with the user's consent."""
    if not trust_code and (names := sorted(filter(is_well_formed, set(references)))):
        raise InputError(
            f"This would import and run {', '.join(map(repr, names))}, which the stored sweep "
            "names. If you trust that code, pass trust_code=True (or --trust-code)."
        )


def user_modules(names: Iterable[str]) -> list[Path]:
    """The top-level files and packages of these imported modules, unless they are installed.

    Imported modules that lie beside them count too, as the user's code may well use them.
    """
    tops = {name.partition(".")[0] for name in names}
    folders = {path.parent for path in filter(None, map(_location, tops))}
    if SESSION in tops:
        script = getattr(sys.modules[SESSION], "__file__", None)
        folders |= {Path.cwd().resolve(), *([Path(script).resolve().parent] if script else [])}
    imported = filter(None, map(_location, list(sys.modules) if folders else ()))
    return sorted({path for path in imported if path.parent in folders})


def _location(name: str) -> Path | None:
    """Of a top-level module that could be the user's."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if spec is None or "." in name or name.startswith("__"):
        return None
    file = spec.origin if spec.has_location else None
    place = next(iter(spec.submodule_search_locations or ()), file)
    return Path(place).resolve() if place and is_users_file(place) else None


def reference_to(target: Any) -> str:
    """A name for an object that was passed from Python, since a sweep stores only names.

    That of an object which has none of its own comes from its contents, so that the same object,
    made again in another session, resumes the same sweep, and a different one does not.
    """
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
    for module in accumulate(path.split("."), "{}.{}".format):
        with suppress(KeyError, AttributeError):
            if attrgetter(name)(sys.modules[module]) is target:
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
