"""Modules whose files were edited after this process imported them, as happens in a notebook."""

import importlib.util
import sys
import types
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path

import psutil

from sweeper.own_code.containment import run_contained
from sweeper.own_code.reach import LocalModule
from sweeper.own_code.session_code import codes_in, instructions

_SEEN: dict[str, tuple[ModuleSpec | None, str]] = {}
"""Each module's spec, which a reload replaces, and the digest of its file at that time."""
_CLOCK_ERROR_S = 2


def is_stale(module: LocalModule) -> bool:
    live = sys.modules.get(module.name)
    if live is None or module.path is None:
        return False
    spec, digest = _SEEN.get(module.name, (None, ""))
    if spec is not live.__spec__:
        is_older = module.path.stat().st_mtime < psutil.Process().create_time() - _CLOCK_ERROR_S
        digest = module.outline.digest if is_older or _has_same_functions(live, module) else ""
        _SEEN[module.name] = live.__spec__, digest
    return digest != module.outline.digest


def reload_all(modules: Iterable[LocalModule]) -> None:
    """All, since each may hold what it imported from another."""
    for module in modules:
        if module.path and (live := sys.modules.get(module.name)):
            # Python takes its cache for good if the file has the same size and the same second.
            Path(importlib.util.cache_from_source(str(module.path))).unlink(missing_ok=True)
            run_contained(module.file, module.name, importlib.reload, live)
            _SEEN[module.name] = live.__spec__, module.outline.digest


def _has_same_functions(live: types.ModuleType, module: LocalModule) -> bool:
    """All that can be known of a module that the user imported before Sweeper saw its file."""
    try:
        compiled = compile(module.source, str(module.path), "exec", dont_inherit=True)
    except SyntaxError:
        return False
    written = {repr(instructions(code)) for code in codes_in(compiled)}
    codes = (each.__code__ for each in _functions(live))
    return all(repr(instructions(c)) in written for c in codes if c.co_filename == live.__file__)


def _functions(live: types.ModuleType) -> Iterator[types.FunctionType]:
    for value in list(vars(live).values()):
        members = vars(value).values() if isinstance(value, type) else [value]
        yield from (each for each in members if isinstance(each, types.FunctionType))
