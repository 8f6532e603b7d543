"""The user's own code in a spec: naming it, trusting it, and finding the files that must travel."""

import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from sweeper.errors import InputError
from sweeper.user_code import is_well_formed
from sweeper.user_code.importing import SESSION
from sweeper.user_code.naming import reference_to
from sweeper.user_code.tracebacks import is_users_file

_TAKE_CODE = {
    *("model", "use", "loss", "optimizer", "transform"),
    *("train", "score", "set", "path", "val_path"),
}
_SPLITS = {"train", "val", "test"}


def with_references(written: Any, key: object = None) -> Any:
    """A spec from Python, with a name for each object that stands where a name may."""
    is_splits = isinstance(written, Mapping) and len(written) > 0 and written.keys() <= _SPLITS
    parts = written.values() if is_splits and key in ("train", "set", "path") else [written]
    if key in _TAKE_CODE and all(map(_is_code, parts)):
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
    if isinstance(written, dict) and key != "options":
        inner = ((value, _place(name, key)) for name, value in written.items())
        return set().union(*(references_in(*each) for each in inner))
    if isinstance(written, list):
        return set().union(*(references_in(value, key) for value in written))
    return {written} if key in _TAKE_CODE and is_well_formed(written) else set()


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
