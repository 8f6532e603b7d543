"""The user's own model code, which has to travel to a cluster."""

import site
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

from sweeper.spec.space import Arm


def user_modules(arms: Iterable[Arm]) -> list[Path]:
    """The top-level files and packages of resolved arms' models, unless they are installed.

    Imported modules that lie beside them count too, as a model may well use them.
    """
    installed = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    names = {arm.model.split(":")[0].split(".")[0] for arm in arms if arm.is_users_own}
    folders = {
        path.parent
        for path in filter(None, map(_location, names))
        if not any(path.is_relative_to(Path(folder).resolve()) for folder in installed)
    }
    imported = filter(None, map(_location, list(sys.modules) if folders else ()))
    return sorted({path for path in imported if path.parent in folders})


def _location(name: str) -> Path | None:
    """Of a top-level module that could be the user's."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if spec is None or "." in name or name == "sweeper" or name.startswith("__"):
        return None
    file = spec.origin if spec.has_location else None
    place = next(iter(spec.submodule_search_locations or ()), file)
    return Path(place).resolve() if place else None
