"""Importing the user's modules from their text as it was kept, whatever their files hold now."""

import builtins
import hashlib
import importlib
import sys
import types
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import resolve_name, spec_from_file_location
from pathlib import Path
from typing import Any


def pin(sources: Mapping[str, bytes]) -> None:
    """From now on, `import` in this process takes these texts. They are given by file."""
    sys.meta_path.insert(0, _Finder(sources, ""))


def kept_reference(reference: str, sources: Mapping[str, bytes]) -> str:
    """A reference to the same thing in a copy of the modules, which stands beside today's."""
    prefix = (
        f"sweeper_kept_{hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()[:8]}"
    )
    if prefix not in sys.modules:
        sys.modules[prefix] = types.ModuleType(prefix)
        sys.modules[prefix].__path__ = []
        sys.meta_path.insert(0, _Finder(sources, f"{prefix}."))
    return f"{prefix}.{reference}"


class _Finder:
    def __init__(self, sources: Mapping[str, bytes], prefix: str) -> None:
        self.sources, self.prefix = sources, prefix
        self._tops = {file.partition("/")[0].removesuffix(".py") for file in sources}

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: Any = None
    ) -> ModuleSpec | None:
        name = fullname.removeprefix(self.prefix)
        if not (fullname.startswith(self.prefix) and name.partition(".")[0] in self._tops):
            return None
        stem = name.replace(".", "/")
        file = next((f for f in (f"{stem}/__init__.py", f"{stem}.py") if f in self.sources), None)
        if file is None and not any(each.startswith(f"{stem}/") for each in self.sources):
            return None
        # `__file__` stays today's, since code finds its other files by it.
        others = (each for each in sys.meta_path if not isinstance(each, _Finder))
        top = next(filter(None, (f.find_spec(name.partition(".")[0], None) for f in others)), None)
        place = top and next(iter(top.submodule_search_locations or ()), top.origin)
        root = Path(place).parent if place else Path.cwd()
        loader = _Loader(fullname, str(root / (file or f"{stem}/__init__.py")))
        loader.finder, loader.source = self, self.sources[file] if file else b""
        return spec_from_file_location(fullname, loader.path, loader=loader)

    def import_statement(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        """The kept modules' `__import__`, which also serves a function that runs much later."""
        top = name.partition(".")[0]
        is_kept = not level and top in self._tops
        found = __import__(self.prefix * is_kept + name, globals, locals, fromlist, level)
        if found is importlib:
            return types.SimpleNamespace(**vars(importlib) | {"import_module": self._import_module})
        return sys.modules[self.prefix + top] if is_kept and not fromlist else found

    def _import_module(self, name: str, package: str | None = None) -> types.ModuleType:
        name = resolve_name(name, package)
        return importlib.import_module(self.prefix * (name.partition(".")[0] in self._tops) + name)


class _Loader(SourceFileLoader):
    finder: _Finder
    source: bytes

    def get_data(self, path: str) -> bytes:
        return self.source if path == self.path else super().get_data(path)

    def get_code(self, fullname: str) -> types.CodeType:
        """Never from Python's cache, which is of today's file."""
        return self.source_to_code(self.source, self.path)

    def exec_module(self, module: types.ModuleType) -> None:
        if self.finder.prefix:
            own = {"__import__": self.finder.import_statement}
            vars(module)["__builtins__"] = vars(builtins) | own
        super().exec_module(module)
