"""What a notebook or a script defines, read from the live objects, since those are what trains."""

import dis
import functools
import inspect
import textwrap
import types
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any

from sweeper.user_code.importing import SESSION
from sweeper.user_code.reach import Reach
from sweeper.user_code.references import Fingerprint, own_name
from sweeper.user_code.syntax import digest_of
from sweeper.user_code.tracebacks import is_users_file

SESSION_FILE = f"{SESSION}.py"
_LAYOUT = {"NOP", "RESUME", "EXTENDED_ARG", "PUSH_NULL", "NOT_TAKEN"}
"""Instructions that come and go with line breaks and cells."""
_NOTING = {"append", "extend", "write"}
"""A variable that is used in these ways is a log."""
_BOOKKEEPING = {
    *("__doc__", "__module__", "__dict__", "__weakref__", "__annotations__", "__slotnames__"),
    *("__firstlineno__", "__static_attributes__", "_abc_impl", "__abstractmethods__"),
    *("__dataclass_fields__", "__dataclass_params__", "__annotate_func__", "__annotations_cache__"),
}


class SessionWalk:
    """Adds an object's definitions to `reach`, with those of the modules that it uses."""

    def __init__(self, reach: Reach) -> None:
        self._reach = reach
        self._met: dict[int, Any] = {}
        self.texts: dict[str, str] = {}
        """The source of each definition, as far as Python still has it."""

    def add(self, name: str, value: Any) -> None:
        digest = self._digest(value)
        if not isinstance(value, type | types.FunctionType | types.ModuleType):
            self._define(name, digest)
        if isinstance(value, int | float):
            self.texts[name] = f"{name} = {value!r}\n"

    def _define(self, name: str, digest: str) -> None:
        key, known = f"{SESSION_FILE}:{name}", self._reach.definitions
        known[key] = digest_of((known[key], digest)) if known.get(key, digest) != digest else digest

    def _digest(self, value: Any) -> str:
        walk = self

        class Naming(Fingerprint):
            def persistent_id(self, part: Any) -> Any:
                return walk._stand_in(part) or super().persistent_id(part)

        try:
            return Naming.of(value)
        except Exception:  # If it matters, it can't be sent to a worker either.
            return type(value).__name__

    def _stand_in(self, part: Any) -> str | None:
        if isinstance(part, types.ModuleType):
            self._reach.add(tuple(part.__name__.split(".")))
            return part.__name__
        if type(part).__name__ == "device":  # Where it runs is no part of what it is.
            return "device"
        if not isinstance(part, type | types.FunctionType):
            return None
        name = own_name(part)
        if name and not name.startswith(f"{SESSION}:"):
            self._reach.add((*part.__module__.split("."), *part.__qualname__.split(".")))
            return name
        if id(part) not in self._met and part.__module__ != "builtins":
            self._met[id(part)] = part
            self._keep_text(part)
            inside = self._inside_class(part) if isinstance(part, type) else self._inside(part)
            self._define(part.__qualname__, digest_of(inside))
        return part.__qualname__  # A copy that was sent to a cluster has no other name.

    def _inside(self, function: types.FunctionType) -> list[Any]:
        code, cells, used = function.__code__, [], {}
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # It is empty.
                cells.append(cell.cell_contents)
        if not is_users_file(code.co_filename) and code.co_filename != "<string>":
            return [code.co_name, *map(self._digest, cells)]  # a wrapper, such as `torch.no_grad`'s
        for name, attribute in _globals_read(code):
            value = function.__globals__.get(name)
            if isinstance(value, types.ModuleType) and attribute:
                self._reach.add((*value.__name__.split("."), attribute))
                used[name] = value.__name__
            elif name in function.__globals__ and attribute not in _NOTING:
                self.add(name, value)
                used[name] = self._stand_in(value) or ""
        for module in _imported(code):
            self._reach.add(tuple(module.split(".")))
        values = [function.__defaults__, function.__kwdefaults__, *cells]
        return [instructions(code), used, *map(self._digest, values)]

    def _inside_class(self, kind: type) -> list[Any]:
        members = {name: value for name, value in vars(kind).items() if name not in _BOOKKEEPING}
        for name, value in members.items():
            if isinstance(value, property):
                members[name] = value.fget, value.fset
            elif isinstance(value, staticmethod | classmethod):
                members[name] = value.__func__
            elif isinstance(value, functools.cached_property):
                members[name] = value.func
        digests = [(name, self._digest(value)) for name, value in members.items()]
        return [self._digest(kind.__bases__), sorted(digests)]

    def _keep_text(self, part: Any) -> None:
        """A notebook's class has no source of its own, so each method is kept instead."""
        name = part.__qualname__
        if part.__module__ == SESSION and name.partition(".")[0] not in self.texts:
            with suppress(OSError, TypeError, SyntaxError):
                self.texts[name] = f"# {name}\n{textwrap.dedent(inspect.getsource(part))}"


def instructions(code: types.CodeType) -> list[Any]:
    """What a function does, whatever its docstring, comments and layout."""
    steps = [each for each in dis.get_instructions(code) if each.opname not in _LAYOUT]
    offsets = [each.offset for each in steps]
    done: list[Any] = [code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]
    for step in steps:
        value = step.argval
        if step.opcode in dis.hasjrel:
            value = bisect_left(offsets, value)
        elif isinstance(value, types.CodeType):
            value = instructions(value)
        elif isinstance(value, frozenset):
            value = sorted(map(repr, value))
        elif step.opname == "KW_NAMES":
            value = code.co_consts[step.arg or 0]
        done.append((step.opname.replace("LOAD_METHOD", "LOAD_ATTR"), value))
    return done


def codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from codes_in(constant)


def _globals_read(code: types.CodeType) -> list[tuple[str, str]]:
    """Each with the attribute that follows it. Not a counter, which changes by being used."""
    steps = [step for each in codes_in(code) for step in dis.get_instructions(each)]
    steps = [step for step in steps if step.opname not in _LAYOUT]
    read = [
        (step.argval, after.argval if after.opname in ("LOAD_ATTR", "LOAD_METHOD") else "")
        for step, after in pairwise(steps)
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    ]
    changing = {step.argval for step in steps if step.opname == "STORE_GLOBAL"}
    return [(name, attribute) for name, attribute in read if name not in changing]


def _imported(code: types.CodeType) -> set[str]:
    steps = (step for each in codes_in(code) for step in dis.get_instructions(each))
    return {step.argval for step in steps if step.opname == "IMPORT_NAME"}
