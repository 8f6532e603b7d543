"""From a reference, `package.module:Name`, to the object that it names."""

import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, TypeGuard

from sweeper.errors import InputError, suggest
from sweeper.own_code.containment import Overstepped, contained
from sweeper.own_code.tracebacks import describe_error

_ADVICE = 'Move what should only run as a script under `if __name__ == "__main__":`.'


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
    owner, _, attributes = reference.partition(":")
    found: Any = sys.modules.get(owner) or _import(reference, owner)
    for attribute in attributes.split("."):
        if not hasattr(found, attribute):
            known = [key for key, value in vars(found).items() if callable(value) and key[0] != "_"]
            raise InputError(
                f"{reference}: {owner} has no {attribute!r}. {suggest(attribute, known)}"
            )
        found, owner = getattr(found, attribute), f"{owner}.{attribute}"
    return found


def _import(reference: str, name: str) -> ModuleType:
    folder = str(Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)
    importlib.invalidate_caches()
    try:
        with contained(name):
            return importlib.import_module(name)
    except (SystemExit, Overstepped) as error:
        raise InputError(
            f"{reference}: importing {name} runs it as a script. {describe_error(error)}. {_ADVICE}"
        ) from error
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise InputError(
                f"{reference}: no module {error.name!r} on sys.path or in {folder}."
            ) from None
        raise InputError(f"{reference}: importing {name} raised {describe_error(error)}") from error
