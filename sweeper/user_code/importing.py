"""From a reference, `package.module:Name`, to the object that it names."""

import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, TypeGuard

from sweeper.errors import InputError, suggest
from sweeper.user_code.containment import run_contained

SESSION = "__main__"
"""The module of whatever a notebook or a script defines."""
HELD: dict[str, Any] = {}
"""By reference, the objects that no import would find: they were passed or sent to this process."""


def is_reference(value: object) -> TypeGuard[str]:
    """Whether a name stands for the user's code, as opposed to something built in."""
    return isinstance(value, str) and ":" in value


def is_well_formed(value: object) -> TypeGuard[str]:
    """The stricter test for a key that may also hold a path or a URL."""
    module, _, attribute = str(value).partition(":")
    parts = (*module.split("."), *attribute.split("."))
    return isinstance(value, str) and all(part.isidentifier() for part in parts)


def import_reference(reference: str) -> Any:
    """Looks on `sys.path` and in the current folder. Raises an InputError that names the cause."""
    if not is_well_formed(reference):
        raise InputError(
            f"{reference!r} should read package.module:Name, without a folder or '.py'."
        )
    if reference in HELD:
        return HELD[reference]
    owner, _, attributes = reference.partition(":")
    found: Any = sys.modules.get(owner) or _import(reference, owner)
    for attribute in attributes.split("."):
        if not hasattr(found, attribute):
            raise InputError(_missing(reference, owner, found, attribute))
        found, owner = getattr(found, attribute), f"{owner}.{attribute}"
    return found


def _missing(reference: str, owner: str, found: Any, attribute: str) -> str:
    if owner == SESSION:
        return (
            f"{reference} belongs to a notebook or a script, and this process doesn't have it. "
            "Use Python, and first define it again or, if it has no name of its own, pass it to "
            "`sweeper.run` again. Code in a module works from anywhere."
        )
    local, file = Path(f"{owner}.py"), getattr(found, "__file__", None)
    if local.is_file() and not (file and local.samefile(file)):
        return f"{reference}: Python finds another module called {owner}. Rename {local}."
    members = getattr(found, "__dict__", {})
    known = [key for key, value in members.items() if callable(value) and key[0] != "_"]
    return f"{reference}: {owner} has no {attribute!r}. {suggest(attribute, known)}"


def search_current_folder() -> None:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    importlib.invalidate_caches()


def _import(reference: str, name: str) -> ModuleType:
    search_current_folder()
    try:
        return run_contained(reference, name, importlib.import_module, name)
    except InputError as error:
        cause = error.__cause__
        if isinstance(cause, ModuleNotFoundError) and f"{name}.".startswith(f"{cause.name}."):
            raise InputError(
                f"{reference}: no module {cause.name!r} on sys.path or in {Path.cwd()}."
            ) from None
        raise
