"""Modules whose files were edited after this process imported them, as happens in a notebook."""

import importlib.util
import marshal
import sys
import types
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec
from pathlib import Path

import psutil

from sweeper.user_code.containment import run_contained
from sweeper.user_code.outline import Outline
from sweeper.user_code.reach import LocalModule
from sweeper.user_code.session_code import codes_in, instructions

_SEEN: dict[str, tuple[ModuleSpec | None, Outline | None]] = {}
"""Each module's spec, which a reload replaces, and its file at that time, if that is known."""
_CLOCK_ERROR_S = 2
_CACHE_HEADER = 16


def is_stale(module: LocalModule) -> bool:
    live = sys.modules.get(module.name)
    if live is None or module.path is None:
        return False
    spec, outline = _SEEN.get(module.name, (None, None))
    if spec is not live.__spec__:
        is_older = module.path.stat().st_mtime < psutil.Process().create_time() - _CLOCK_ERROR_S
        outline = module.outline if is_older or _has_same_code(live, module) else None
        _SEEN[module.name] = live.__spec__, outline
    return not (outline and outline.is_like(module.outline))


def reload_all(modules: Iterable[LocalModule]) -> None:
    """All, since each may hold what it imported from another."""
    for module in modules:
        if module.path and (live := sys.modules.get(module.name)):
            # Python takes its cache for good if the file has the same size and the same second.
            Path(importlib.util.cache_from_source(str(module.path))).unlink(missing_ok=True)
            run_contained(module.file, module.name, importlib.reload, live)
            _SEEN[module.name] = live.__spec__, module.outline


def _has_same_code(live: types.ModuleType, module: LocalModule) -> bool:
    """All that can be known of a module that the user imported before Sweeper saw its file."""
    try:
        compiled = compile(module.source, str(module.path), "exec", dont_inherit=True)
    except SyntaxError:
        return False
    # Python's cache tells of an edit to a constant or a default too, which no function shows.
    with suppress(OSError, EOFError, ValueError):
        cache = Path(importlib.util.cache_from_source(str(module.path))).read_bytes()
        imported = compiled if sys.dont_write_bytecode else marshal.loads(cache[_CACHE_HEADER:])
        if imported != compiled and _doings([imported]) != _doings([compiled]):
            return False
    written = set(codes_in(compiled))
    codes = (each.__code__ for each in _functions(live))
    moved = [code for code in codes if code.co_filename == live.__file__ and code not in written]
    return not moved or _doings(moved) <= _doings(written)


def _doings(codes: Iterable[types.CodeType]) -> set[str]:
    return {repr(instructions(code)) for code in codes}


def _functions(live: types.ModuleType) -> Iterator[types.FunctionType]:
    for value in list(vars(live).values()):
        members = vars(value).values() if isinstance(value, type) else [value]
        yield from (each for each in members if isinstance(each, types.FunctionType))
